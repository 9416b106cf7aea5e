// What the strategies for rows share.
#pragma once

#include "schedule/scheduler.h"

// The GPU threads that share a row.
int row_group(Graph *graph, const Kernel *kernel);
// If it pays, the host takes over the guest's sums over its rows, and the guest adds up their parts.
void join_columns(Scheduler *scheduler, Kernel *host, Kernel *guest);
