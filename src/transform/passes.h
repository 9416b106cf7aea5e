// Reverse mode as two programs: a forward pass that also gives the tensors worth keeping, and a backward pass
// that reads them.
#pragma once

#include "ir/program.h"

// The outputs and intermediates that the gradients by the named inputs should read, and not compute again.
Names choose_saved(Context *context, const Program *source, Names variables);
// The outputs of `source`, then the rest of the `saved`.
Program *forward_pass(Context *context, const Program *source, Names saved);
// The inputs of the VJP, then all of the `saved`.
Program *backward_pass(Context *context, const Program *source, Names variables, Names saved);
