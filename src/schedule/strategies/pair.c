// Register tiles, for a reducer in which no read depends on the row, the column and the summed index at once.
//
//   d[r,c] = f(sum[k](g(left(r,k), right(k,c))))
//
// becomes
//
//   for each block of rows and columns:
//     for each run of k:   copy left and right into the cache or shared memory, in the order of their use
//       for each tile of the block:   for k:   sums[r,c] += g(left[r], right[c]), all in registers
//     store f(sums)
//
// A value that is loaded serves a whole row or column of the tile. Any g, f and reducer will do, so distances,
// products, convolutions and their gradients all come here.
#include <math.h>
#include <stdlib.h>

#include "ir/linear.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum { LEAST_BILINEAR_SIDE = 64, LEAST_COLUMNS = 8 };
// Copying a vector takes as long as so many multiply-adds.
enum { VECTOR_COPY_WORK = 4 };
// Each row that is read in place takes a register for its address.
enum { MOST_UNPACKED_VECTORS = 8, MOST_UNPACKED_ROWS = 8 };

static int64_t tile_count(const Kernel *kernel, const PairTile *pair, Graph *graph) {
  double batch =
      indices_size(graph, kernel->indices) / (double)known_size(pair->row) / (double)known_size(pair->column);
  return llround(batch) * divide_up(known_size(pair->row), pair->block_rows) *
         divide_up(known_size(pair->column), pair->block_columns);
}

static bool is_large(const Scheduler *scheduler, const PairTile *pair) {
  Graph *graph = scheduler->graph;
  return !pair->is_bounded &&
         fmin(index_size(graph, pair->row), index_size(graph, pair->column)) >= LEAST_BILINEAR_SIDE;
}

// The epilogue also runs on results that are then repaired, so it must not be able to fault.
static Bilinear form_for_tensor_cores(const Scheduler *scheduler, const Kernel *kernel, const PairTile *pair) {
  bool fits = has_tensor_cores(scheduler) && is_large(scheduler, pair) &&
              !can_fault(scheduler->context, kernel_roots(scheduler->graph, kernel));
  // Float32 products have a strategy of their own.
  bool is_split = scheduler->schedule->real == DTYPE_F32 && sums_products(pair);
  return fits && !is_split ? bilinear_form(pair) : NOT_BILINEAR;
}

// Returns how many parts the reduction should be split into.
static int64_t size_for_gpu(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, double depth) {
  int operands = pair->operands[LEFT].values.count + pair->operands[RIGHT].values.count;
  int words = dtype_size(scheduler->schedule->real) / 4;
  bool is_heavy = operands * words > 4 || pair->operands[FIXED].values.count ||
                  has_operation(scheduler->context, just(scheduler->context, pair->term), OP_DIV);
  bool is_light = operands * words <= 2 && expression_work(scheduler->graph, pair->term) < 30;
  int elements = is_heavy ? 16 : is_light ? 64 : 32;
  pair->bilinear = form_for_tensor_cores(scheduler, kernel, pair);
  // Tensor cores have a tile of one size. In float32 it is square.
  bool is_square = pair->bilinear && words == 1;
  int64_t wanted = 2 * (int64_t)scheduler->target->threads;
  for (elements = pair->bilinear ? 64 / words : elements;; elements /= 2) {
    // Wide before tall: the left operand of a gradient is large and dear, and is made once for each column of
    // blocks.
    pair->tile_columns = is_square || (elements > 16 && known_size(pair->column) > 64) ? 8 : 4;
    pair->tile_rows =
        elements >= 8 * pair->tile_columns && (pair->bilinear || known_size(pair->row) > 64) ? 8 : 4;
    pair->block_rows = 16 * pair->tile_rows;
    pair->block_columns = 16 * pair->tile_columns;
    int64_t tiles = tile_count(kernel, pair, scheduler->graph);
    int64_t parts = larger(1, smaller(wanted / tiles, (int64_t)depth / BLOCK_TERMS));
    if (2 * tiles * parts > wanted || elements == 16 || pair->bilinear) return parts;
  }
}

