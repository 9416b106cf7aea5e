// Squared distances on the float16 tensor cores, which are much quicker than the float64 ones.
//
//   d[r,c] = f(sum[k]((left(r,k) - right(k,c))^2))
//
// becomes
//
//   for each point of both sides:   store its length and its direction, about one centre
//   for each block of rows and columns:
//     d = f(what the lengths and the products of the directions give)
//     mark the block as done, unless many of its pairs lie too close together for that
//   compute the other blocks in float64
//
// backend/cuda/kernels/directions.h has the arithmetic.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// Below this, further launches cost more than the attempt can save.
enum { LEAST_TERMS = 1 << 29 };
// To pack a point takes as long as the attempt saves on about 200 of its distances.
enum { LEAST_SIDE = 256 };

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

// In each coordinate, the median of three points, which one outlier does not move. It is taken from the longer
// side, since a slab is the shorter one, and all slabs should share the directions of the other.
static Node *centre_of(Graph *graph, const PairTile *pair) {
  int side = known_size(pair->row) > known_size(pair->column) ? LEFT : RIGHT;
  Node *line = side == LEFT ? pair->row : pair->column, *points[3];
  for (int n = 0; n < 3; n++) {
    Node *place = BINARY(BINARY(line->high, MUL, make_int(graph, 2 * n + 1)), FLOOR_DIV, make_int(graph, 6));
    points[n] = substitute_one(graph, pair->operands[side].values.items[0], line, place);
  }
  return BINARY(BINARY(points[0], MIN, points[1]), MAX,
                BINARY(BINARY(points[0], MAX, points[1]), MIN, points[2]));
}

// A tile whose right operand is one side of the given one, about the centre.
static PairTile points_of(Graph *graph, const PairTile *pair, int side) {
  PairTile points = *pair;
  if (side == LEFT) points.column = pair->row, points.row = pair->column;
  points.block_columns = DIRECTION_LINES;
  points.operands[RIGHT].values =
      just(graph->context, BINARY(pair->operands[side].values.items[0], SUB, centre_of(graph, pair)));
  return points;
}

Node *try_distances_by_directions(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  PairTile *pair = &kernel.pair;
  pair->block_rows = pair->block_columns = PRODUCT_ROWS;
  pair->tile_rows = pair->tile_columns = PRODUCT_ROWS / 16;
  pair->format = DIRECTION_OPERANDS;
  if (scheduler->schedule->real != DTYPE_F32 || pair->bilinear != BILINEAR_SQUARES || pair->needed ||
      pair->longest > MAX_DIRECTION_TERMS || kernel.work < LEAST_TERMS ||
      smaller(known_size(pair->row), known_size(pair->column)) < LEAST_SIDE ||
      tile_count(&kernel, pair, graph) < scheduler->target->threads)
    return NULL;
  PairTile rows = points_of(graph, pair, LEFT), columns = points_of(graph, pair, RIGHT);
  if (panel_bytes(scheduler, &kernel, &rows) + panel_bytes(scheduler, &kernel, &columns) > scheduler->room / 3)
    return NULL;
  kernel.kind = KERNEL_DISTANCES;
  // The kernel that follows may yet change its own.
  Statements stores = kernel.stores;
  kernel.stores = (Statements){0};
  FOR_EACH (store, stores) {
    PUSH(graph->context, kernel.stores, *store);
  }
  kernel.undone = add_marks(scheduler, &kernel);
  kernel.row_panels = add_panels(scheduler, &kernel, &rows, scheduled);
  kernel.panels = add_panels(scheduler, &kernel, &columns, scheduled);
  add_tiled_kernel(scheduler, kernel, 1, product_stage_terms(pair), scheduled);
  return kernel.undone;
}
