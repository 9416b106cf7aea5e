// Complex numbers as pairs of reals, which is all that later passes see.
#pragma once

#include "ir/program.h"

// The program in real terms, if the named inputs are complex. It is `written` itself if nothing in that is for
// complex numbers, and else a copy.
Program *split_complex(Program *written, Names inputs);
// For the printer: complex inputs and results lose their last axis again.
void join_complex(Program *program);
