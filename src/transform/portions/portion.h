// The statements of a pass for one portion.
#pragma once

#include "transform/portions/tasks.h"

// Where the portions lie that one set of statements serves. Its rows are those of the coarsest tensor or loop.
typedef struct {
  int64_t first, size, count;
  bool is_last;         // it runs to the end of each axis
  int64_t tail;         // otherwise the rows that are left to the last one
  Node *start, *number; // of the portion at hand
  double unit;          // the scale of those rows
} Placement;

// False if a tensor would need rows from far away, or beyond its ends.
bool add_portion(Cut *cut, Tasks tasks, int turn, Placement placement, Statements *statements);