// The vectors across a register tile: as many as there are registers for, unless fewer leave fewer lanes idle.
static int register_vectors(const Target *target, int64_t needed, bool is_product) {
  if (target->vector_registers < 32) return 2;
  if (!is_product) return needed > 3 ? 4 : 2;
  int best = 4;
  for (int vectors = 3; vectors >= (needed > 1 ? 2 : 1); vectors--)
    if (11 * round_up(needed, vectors) < 10 * round_up(needed, best)) best = vectors;
  return best;
}

// The same for its rows, which have to divide a panel.
static int product_rows(int64_t needed, int most) {
  int best = most;
  for (int rows = best - 1; rows >= 2; rows--)
    if (CPU_PANEL_ROWS % rows == 0 && (2 * rows >= best || rows >= needed) &&
        11 * round_up(needed, rows) < 10 * round_up(needed, best))
      best = rows;
  return best;
}

// Packing does not repay a few columns. To do without, each address must be that of the row plus that of the
// term.
static bool is_better_in_place(const Scheduler *scheduler, const PairTile *pair) {
  Graph *graph = scheduler->graph;
  const Target *target = scheduler->target;
  if (target->is_gpu || !sums_products(pair) || pair->is_bounded || pair->longest < LEAST_BILINEAR_DEPTH ||
      known_size(pair->column) >
          MOST_UNPACKED_VECTORS * (int64_t)target_lanes(target, scheduler->schedule->real))
    return false;
  const Node *read = pair->operands[LEFT].values.items[0];
  if (read->op != OP_LOAD || read->tensor->dtype != scheduler->schedule->real ||
      !pair->operands[LEFT].contiguous_in_depth)
    return false;
  for (int axis = 0; axis < read->count; axis++) {
    Linear sum = linear_of(graph, read->args[axis]);
    FOR_EACH (term, sum.terms) {
      if (depends_on(term->atom, pair->row) && depends_on(term->atom, pair->depth)) return false;
    }
  }
  return true;
}

void size_cpu_tile(const Scheduler *scheduler, PairTile *pair) {
  const Target *target = scheduler->target;
  int lanes = target_lanes(target, scheduler->schedule->real);
  int64_t rows = (int64_t)index_size(scheduler->graph, pair->row), columns = known_size(pair->column);
  double work = expression_work(scheduler->graph, pair->term);
  pair->bilinear = is_large(scheduler, pair) ? bilinear_form(pair) : NOT_BILINEAR;
  pair->is_centred =
      pair->bilinear == BILINEAR_SQUARES || (is_large(scheduler, pair) && sums_differences(pair));
  bool is_product = sums_products(pair);
  int vectors = register_vectors(target, divide_up(columns, lanes), is_product);
  pair->tile_columns = vectors * lanes;
  pair->reads_in_place = is_better_in_place(scheduler, pair);
  int most_rows =
      (int)smaller(target->vector_registers * 3 / 4 / vectors, pair->reads_in_place ? MOST_UNPACKED_ROWS : 12);
  pair->tile_rows = !is_product ? (work <= 30 ? 4 : 2) : product_rows(rows, most_rows);
  pair->block_columns =
      (int)smaller(round_up(columns, pair->tile_columns),
                   CPU_BLOCK_ROW_BYTES / target->vector_bytes / vectors * (int64_t)pair->tile_columns);
  if (pair->needed) pair->block_columns = (int)round_up(pair->block_columns / 2, pair->tile_columns);
  pair->block_rows =
      (int)smaller(round_up(rows, CPU_PANEL_ROWS), (int64_t)(pair->is_bounded               ? CPU_BOUNDED_PANELS
                                                             : pair->needed                 ? 2
                                                             : pair->longest <= BLOCK_TERMS ? 32
                                                                                            : 16) *
                                                       CPU_PANEL_ROWS);
  while (pair->longest > BLOCK_TERMS && pair->block_rows > CPU_PANEL_ROWS &&
         (double)cpu_tile_bytes(scheduler, pair) > scheduler->room / 4)
    pair->block_rows = (int)round_up(pair->block_rows / 2, CPU_PANEL_ROWS);
}

