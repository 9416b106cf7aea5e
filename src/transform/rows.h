// From ragged tensors to packed ones. All these passes take a bound program.
#pragma once

#include "ir/rows.h"

// Puts intermediates that nest rows in a way of their own, such as one for each pair in a row, where they are
// read.
void inline_nested_rows(Program *program);
// Where an input has a very long row, reducers over a row first reduce pieces of it, which run side by side.
void split_long_rows(Program *program);
bool has_long_row(const Rows *rows);

// Tells the most that an extent is, over all values of the indices that it depends on.
typedef struct {
  int64_t (*longest)(void *state, Node *extent);
  void *state;
} RowMeter;
// Turns scans over two indices into scans over diagonals, and pads the ragged axes that follow a scan's index.
// The rows of the program's own tensors are still to be listed.
void pad_scans(Program *program, Dtype real, RowMeter meter);

// Makes the program dense. Each ragged tensor gets one axis for its packed ones, and indices that run over all
// of them become one index. Each level of rows in use adds two inputs: its offsets, and one that only has its
// total as its size. In a scan, the index of time runs over the packed positions of its row.
void pack_rows(Program *program);
// In a packed program, the row of a position.
Node *row_holding(Graph *graph, const Rows *rows, Node *position);
