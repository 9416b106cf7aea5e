// The size of a GPU's plain pair tile.
//
//   y[b,r,c] = sum[k](x[b,r,k] * w[b,k,c])   with r < 24 and c < 40
//
// gets blocks of 6 x 10 threads, each with 4 x 4 sums. A long side has 16 threads. A short one has no more than
// it needs, and many such blocks then share a multiprocessor.
#include <math.h>

#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum { MOST_THREADS_ALONG = 16 };
// Less work is over too soon to repay a kernel for each size.
enum { LEAST_FITTED_TERMS = 1 << 22 };

static int block_side(const Node *side, int tile, bool is_fitted) {
  int64_t length = larger(1, known_size(side)), most = (int64_t)MOST_THREADS_ALONG * tile;
  if (!is_fitted || side->high->is_capacity || length > 2 * most) return (int)most;
  return (int)round_up(divide_up(length, divide_up(length, most)), tile);
}

int64_t size_gpu_tile(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair) {
  Graph *graph = scheduler->graph;
  int operands = pair->operands[LEFT].values.count + pair->operands[RIGHT].values.count;
  int words = dtype_size(scheduler->schedule->real) / 4;
  bool is_heavy = operands * words > 4 || pair->operands[FIXED].values.count ||
                  has_operation(scheduler->context, just(scheduler->context, pair->term), OP_DIV);
  bool is_light = operands * words <= 2 && expression_work(graph, pair->term) < 30;
  double depth = index_size(graph, pair->depth);
  bool is_fitted = indices_size(graph, kernel->indices) * depth >= LEAST_FITTED_TERMS;
  for (int elements = is_heavy ? 16 : is_light ? 64 : 32;; elements /= 2) {
    // Wide before tall: the left operand of a gradient is large and dear, and is made once for each column of
    // blocks.
    pair->tile_columns = elements > 16 && known_size(pair->column) > 64 ? 8 : 4;
    pair->tile_rows = elements >= 8 * pair->tile_columns && known_size(pair->row) > 64 ? 8 : 4;
    pair->block_rows = block_side(pair->row, pair->tile_rows, is_fitted);
    pair->block_columns = block_side(pair->column, pair->tile_columns, is_fitted);
    int64_t wanted = scheduler->target->threads * (int64_t)resident_tiles(pair);
    int64_t tiles = tile_count(kernel, pair, graph);
    int64_t parts = larger(1, smaller(wanted / tiles, (int64_t)depth / BLOCK_TERMS));
    if (2 * tiles * parts > wanted || elements == 16) return parts;
  }
}
