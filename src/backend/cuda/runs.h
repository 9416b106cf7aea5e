// The stores of a map in which each thread has a run of neighbours, such as a short row. As they stand, each
// instruction of a warp would write a little of many cache lines. So the warp first deals its runs out anew.
#pragma once

#include "backend/emit/emitter.h"

// Emits all stores and returns the length of the longest run, or does nothing and returns 0.
int emit_stores_in_runs(Emitter *emitter);
