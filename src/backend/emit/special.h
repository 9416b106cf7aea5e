// The special functions of the prelude, which have one text for vectors and for single numbers.
#pragma once

#include "base/context.h"

const char *special_functions(Context *context, bool with_vectors);
