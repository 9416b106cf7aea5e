// What cut.c, which decides which statements run in portions, hands to portions.c, which writes them.
#pragma once

#include "transform/portions/portions.h"

typedef enum {
  RUNS_WHOLE, // between the passes
  MAKES_ROWS, // of a tensor that is cut, in each pass that needs them
  ADDS_ROWS,  // into a tensor that is not
  SUMS_ROWS,  // its value is a sum along the cut
  COPIES_ROWS // of a tensor that is cut, and is also needed whole. Only its tensor is set.
} Role;

typedef struct {
  Statement statement;
  Role role;
  int turn; // the pass that it runs in, or before. For MAKES_ROWS, the first that it may.
} Task;

typedef struct {
  Program *program;
  Graph *graph;
  Dtype real;
  double limit;
  int64_t rows;
  Map axes; // for each tensor that is cut, the place of the stride of that axis
  LIST(Task) tasks;
  int last_turn;
  bool has_failed;
} Cut;

// -1 unless the tensor is made in portions.
int cut_axis(const Cut *cut, const Tensor *tensor);
// The subscript that all reads of such tensors have along their cut; NULL if there are none, or several.
Node *cut_subscript_in(const Cut *cut, Nodes nodes);
// The loop of a statement that goes along the cut, or NULL.
Node *cut_loop(const Cut *cut, const Statement *statement);
// Follows an axis of the tensor through the statements, and makes tasks of them. False if they cannot be cut
// along it.
bool find_cut(Cut *cut, Statements statements, Tensor *tensor, int axis);
