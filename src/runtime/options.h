// Option structs carry their size, so that a program built against an older or newer header keeps working.
#pragma once

#include <string.h>

#include "base/context.h"

// Fields that `given` lacks stay zero, and so do all if it is NULL.
static inline void take_options(Context *context, void *options, size_t size, const void *given) {
  memset(options, 0, size);
  if (!given) return;
  size_t stated = *(const size_t *)given;
  if (stated < sizeof stated)
    fail(context, RICCI_ERROR_ARGUMENT, "the options do not state their size: set .size = sizeof options");
  memcpy(options, given, stated < size ? stated : size);
}
