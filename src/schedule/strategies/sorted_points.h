// Points in an order that keeps neighbours together, which cells and trees both make.
#pragma once

#include "schedule/scheduler.h"

typedef struct {
  Scheduler *scheduler;
  Node *index, *place; // run over the points as given, and as sorted
  Nodes batch;         // each of its values has points of its own
  Tensor *order;       // the point at each place
  Kernels kernels;     // so far
  double room;         // for sorted copies
  Map moved; // nodes in sorted order, so that each is copied once
} SortedPoints;

SortedPoints begin_sorting(Scheduler *scheduler, Node *index, Nodes batch);
Nodes in_batch(const SortedPoints *points, Node *last);
Kernel *add_store(SortedPoints *points, Tensor *tensor, Nodes indices, Nodes subscripts, Node *value);
// Stores the value in a new tensor, and gives a read of that.
Node *store_beside(SortedPoints *points, const char *name, Nodes indices, Node *value);
Node *point_at(const SortedPoints *points, Node *place);
// The node for the point at `place`, from copies in that order while there is room for them.
Node *in_sorted_order(SortedPoints *points, Node *node);
