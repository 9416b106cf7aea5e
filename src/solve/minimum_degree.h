// An order of elimination that keeps a Cholesky factor sparse.
#pragma once

#include "solve/block_graph.h"

// The blocks in that order, in the model's scratch memory. NULL once it is clear that the factor would take
// more than `most_work` multiplications.
const int32_t *order_by_minimum_degree(System *system, const BlockGraph *blocks, double most_work);
