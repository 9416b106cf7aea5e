// The OpenMP threads of the program that calls the library. They spin for milliseconds after each parallel
// region, and would take half of each processor from workers of the library's own.
#pragma once

#include <stdbool.h>

// Whether the caller has asked for them, and they are at least `threads` and safe to use.
bool has_openmp_team(int threads);
// Calls `member` on each of them, the caller included, and waits for all.
void run_on_openmp_team(void (*member)(void *), void *argument);
