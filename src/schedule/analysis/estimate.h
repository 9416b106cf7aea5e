// Rough costs of whole programs, in simple operations.
#pragma once

#include "schedule/schedule.h"

// The work of statements into which others were put, if layer upon layer is then computed again at several
// places; else 0. No law undoes that, and to try takes seconds.
double runaway_work(Graph *graph, Statements written, Statements inlined);
// Of the loops and plain tiles, where what has no room is computed again and again.
double work_of_plain_kernels(const Schedule *schedule);
// With the time that memory and launches take.
double estimated_time(const Schedule *schedule);
