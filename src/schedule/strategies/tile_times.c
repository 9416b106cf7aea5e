// How long a product takes a GPU, on tensor cores and as a plain tile. The cores multiply several times as
// fast, but their blocks have 128 rows, and one operand is copied for them first. So
//
//   y[b,r,c] = sum[k](x[b,r,k] * w[b,k,c])   with 24 values of r, c and k
//
// is three times as quick without them. The rates were fitted on an H100, and only their ratios matter.
#include <math.h>

#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// For one multiprocessor, in a microsecond.
enum { PLAIN_BYTES = 20000, CORE_BYTES = 18000, PLAIN_TERMS = 76000 };
// In microseconds: a block of tensor cores to start and end, and at least for each stage of terms.
static const double BLOCK_TIME = 0.6, BLOCK_TIME_FOR_A_COLUMN = 0.012, LEAST_STAGE_TIME = 0.42;
static const double STAGE_TIME_FOR_A_COLUMN[] = {
    [SPLIT_OPERANDS] = 0.0085, [ROUNDED_OPERANDS] = 0.003, [WIDE_OPERANDS] = 0.025};

static double batch_size(Graph *graph, const Kernel *kernel) {
  return indices_size(graph, kernel->indices) / index_size(graph, kernel->pair.row) /
         index_size(graph, kernel->pair.column);
}

static double moved_bytes(const Scheduler *scheduler, const Kernel *kernel) {
  Graph *graph = scheduler->graph;
  const PairTile *pair = &kernel->pair;
  double rows = index_size(graph, pair->row), columns = index_size(graph, pair->column);
  return batch_size(graph, kernel) * (rows * columns + (rows + columns) * index_size(graph, pair->depth)) *
         dtype_size(pair->format == ROUNDED_OPERANDS ? scheduler->schedule->operands
                                                     : scheduler->schedule->real);
}

double time_of_plain_tile(const Scheduler *scheduler, const Kernel *kernel) {
  PairTile tile = kernel->pair;
  size_gpu_tile(scheduler, kernel, &tile);
  double terms = (double)tile_count(kernel, &tile, scheduler->graph) * tile.block_rows * tile.block_columns *
                 index_size(scheduler->graph, tile.depth) * dtype_size(scheduler->schedule->real) / 4;
  return (moved_bytes(scheduler, kernel) / PLAIN_BYTES + terms / PLAIN_TERMS) / scheduler->target->threads;
}

double time_on_tensor_cores(const Scheduler *scheduler, const Kernel *kernel) {
  const PairTile *pair = &kernel->pair;
  double panels = panel_bytes(scheduler, kernel, pair);
  double stages = ceil(index_size(scheduler->graph, pair->depth) / product_stage_terms(pair));
  double block = BLOCK_TIME + pair->block_columns * BLOCK_TIME_FOR_A_COLUMN +
                 stages * fmax(LEAST_STAGE_TIME, pair->block_columns * STAGE_TIME_FOR_A_COLUMN[pair->format]);
  double product = fmax((moved_bytes(scheduler, kernel) + panels) / CORE_BYTES,
                        (double)tile_count(kernel, pair, scheduler->graph) * block);
  return (panels / CORE_BYTES + product) / scheduler->target->threads;
}
