// The shape of a pair tile: two free indices and a reduction, where no read depends on all three.
#pragma once

#include "schedule/kernel.h"

// The term in variables, for which `pair` gains operands; NULL if it does not have the shape.
Node *extract_operands(Graph *graph, PairTile *pair, Node *term);
Nodes operand_variables(Context *context, const PairTile *pair);
// Whether a pair tile can take this kind of reducer at all.
bool is_tiled_reducer(const Node *reducer);
bool match_pair(Graph *graph, Node *reducer, Node *row, Node *column, PairTile *pair);
// Takes the largest pair of indices that fits, with the later one as the column. `best` starts empty.
bool find_pair(Graph *graph, Nodes indices, Node *reducer, PairTile *best);
Bilinear bilinear_form(const PairTile *pair);
// Whether it is a long sum of abs(left - right).
bool sums_differences(const PairTile *pair);
static inline bool has_pair_shape(Graph *graph, Nodes indices, Node *reducer) {
  return find_pair(graph, indices, reducer, &(PairTile){0});
}
