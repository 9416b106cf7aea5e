// The plan of a sweep.
#pragma once

#include "schedule/analysis/quick_term.h"
#include "schedule/plans/tile.h"

// One reducer of a sweep. It has a result for each row or for each column, and a wide one also for each lane.
typedef struct {
  Op op;
  Node *term; // of a wide member, in terms of the variables of the lanes' operands
  QuickTerm quick;
  bool by_column;
  Node *place; // a read of its results
} Member;
typedef LIST(Member) Members;

// A sweep on tensor cores takes this many columns, and lanes, at a time.
enum { TENSOR_TILE = 64 };

// One pass over all pairs of a row and a column, for several reducers. A reducer inside their terms is the pair
// tile of the kernel.
typedef struct {
  Node *row, *column;
  Members plain, wide; // those by row come first
  // What the wide members read. Its columns are the lanes and its depth the sweep's column, so its left
  // operands are weights of a pair.
  PairTile lanes;
  Nodes quick_weights;
  Nodes row_operands, column_operands; // parts of the quick terms
  int64_t task_rows, task_columns;

  // Only on tensor cores.
  Node *part;          // counts runs of `task_columns`
  int difference_sign; // the wide term is weight * (fixed - right) times this; or weight * right, for 0
  Node *weight_factor; // of the quick weight, for each row; may be NULL
  Tensor *centres, *tiles;
} Sweep;
