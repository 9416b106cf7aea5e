// Squared distances between points that are spread out, on the float32 tensor cores, which are the quicker
// ones.
//
//   d[r,c] = f(sum[k]((left(r,k) - right(k,c))^2))
//
// becomes
//
//   for each block of rows and columns, unless a sample of its pairs has some that lie close together:
//     d = f(norms - 2 * product), about the block's own centre
//     mark the block as done, unless much of the norms cancelled for many pairs
//   compute the other blocks in float64
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// Below this, a second launch costs more than the attempt can save.
enum { LEAST_TERMS = 1 << 29 };

// A read of the mark for the block of the row and column at hand.
static Node *add_marks(Scheduler *scheduler, const Kernel *kernel) {
  Graph *graph = scheduler->graph;
  Nodes axes = {0}, subscripts = {0};
  FOR_EACH (item, kernel->indices) {
    Node *index = *item;
    int64_t step = index == kernel->pair.row || index == kernel->pair.column ? PRODUCT_ROWS : 1;
    PUSH(graph->context, axes,
         make_index(graph, "block", index->low, make_parameter(graph, divide_up(known_size(index), step))));
    PUSH(graph->context, subscripts,
         step > 1 ? make_binary(graph, OP_FLOOR_DIV, index, make_int(graph, step)) : index);
  }
  return load_at(graph, add_intermediate(scheduler, "undone", TYPE_INT, axes), subscripts);
}

Node *try_squares_in_float32(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  PairTile *pair = &kernel.pair;
  pair->block_rows = pair->block_columns = PRODUCT_ROWS;
  pair->tile_rows = pair->tile_columns = PRODUCT_ROWS / 16;
  if (scheduler->schedule->real != DTYPE_F32 || pair->bilinear != BILINEAR_SQUARES || pair->needed ||
      kernel.work < LEAST_TERMS || tile_count(&kernel, pair, graph) < scheduler->target->threads)
    return NULL;
  kernel.kind = KERNEL_SQUARES;
  kernel.undone = add_marks(scheduler, &kernel);
  add_tiled_kernel(scheduler, kernel, 1, PAIR_STAGE_TERMS, scheduled);
  return kernel.undone;
}
