// Outputs that are stored in a narrower type than the call computes in.
#pragma once

#include "ir/bind.h"

// Afterwards each of them is only written, once for each element. One that was read, added to or stepped by a
// scan is a copy of an unrounded twin, which takes its place in all of that. It comes before lowering.
void round_outputs_last(BoundProgram bound);
