// From text to a program.
#pragma once

#include "ir/program.h"

// With no `outputs`, they are the defined names that nothing reads.
Program *parse_program(Context *context, const char *text, int base, Names outputs, RaggedInputs ragged,
                       Names complex_inputs);
