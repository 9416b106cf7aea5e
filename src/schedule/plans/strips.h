// The plan of nested products on a CPU.
#pragma once

#include "schedule/plans/tile.h"

// One reducer of strips. With a lane, it sums the term times a factor.
typedef struct {
  Op op;
  Node *term, *quick_term, *lane, *factor;
  Op times;
  bool by_column;
  Node *place; // a read of its results
} Pass;

// A strip has so many rows, and takes a block of so many columns at a time.
enum { STRIP_ROWS = 48, STRIP_COLUMNS = 96, MAX_STRIP_LANES = 256 };
typedef struct {
  Node *row, *column;
  Node *range;     // the columns that a row takes
  Node *copy;      // counts the tasks of a batch, if they have sums for each column
  Node *run_start; // of ragged data with such sums: the first position from `row` on that starts a ragged row
  LIST(PairTile) products;
  LIST(Pass) passes;
  Nodes held;          // exponentials that one pass leaves for others
  int64_t kept_blocks; // each pass makes the products of further blocks anew
  Tensors copies;      // of operands
} Strips;
