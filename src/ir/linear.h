// Integer expressions as a constant plus whole multiples of other expressions, for reasoning about subscripts.
#pragma once

#include "ir/node.h"

typedef struct {
  Node *atom;
  int64_t factor;
} LinearTerm;

typedef struct {
  int64_t constant;
  LIST(LinearTerm) terms;
} Linear;

Linear linear_of(Graph *graph, Node *node);
// Adds `factor` times `node`.
void linear_add(Graph *graph, Linear *sum, Node *node, int64_t factor);
Node *linear_node(Graph *graph, const Linear *sum);
// How much the sum grows with `index`; false if the index also stands inside an atom.
bool linear_factor(const Linear *sum, const Node *index, int64_t *factor);

// Each in normal form, so that equal results are one node.
Node *int_offset(Graph *graph, Node *a, int64_t offset);
// a + factor * b
Node *int_combine(Graph *graph, Node *a, int64_t factor, Node *b);
Node *int_subtract(Graph *graph, Node *a, Node *b);
bool same_integer(Graph *graph, Node *a, Node *b);
// OP_MIN or OP_MAX, decided now if the two differ by a constant.
Node *int_extreme(Graph *graph, Op op, Node *a, Node *b);
// The number of values in a range.
Node *range_length(Graph *graph, Node *low, Node *high);

// An expression free of indices that `node` never exceeds (`upward`) or never falls below, within the ranges of
// its indices. NULL if the node is not affine in them.
Node *extreme_over_ranges(Graph *graph, Node *node, bool upward);

// Whether it divides an integer by a small constant.
bool is_quotient(const Node *node);
// The most that high - low can be, if that follows from the two alone; otherwise -1.
int64_t fixed_length(Graph *graph, Node *low, Node *high);
// What is at least 0 just where `fact` is, with fewer quotients. With an index, only those of that index go.
Node *without_quotient(Graph *graph, Node *fact, const Node *index);
