// The pair tile: two free indices and a reduction, where no read depends on all three. Any term will do, and
// any epilogue. It serves distances and matrix products, and also their gradients, whose reduction runs over
// rows.
#include <math.h>
#include <stdlib.h>

#include "schedule/pair_match.h"
#include "schedule/scheduler.h"
#include "schedule/work.h"

enum { LEAST_BILINEAR_SIDE = 64 };

static int64_t tile_count(const Kernel *kernel, const PairTile *pair, Graph *graph) {
  double batch =
      indices_size(graph, kernel->indices) / (double)known_size(pair->row) / (double)known_size(pair->column);
  return llround(batch) * divide_up(known_size(pair->row), pair->block_rows) *
         divide_up(known_size(pair->column), pair->block_columns);
}

static bool is_large(const Scheduler *scheduler, const PairTile *pair) {
  Graph *graph = scheduler->graph;
  return fmin(index_size(graph, pair->row), index_size(graph, pair->column)) >= LEAST_BILINEAR_SIDE;
}

// The epilogue also runs on results that are then repaired, so it must not be able to fault.
static Bilinear form_for_tensor_cores(const Scheduler *scheduler, const Kernel *kernel, const PairTile *pair) {
  bool fits = has_tensor_cores(scheduler) && is_large(scheduler, pair) &&
              !can_fault(scheduler->context, kernel_roots(scheduler->graph, kernel));
  return fits ? bilinear_form(pair) : NOT_BILINEAR;
}

static bool divides(Context *context, Node *term) {
  Nodes nodes = nodes_under(context, term);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_DIV) return true;
  }
  return false;
}

