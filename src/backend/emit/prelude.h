// The part of a prelude that some code uses. The rest would cost time to read, and room in the cache.
#pragma once

#include "base/text.h"

// It leaves out macros with parameters, and functions whose first line starts with FUNCTION or COLD_FUNCTION.
const char *prelude_for(Context *context, const char *prelude, const char *code);
