// The shape of a pair tile: two free indices and a reduction, where no read depends on all three.
#pragma once

#include "schedule/kernel.h"

// The term in variables, for which `pair` gains operands; NULL if it does not have the shape.
Node *extract_operands(Graph *graph, PairTile *pair, Node *term);
Nodes operand_variables(Context *context, const PairTile *pair);
// Whether a pair tile can take this kind of reducer, with the same range for all its elements.
bool is_tiled_reducer(const Node *reducer);
// Whether a sum that is short enough to be written out is a product that could fill a tile.
bool is_short_product(Graph *graph, Node *node);
// A tile reads the term over all that any of its rows needs. False if that is not safe.
bool find_box(Graph *graph, PairTile *pair, Node *term);
// Gives the tile another reducer over the same pairs, and keeps all else.
bool match_operands(Graph *graph, Node *reducer, PairTile *pair);
bool match_pair(Graph *graph, Node *reducer, Node *row, Node *column, PairTile *pair);
// Whether sides of these lengths repay a tile. It may be narrow where the plain loops are worse off, as
// with several summed axes.
bool suits_a_tile(double rows, double columns, bool may_be_narrow);
// Takes the largest pair of indices that fits, with the later one as the column. `best` starts empty.
bool find_pair(Graph *graph, Nodes indices, Node *reducer, PairTile *best);
bool is_product_of_operands(const PairTile *pair);
// Whether it is a sum of left * right, however short.
bool sums_products(const PairTile *pair);
Bilinear bilinear_form(const PairTile *pair);
// 1 if the term is left * (fixed - right), -1 for left * (right - fixed), and else 0.
int difference_sign(const PairTile *pair, const Node *term);
// The other factor, if the term is a product with the one left operand; else NULL.
const Node *weighted_part(const PairTile *pair, const Node *term);
bool is_only_operand(const PairTile *pair, int side, const Node *node);
// Whether it is a long sum of abs(left - right).
bool sums_differences(const PairTile *pair);
