// The pattern of J'J as a graph. A vertex is a block: the unknowns that exactly the same residuals read, such
// as the four of a quaternion. Two blocks are neighbours if a residual reads both.
#pragma once

#include "solve/sparse_jacobian.h"

typedef struct {
  int32_t count;
  int32_t *column_starts, *columns;       // of each block
  int32_t *neighbour_starts, *neighbours; // without the block itself
} BlockGraph;

static inline int32_t block_size(const BlockGraph *graph, int32_t block) {
  return graph->column_starts[block + 1] - graph->column_starts[block];
}

// A block that meets a large share of all, as a shared rate does, would only slow an ordering down. It goes
// last.
static inline bool is_crowded(const BlockGraph *graph, int32_t block) {
  double neighbours = graph->neighbour_starts[block + 1] - graph->neighbour_starts[block];
  return neighbours * neighbours > 100.0 * graph->count;
}

// In the model's scratch memory. False if it has more edges than `most_edges`, or than 32 bits can count.
bool find_block_graph(System *system, double most_edges, BlockGraph *graph);
// In the model's scratch memory, and all set to `value`.
int32_t *scratch_indices(System *system, int64_t count, int32_t value);
