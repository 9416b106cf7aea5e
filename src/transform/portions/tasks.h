// What each statement does with the rows of a cut, and in which pass.
#pragma once

#include "transform/portions/cut.h"

typedef enum {
  RUNS_WHOLE,   // between the passes
  MAKES_ROWS,   // of a tensor that is cut, in each pass that needs them
  COPIES_ROWS,  // of a tensor that is cut, and is also needed whole
  ADDS_ROWS,    // into a tensor that is not cut
  SUMS_ROWS,    // its value is a sum along the cut
  REDUCES_ROWS, // its value is another reducer along the cut, or the position of an extreme
  PICKS_ROWS    // its value is a read of a tensor that is cut, at rows from anywhere
} Role;

typedef struct {
  Statement statement;
  Role role;
  int turn;      // the pass that it runs in, or before. For MAKES_ROWS, the first that it may.
  double scale;  // of its loop along the cut; 0 without one
  Tensors parts; // REDUCES_ROWS: hold the reducer of each portion and then, for a position, its extreme
} Task;
typedef LIST(Task) Tasks;

// Empty if the statements cannot be cut so.
Tasks plan_tasks(Cut *cut, Statements statements);
