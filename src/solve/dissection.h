// An order of elimination for meshes, above all in three dimensions, where minimum degree fills in far more.
#pragma once

#include "solve/block_graph.h"

// The blocks in that order, in the model's scratch memory.
const int32_t *order_by_dissection(System *system, const BlockGraph *graph);
