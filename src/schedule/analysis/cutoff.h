// Reducers whose terms only count for pairs of points that lie close together.
#pragma once

#include "schedule/analysis/gaps.h"
#include "schedule/scheduler.h"

enum { MAX_CELL_AXES = 4 };

typedef struct {
  Node *index; // from 0, over a known range that covers the reducer's
  Node *term;  // neutral outside the reducer's range
  Gaps gaps;
  Nodes batch;          // the other indices of the points and periods
  Node *must_be_finite; // has no indices. Unless it is finite, distant terms may count too.
} Cutoff;

// Whether the reducer has a cutoff, and enough pairs to repay a search. Its short reducers are written out.
bool find_cutoff(const Scheduler *scheduler, Node *reducer, Cutoff *cutoff);
// The largest value of the node over all its indices, whose ranges are known.
Node *largest_of_all(Graph *graph, Node *node);
