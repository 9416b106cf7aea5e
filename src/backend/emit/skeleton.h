// Kernel skeletons: source files with holes, written `$name`, for the code of a formula.
#pragma once

#include "backend/emit/emitter.h"

typedef struct {
  const char *name, *text;
} Hole;
typedef LIST(Hole) Holes;

void fill(Emitter *emitter, Holes *holes, const char *name, const char *format, ...) PRINTF_LIKE(4);
// `files` are separated by spaces, and follow each other in the code.
const char *instantiate(Context *context, const char *files, const Holes *holes);
