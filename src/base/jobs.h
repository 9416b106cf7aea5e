// Long jobs that run side by side, each on a thread and in a context of its own.
#pragma once

#include "base/context.h"

// Runs jobs 0 to count - 1, and fails as the first of them that failed. What they allocate lasts as long as
// `context`.
void run_side_by_side(Context *context, int count, void (*job)(Context *, void *argument, int number),
                      void *argument);