size_t cpu_tile_bytes(const Scheduler *scheduler, const PairTile *pair) {
  size_t panels = (size_t)pair->operands[LEFT].values.count * CPU_PANEL_ROWS +
                  (size_t)pair->operands[RIGHT].values.count * (size_t)pair->block_columns;
  size_t totals = pair->longest > BLOCK_TERMS || pair->is_bounded
                      ? (size_t)pair->block_rows * (size_t)pair->block_columns * sizeof(double)
                      : 0;
  if (pair->is_centred) panels *= 2;
  return panels * (BLOCK_TERMS + 16) * (size_t)dtype_size(scheduler->schedule->real) + totals;
}

// The operations that packing takes for each line and term, as if a vector did them.
static double packing_work(Graph *graph, const PairTile *pair, int side) {
  const Operands *operands = &pair->operands[side];
  Node *along = operands->contiguous_in_depth ? pair->depth : side == LEFT ? pair->row : pair->column;
  Nodes nodes = outer_nodes(graph->context, operands->values);
  // The left panel stays in the first cache. The right one does not, and may have to be transposed.
  double work = side == LEFT ? VECTOR_COPY_WORK : (operands->contiguous_in_depth ? 4 : 2) * VECTOR_COPY_WORK;
  FOR_EACH (node, nodes) {
    bool is_read = (*node)->op == OP_LOAD && !(*node)->tensor->run && depends_on(*node, along);
    work += is_read ? VECTOR_COPY_WORK / fmax(contiguity(graph, *node, along), 0.125)
                    : operations[(*node)->op].cost;
  }
  return work;
}

// Smaller blocks share the work out more evenly, but each packs its operands anew.
static void cut_for_threads(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, int64_t parts) {
  Graph *graph = scheduler->graph;
  const PairTile largest = *pair;
  int64_t rows = known_size(pair->row), columns = known_size(pair->column);
  // Other terms take a quick form for a whole panel or not at all, so its edges must not move with the threads.
  bool is_free = sums_products(pair);
  int row_step = is_free && pair->operands[LEFT].contiguous_in_depth ? pair->tile_rows : CPU_PANEL_ROWS;
  double left = packing_work(graph, pair, LEFT), right = packing_work(graph, pair, RIGHT);
  double term = is_free ? 1 : expression_work(graph, pair->term), threads = scheduler->target->threads;
  // The share of a task by which one thread ends after the others.
  double lag = pair->is_bounded || pair->needed ? 1 : 0.25, least = INFINITY;
  PairTile trial = largest;
  for (; trial.block_columns >= (is_free ? 1 : largest.block_columns);
       trial.block_columns -= pair->tile_columns)
    for (trial.block_rows = largest.block_rows; trial.block_rows > 0; trial.block_rows -= row_step) {
      int64_t down = divide_up(rows, trial.block_rows), across = divide_up(columns, trial.block_columns);
      double tasks = (double)(tile_count(kernel, &trial, graph) * parts);
      double height = (double)smaller(rows, trial.block_rows), width = trial.block_columns;
      double longest = height * width * term + height * left + width * right;
      double mean = ((double)rows * (double)columns * term + (double)(across * rows) * left +
                     (double)(down * columns) * right) /
                    (double)(down * across);
      double time = (ceil(tasks / threads) - 1) * mean + (1 + lag) * longest;
      if (time >= least) continue;
      least = time;
      *pair = trial;
    }
}

static int64_t size_for_cpu(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, double depth) {
  size_cpu_tile(scheduler, pair);
  double elements = indices_size(scheduler->graph, kernel->indices);
  int64_t parts = elements <= 256 * 256 ? smaller(16, (int64_t)depth / 1024) : 1;
  cut_for_threads(scheduler, kernel, pair, larger(1, parts));
  return parts;
}

