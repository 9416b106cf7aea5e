// Rough costs of whole programs, in simple operations.
#pragma once

#include "schedule/schedule.h"

// Of the loops, scans and plain tiles, where what has no room is computed again and again; and of the launches
// that slabs and portions repeat.
double work_of_plain_kernels(const Schedule *schedule);
// With the time that memory and launches take.
double estimated_time(const Schedule *schedule);
