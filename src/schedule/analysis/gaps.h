// The differences between a row and a point, out of which the distance in a reducer's term is made.
#pragma once

#include "ir/node.h"

typedef struct {
  Node *row, *point; // only the latter depends on the reducer's index
  Node *period;      // may be NULL
  Node *reach;       // of a cutoff: terms count only where the gap is at most this. It has no indices.
} Gap;
typedef LIST(Gap) Gaps;

typedef struct {
  Graph *graph;
  Node *index; // of the points
  int steps;
} GapSearch;

// Shared nodes are met again and again, so a search has a budget.
static inline bool is_exhausted(GapSearch *search) { return search->steps++ > 4096; }
static inline Node *bare(Node *node) { return node->op == OP_PINNED ? bare(node->args[0]) : node; }

// Whether the node is row - point or its negative, up to a multiple of the period.
bool is_gap(GapSearch *search, Node *node, Gap *gap);
Nodes sides_of(Context *context, const Gap *gap);
// The batch is the other indices of the points and periods. False if the gaps cannot be stored by those.
bool find_rows_and_batch(Context *context, Gaps gaps, const Node *point, Nodes *rows, Nodes *batch);
// Whether all indices of the reducer run from 0 over a fixed range.
bool has_dense_results(const Node *reducer);