bool find_kernel_pair(Graph *graph, Kernel *kernel, PairTile *pair) {
  Nodes reducers = outer_reducers(graph->context, kernel_roots(graph, kernel));
  *pair = (PairTile){0};
  if (kernel->kind != KERNEL_MAP || reducers.count != 1 || !is_plain_kernel(kernel) ||
      !find_pair(graph, kernel->indices, reducers.items[0], pair))
    return false;
  const Statement *store = &kernel->stores.items[0];
  Node *target = load_at(graph, store->tensor, store->subscripts);
  // Columns fill the lanes of vectors, so a very short side is better off as the rows.
  bool is_narrow[] = {known_size(pair->row) < LEAST_COLUMNS, known_size(pair->column) < LEAST_COLUMNS};
  bool turns = is_narrow[0] != is_narrow[1]
                   ? is_narrow[1]
                   : contiguity(graph, target, pair->row) > contiguity(graph, target, pair->column);
  PairTile turned;
  if (turns && match_pair(graph, pair->reducer, pair->column, pair->row, &turned)) *pair = turned;
  Node *needed = store->condition, *bounded = needed ? needed->args[1]->args[0] : NULL;
  if (needed && (bounded == pair->row || bounded == pair->column)) pair->needed = needed;
  return true;
}

void add_tiled_kernel(Scheduler *scheduler, Kernel kernel, int64_t parts, int64_t multiple,
                      Kernels *scheduled) {
  Context *context = scheduler->context;
  PairTile *pair = &kernel.pair;
  parts = pair->needed ? 1 : smaller(parts, most_parts(scheduler, &kernel));
  pair->has_whole_stages = pair->longest % multiple == 0 && !pair->box->high->is_capacity;
  Kernel joining = parts > 1 ? split_reducers(scheduler, &kernel, parts, multiple) : kernel;
  if (parts > 1) {
    match_operands(scheduler->graph, kernel.stores.items[0].value, pair);
    pair->longest = smaller(pair->longest, round_up(divide_up(pair->longest, parts), multiple));
  }
  kernel.indices = nodes_without(context, nodes_without(context, kernel.indices, pair->row), pair->column);
  PUSH(context, *scheduled, kernel);
  if (parts > 1) schedule_map(scheduler, joining, scheduled);
}

bool schedule_pair(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  PairTile *pair = &kernel.pair;
  const char *name = "a pair tile";
  if (!find_kernel_pair(graph, &kernel, pair)) {
    int reducers = outer_reducers(graph->context, kernel_roots(graph, &kernel)).count;
    if (!reducers || kernel.indices.count < 2) return false;
    return decline(scheduler, name,
                   reducers > 1                ? "there are several reducers"
                   : !is_plain_kernel(&kernel) ? "the results are added up or have ranges of their own"
                                               : "its rows and columns would share too few reads");
  }
  if (!scheduler->target->is_gpu) {
    size_cpu_tile(scheduler, pair);
    if ((double)cpu_tile_bytes(scheduler, pair) > scheduler->room / 2)
      return decline(scheduler, name, "workspace_limit leaves no room for its blocks");
  }
  Kernel turning;
  bool is_turned = !scheduler->target->is_gpu && turn_results(scheduler, &kernel, &turning);
  if (is_turned) find_kernel_pair(graph, &kernel, pair);
  // A few rows do not repay transposing the other side, which can be read in place as the rows.
  PairTile tall;
  if (known_size(pair->row) < LEAST_COLUMNS && !pair->needed &&
      match_pair(graph, pair->reducer, pair->column, pair->row, &tall) && is_better_in_place(scheduler, &tall))
    *pair = tall;
  if (scheduler->target->is_gpu)
    match_operands(graph, stage_tile_operands(scheduler, &kernel, pair, scheduled), pair);
  else
    turn_operands(scheduler, &kernel, scheduled);
  double depth = index_size(graph, pair->depth);
  int64_t parts = (scheduler->target->is_gpu ? size_for_gpu : size_for_cpu)(scheduler, &kernel, pair, depth);
  if (!scheduler->target->is_gpu) kernel.scratch_bytes = cpu_tile_bytes(scheduler, pair);
  kernel.work = indices_size(graph, kernel.indices) * depth * (1 + expression_work(graph, pair->term));
  kernel.kind = KERNEL_PAIR;
  add_tiled_kernel(scheduler, kernel, parts, PAIR_STAGE_TERMS, scheduled);
  if (is_turned) PUSH(graph->context, *scheduled, turning);
  return true;
}
