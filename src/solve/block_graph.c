#include "solve/block_graph.h"

enum { BLOCKS_BETWEEN_POLLS = 64, MOST_EDGES = 1 << 29 };

int32_t *scratch_indices(System *system, int64_t count, int32_t value) {
  int32_t *indices = ON_HOST(system->machine, &system->model->scratch, int32_t, count);
  for (int64_t i = 0; i < count; i++) indices[i] = value;
  return indices;
}

static uint64_t hash_rows(const Sparse *matrix, int32_t column) {
  uint64_t hash = 0;
  for (int32_t k = matrix->column_starts[column]; k < matrix->column_starts[column + 1]; k++)
    hash = (hash + (uint64_t)matrix->rows[k] + 1) * 0x9e3779b97f4a7c15ULL;
  return hash ^ hash >> 32;
}

// Gives the block of each column. Unknowns that nothing reads stay apart, since a block is dense.
static const int32_t *find_blocks(System *system, const Sparse *matrix, BlockGraph *graph) {
  uint64_t slots = 2;
  while (slots < 2 * (uint64_t)system->columns) slots *= 2;
  int32_t *table = scratch_indices(system, (int64_t)slots, -1);
  int32_t *block_of = scratch_indices(system, system->columns, 0);
  int32_t *starts = graph->column_starts = scratch_indices(system, system->columns + 2, 0);
  for (int32_t column = 0; column < system->columns; column++) {
    uint64_t slot = hash_rows(matrix, column) & (slots - 1);
    while (table[slot] >= 0 && !have_same_rows(matrix, column, table[slot])) slot = (slot + 1) & (slots - 1);
    block_of[column] = table[slot] >= 0 ? block_of[table[slot]] : graph->count++;
    if (column_length(matrix, column)) table[slot] = column;
    starts[block_of[column] + 2]++;
  }
  for (int32_t block = 0; block < graph->count; block++) starts[block + 2] += starts[block + 1];
  graph->columns = scratch_indices(system, system->columns, 0);
  for (int32_t column = 0; column < system->columns; column++)
    graph->columns[starts[block_of[column] + 1]++] = column;
  return block_of;
}

// Only counts them while the graph has no room for its neighbours.
static bool list_neighbours(System *system, const Sparse *matrix, const int32_t *block_of, double most_edges,
                            BlockGraph *graph) {
  int32_t *seen_by = scratch_indices(system, graph->count, -1);
  int64_t count = 0;
  for (int32_t block = 0; block < graph->count; block++) {
    if (block % BLOCKS_BETWEEN_POLLS == 0) stop_if_cancelled(system->machine);
    int32_t column = graph->columns[graph->column_starts[block]];
    seen_by[block] = block;
    for (int32_t at = matrix->column_starts[column]; at < matrix->column_starts[column + 1]; at++) {
      int32_t row = matrix->rows[at];
      for (int32_t k = matrix->row_starts[row], end = matrix->row_starts[row + 1]; k < end; k++) {
        int32_t other = block_of[matrix->columns[k]];
        if (seen_by[other] == block) continue;
        seen_by[other] = block;
        if (graph->neighbours) graph->neighbours[count] = other;
        count++;
      }
    }
    if ((double)count > 2 * fmin(most_edges, MOST_EDGES)) return false;
    graph->neighbour_starts[block + 1] = (int32_t)count;
  }
  return true;
}

bool find_block_graph(System *system, double most_edges, BlockGraph *graph) {
  const Sparse *matrix = &((const SparseJacobian *)system->jacobian)->on_host;
  *graph = (BlockGraph){0};
  const int32_t *block_of = find_blocks(system, matrix, graph);
  graph->neighbour_starts = scratch_indices(system, graph->count + 1, 0);
  if (!list_neighbours(system, matrix, block_of, most_edges, graph)) return false;
  graph->neighbours = scratch_indices(system, graph->neighbour_starts[graph->count], 0);
  return list_neighbours(system, matrix, block_of, most_edges, graph);
}
