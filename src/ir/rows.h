// The rows of ragged tensors, once a program is bound.
#pragma once

#include "ir/program.h"

// One level: `count` rows, which are the elements of `outer` if there is one.
struct Rows {
  Rows *outer;
  int level; // the axis that it gives the extents of
  int64_t count, longest;
  const int64_t *offsets;
  const ricci_rows *handle; // NULL until a device or the caller needs one
  Tensor *model;            // its first axes have these extents
  int number;               // among the rows of the program
  bool is_measured;         // a known value is the length of one of them
  int64_t capacity; // if not 0, the program is planned for any total up to this, and takes it for the total

  // In a packed program.
  Tensor *table; // an input that holds the offsets
  Node *total;   // the extent of the packed axis
};

Rows measure_rows(Rows *outer, const int64_t *offsets, int64_t count);
static inline int64_t rows_total(const Rows *rows) {
  return rows->capacity ? rows->capacity : rows->offsets[rows->count];
}
// The rows whose table of offsets the node reads; NULL for any other node.
static inline Rows *rows_of_offset(const Node *node) {
  Rows *rows = node->op == OP_LOAD ? node->tensor->rows : NULL;
  return rows && rows->table == node->tensor ? rows : NULL;
}
Rows *rows_at_level(Rows *rows, int level) __attribute__((returns_nonnull));
bool rows_equal(const Rows *a, const Rows *b);
// The length of the row of a ragged axis that the positions pick; -1 if there is no such row.
int64_t row_length(const Tensor *tensor, int axis, const int64_t *positions);

// Whether `index` runs over all of an axis of the rows' model, in the row that `outer` picks.
bool spans_level(Graph *graph, const Rows *rows, int axis, const Node *index, Node *const *outer);
// The program's rows that the first `level` + 1 indices run over, or NULL.
Rows *find_rows(const Program *program, Nodes indices, int level);

// The tensor as it lies in memory, with one axis in place of those that are packed. It has no extents.
Tensor packed_view(const Tensor *tensor);
Tensors packed_views(Context *context, Tensors tensors);
