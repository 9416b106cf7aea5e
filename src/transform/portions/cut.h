// The axis along which tensors are cut into portions, followed through the statements.
#pragma once

#include "transform/laws/laws.h"

// A scale counts the rows of a tensor, or the steps of a loop, for one row of the largest tensor. Strides make
// it differ from 1.
typedef struct {
  int axis;
  double scale;
} CutAxis;

typedef struct {
  Node *index; // NULL if no loop goes along the cut
  double scale;
} CutLoop;

typedef struct {
  Program *program;
  Graph *graph;
  Dtype real;
  double most_bytes;  // of any tensor that is stored
  double small_bytes; // a tensor of at most that size may also be kept whole
  Map axes;           // for each tensor that is cut, its CutAxis
} Cut;

// NULL unless the tensor is made in portions.
static inline const CutAxis *cut_axis(const Cut *cut, const Tensor *tensor) {
  return map_get(&cut->axes, tensor);
}
void cut_along(Cut *cut, Tensor *tensor, CutAxis along);
bool is_large(const Cut *cut, const Tensor *tensor);
// The reads of tensors that are cut. Their subscripts have indices with ranges, also inside reducers.
Nodes cut_reads(const Cut *cut, Nodes roots);
// The index that moves all those reads along the cut.
CutLoop loop_among(const Cut *cut, Nodes indices, Nodes reads);
CutLoop loop_of_statement(const Cut *cut, const Statement *statement);
// Cuts the tensors that go row by row with those that are cut already.
void follow_the_cut(Cut *cut, Statements statements);
