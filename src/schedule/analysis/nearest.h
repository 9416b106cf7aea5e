// Reducers that pick the points nearest to each row.
#pragma once

#include "schedule/analysis/gaps.h"
#include "schedule/scheduler.h"

typedef struct {
  Node *index, *key; // the least keys are picked
  Gaps gaps;
  Nodes batch; // the other indices of the points and periods
  Nodes sizes; // for each gap, a variable that its size is at least
  Node *bound; // in terms of those: the key is at least this, or this is NaN
} Nearest;

// Whether the reducer's key grows with a few gaps, and there are enough pairs to repay a tree.
bool find_nearest(const Scheduler *scheduler, Node *reducer, Nearest *nearest);