// Returns how many parts the reduction should be split into.
static int64_t size_for_gpu(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, double depth) {
  int operands = pair->operands[LEFT].values.count + pair->operands[RIGHT].values.count;
  int words = dtype_size(scheduler->schedule->real) / 4;
  bool is_heavy =
      operands * words > 4 || pair->operands[FIXED].values.count || divides(scheduler->context, pair->term);
  bool is_light = operands * words <= 2 && expression_work(scheduler->graph, pair->term) < 30;
  int elements = is_heavy ? 16 : is_light ? 64 : 32;
  pair->bilinear = form_for_tensor_cores(scheduler, kernel, pair);
  // Tensor cores have a tile of one size. In float32 it is square.
  bool is_square = pair->bilinear && words == 1;
  int64_t wanted = (is_square && holds_totals(pair) ? 1 : 2) * (int64_t)scheduler->target->threads;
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

void size_cpu_tile(const Scheduler *scheduler, PairTile *pair) {
  const Target *target = scheduler->target;
  int lanes = target_lanes(target, scheduler->schedule->real);
  int64_t rows = (int64_t)index_size(scheduler->graph, pair->row), columns = known_size(pair->column);
  double work = expression_work(scheduler->graph, pair->term);
  int vectors = target->vector_registers >= 32 && columns > 3 * (int64_t)lanes ? 4 : 2;
  pair->bilinear = is_large(scheduler, pair) ? bilinear_form(pair) : NOT_BILINEAR;
  pair->is_centred =
      pair->bilinear == BILINEAR_SQUARES || (is_large(scheduler, pair) && sums_differences(pair));
  pair->tile_columns = vectors * lanes;
  Op op = pair->term->op;
  bool is_product = (op == OP_MUL || op == OP_CHAIN) && work <= operations[op].cost + 1 &&
                    !pair->operands[FIXED].values.count;
  pair->tile_rows = is_product ? 6 : work <= 30 ? 4 : 2;
  pair->block_columns = (int)smaller(round_up(columns, pair->tile_columns),
                                     CPU_BLOCK_ROW_BYTES / dtype_size(scheduler->schedule->real));
  pair->block_rows = (int)smaller(round_up(rows, CPU_PANEL_ROWS),
                                  (int64_t)(pair->longest <= BLOCK_TERMS ? 32 : 16) * CPU_PANEL_ROWS);
  while (pair->longest > BLOCK_TERMS && pair->block_rows > CPU_PANEL_ROWS &&
         (double)cpu_tile_bytes(scheduler, pair) > scheduler->room / 4)
    pair->block_rows = (int)round_up(pair->block_rows / 2, CPU_PANEL_ROWS);
}

size_t cpu_tile_bytes(const Scheduler *scheduler, const PairTile *pair) {
  size_t panels = (size_t)pair->operands[LEFT].values.count * CPU_PANEL_ROWS +
                  (size_t)pair->operands[RIGHT].values.count * (size_t)pair->block_columns;
  size_t totals =
      pair->longest > BLOCK_TERMS ? (size_t)pair->block_rows * (size_t)pair->block_columns * sizeof(double) : 0;
  if (pair->is_centred) panels *= 2;
  return panels * (BLOCK_TERMS + 16) * (size_t)dtype_size(scheduler->schedule->real) + totals;
}

static int64_t size_for_cpu(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, double depth) {
  size_cpu_tile(scheduler, pair);
  double elements = indices_size(scheduler->graph, kernel->indices);
  int64_t parts = elements <= 256 * 256 ? smaller(16, (int64_t)depth / 1024) : 1;
  while (pair->block_rows > CPU_PANEL_ROWS && tile_count(kernel, pair, scheduler->graph) * larger(1, parts) <
                                                  8 * (int64_t)scheduler->target->threads)
    pair->block_rows = (int)round_up(pair->block_rows / 2, CPU_PANEL_ROWS);
  return parts;
}

bool schedule_pair(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Nodes reducers = outer_reducers(graph->context, kernel_roots(graph, &kernel));
  PairTile pair = {0};
  if (reducers.count != 1 || !is_plain_kernel(&kernel) ||
      !find_pair(graph, kernel.indices, reducers.items[0], &pair))
    return false;
  const Statement *store = &kernel.stores.items[0];
  Node *target = load_at(graph, store->tensor, store->subscripts);
  if (llabs(step_along(graph, target, pair.row)) < llabs(step_along(graph, target, pair.column)) &&
      !match_pair(graph, pair.reducer, pair.column, pair.row, &pair))
    return false;
  if (scheduler->target->is_gpu)
    match_pair(graph, stage_looked_up_operands(scheduler, &kernel, &pair, scheduled), pair.row, pair.column,
               &pair);
  double depth = index_size(graph, pair.depth);
  int64_t parts = (scheduler->target->is_gpu ? size_for_gpu : size_for_cpu)(scheduler, &kernel, &pair, depth);
  if (!scheduler->target->is_gpu) kernel.scratch_bytes = cpu_tile_bytes(scheduler, &pair);
  if ((double)kernel.scratch_bytes > scheduler->room / 2) return false;
  parts = smaller(parts, most_parts(scheduler, &kernel));
  kernel.work = indices_size(graph, kernel.indices) * depth * (1 + expression_work(graph, pair.term));
  Kernel joining = parts > 1 ? split_reducers(scheduler, &kernel, parts, PAIR_STAGE_TERMS) : kernel;
  match_pair(graph, parts > 1 ? kernel.stores.items[0].value : pair.reducer, pair.row, pair.column,
             &kernel.pair);
  kernel.pair.has_whole_stages =
      known_size(pair.depth) % PAIR_STAGE_TERMS == 0 && !pair.depth->high->is_capacity;
  kernel.pair.bilinear = pair.bilinear;
  kernel.pair.is_centred = pair.is_centred;
  kernel.pair.tile_rows = pair.tile_rows;
  kernel.pair.tile_columns = pair.tile_columns;
  kernel.pair.block_rows = pair.block_rows;
  kernel.pair.block_columns = pair.block_columns;
  kernel.kind = KERNEL_PAIR;
  kernel.indices =
      nodes_without(graph->context, nodes_without(graph->context, kernel.indices, pair.row), pair.column);
  PUSH(graph->context, *scheduled, kernel);
  if (parts > 1) schedule_map(scheduler, joining, scheduled);
  return true;
}
