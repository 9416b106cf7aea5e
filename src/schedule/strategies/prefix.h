// What running reducers and linear scans share.
#pragma once

#include "ir/interval.h"
#include "schedule/scheduler.h"

// Fewer steps are as quick in a plain loop.
enum { LEAST_PREFIX = 33 };

// With the states and the join of the reducer `op`, and no term yet.
// `positions` is NULL unless the reducer gives one.
Prefix begin_prefix(const Scheduler *scheduler, Node *index, Op op, Type type, const Interval *positions);
// Makes the prefix's index the kernel's steps, from 0 upwards.
void take_steps(Graph *graph, Kernel *kernel, bool is_reverse);
