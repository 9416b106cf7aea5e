// Squared distances between points that are spread out, on the float32 tensor cores, which are the quicker
// ones.
//
//   d[r,c] = f(sum[k]((left(r,k) - right(k,c))^2))
//
// becomes
//
//   for each block of rows and columns, unless a sample of its pairs has some that lie close together:
//     d = f(norms - 2 * product), about the centre of the block's columns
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
      kernel.work < LEAST_TERMS || tile_count(&kernel, pair, graph) < scheduler->target->threads ||
      panel_bytes(scheduler, &kernel, pair) > scheduler->room / 4)
    return NULL;
  kernel.kind = KERNEL_SQUARES;
  // The kernel that follows may yet change its own.
  Statements stores = kernel.stores;
  kernel.stores = (Statements){0};
  FOR_EACH (store, stores) {
    PUSH(graph->context, kernel.stores, *store);
  }
  pair->format = SPLIT_OPERANDS;
  kernel.undone = add_marks(scheduler, &kernel);
  kernel.panels = add_panels(scheduler, &kernel, pair, scheduled);
  add_tiled_kernel(scheduler, kernel, 1, product_stage_terms(pair), scheduled);
  return kernel.undone;
}
