// The part of a prelude that some code uses. Reading the rest would take longer than compiling a small kernel.
#pragma once

#include "base/text.h"

// It leaves out macros with parameters, and functions whose first line starts with FUNCTION or COLD_FUNCTION.
const char *prelude_for(Context *context, const char *prelude, const char *code);
