// The sizes of a CPU's pair tile: what its registers hold, and the block that one task makes.
#include <math.h>
#include <stdlib.h>

#include "ir/linear.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// Copying a vector takes as long as so many multiply-adds.
enum { VECTOR_COPY_WORK = 4 };
// The same for packing the right operand of one column and term, and for storing a result apart from the
// others.
enum { PACKING_WORK = 12, STRAY_RESULT_WORK = 96 };
// Each row that is read in place takes a register for its address.
enum { MOST_UNPACKED_ROWS = 8 };
// A shorter sum does not repay sorting the lanes out.
enum { MOST_HALF_VECTORS = 3, LEAST_TERMS_IN_TWOS = 16 };
// Lines that lie a multiple of so many bytes apart use few sets of a cache.
enum { NARROW_VECTORS = 12, ALIASED_BYTES = 512 };

// The vectors across a register tile: as many as there are registers for, unless fewer leave fewer lanes idle.
static int register_vectors(const Target *target, int64_t needed, bool is_product) {
  int best = target->vector_registers < 32 ? 2 : 4;
  if (!is_product) return needed > 3 ? best : 2;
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

// How far apart most neighbours lie; 0 if that cannot be told.
static int64_t bytes_apart(Graph *graph, const Node *read, const Node *index) {
  int64_t step = step_along(graph, read, index);
  if (step == IRREGULAR_STEP && !listed_offset(graph, read, index, &step)) return 0;
  return llabs(step) * dtype_size(read->tensor->dtype);
}

static bool is_narrow(const Scheduler *scheduler, const Node *column) {
  return known_size(column) <=
         NARROW_VECTORS * (int64_t)target_lanes(scheduler->target, scheduler->schedule->real);
}

// Packing repays only an operand whose lines would push each other out of the first cache while they are still
// needed. To do without, each address must be that of the row plus that of the term.
static bool is_better_in_place(const Scheduler *scheduler, const PairTile *pair) {
  Graph *graph = scheduler->graph;
  if (!sums_products(pair) || pair->is_bounded || pair->longest < LEAST_BILINEAR_DEPTH || has_trial(pair))
    return false;
  const Node *read = pair->operands[LEFT].values.items[0];
  if (read->op != OP_LOAD || read->tensor->dtype != scheduler->schedule->real) return false;
  int64_t terms = bytes_apart(graph, read, pair->depth), rows = bytes_apart(graph, read, pair->row);
  bool stays = pair->operands[LEFT].contiguous_in_depth
                   ? is_narrow(scheduler, pair->column) || rows % (2L * ALIASED_BYTES)
                   : terms < 2L * ALIASED_BYTES && terms % ALIASED_BYTES;
  if (!stays) return false;
  for (int axis = 0; axis < read->count; axis++) {
    Linear sum = linear_of(graph, read->args[axis]);
    FOR_EACH (term, sum.terms) {
      if (depends_on(term->atom, pair->row) && depends_on(term->atom, pair->depth)) return false;
    }
  }
  return true;
}

// As columns, the rows fill whole vectors, and their results may lie apart.
void prefer_rows_in_place(const Scheduler *scheduler, PairTile *pair) {
  int64_t rows = known_size(pair->row), lanes = target_lanes(scheduler->target, scheduler->schedule->real);
  int64_t padded = round_up(rows, lanes * register_vectors(scheduler->target, divide_up(rows, lanes), true));
  bool pays = rows < MOST_UNPACKED_ROWS ||
              padded + STRAY_RESULT_WORK * rows / larger(1, pair->longest) < rows + PACKING_WORK;
  PairTile tall;
  if (pays && is_narrow(scheduler, pair->row) && rows < known_size(pair->column) && !pair->needed &&
      match_pair(scheduler->graph, pair->reducer, pair->column, pair->row, &tall) &&
      is_better_in_place(scheduler, &tall))
    *pair = tall;
}

// Whether the values of the index from each even one on lie side by side in twos.
static bool lies_in_twos(Graph *graph, const Node *read, const Node *index) {
  int64_t step = step_along(graph, read, index);
  const Node *listed = step == IRREGULAR_STEP ? listed_offset(graph, read, index, &step) : NULL;
  return step == 1 && (!listed || listed->tensor->run % 2 == 0);
}

// Terms in twos are added in another order, which would give a pinned value a second one.
static bool can_read_twos(const Scheduler *scheduler, const Kernel *kernel) {
  const PairTile *pair = &kernel->pair;
  const Operands *left = &pair->operands[LEFT];
  if (scheduler->schedule->real != DTYPE_F32 || !sums_products(pair) || pair->is_bounded ||
      pair->longest < LEAST_TERMS_IN_TWOS || (left->contiguous_in_depth && kernel->is_pinned))
    return false;
  if (!pair->reads_in_place) return true;
  if (left->contiguous_in_depth) return lies_in_twos(scheduler->graph, left->values.items[0], pair->depth);
  return known_size(pair->row) % 2 == 0 && !pair->row->high->is_capacity &&
         lies_in_twos(scheduler->graph, left->values.items[0], pair->row);
}

// See backend/cpu/kernels/pair_twos.c. Beyond one vector, it pays only where it leaves out an idle half.
void read_twos_if_narrow(const Scheduler *scheduler, Kernel *kernel) {
  PairTile *pair = &kernel->pair;
  int64_t rows = (int64_t)index_size(scheduler->graph, pair->row);
  int lanes = target_lanes(scheduler->target, DTYPE_F32);
  int64_t halves = divide_up(known_size(pair->column), lanes / 2);
  if (halves < 1 || halves > MOST_HALF_VECTORS || pair->column->high->is_capacity ||
      !can_read_twos(scheduler, kernel))
    return;
  pair->half_vectors = (int)halves;
  int most = (int)smaller(MOST_UNPACKED_ROWS, scheduler->target->vector_registers * 3 / 4 / halves);
  pair->tile_rows = pair->operands[LEFT].contiguous_in_depth ? product_rows(rows, most)
                                                             : 2 * product_rows(divide_up(rows, 2), most);
}

void round_operands_if_allowed(const Scheduler *scheduler, Kernel *kernel) {
  PairTile *pair = &kernel->pair;
  if (scheduler->target->multiplies_bfloats && scheduler->schedule->operands == DTYPE_BF16 &&
      scheduler->schedule->real == DTYPE_F32 && !kernel->is_pinned && sums_products(pair) &&
      is_large_tile(scheduler, pair) && pair->longest >= LEAST_BILINEAR_DEPTH)
    pair->format = ROUNDED_OPERANDS;
}

void size_cpu_tile(const Scheduler *scheduler, PairTile *pair) {
  const Target *target = scheduler->target;
  int lanes = target_lanes(target, scheduler->schedule->real);
  int64_t rows = (int64_t)index_size(scheduler->graph, pair->row), columns = known_size(pair->column);
  double work = expression_work(scheduler->graph, pair->term);
  pair->bilinear = is_large_tile(scheduler, pair) ? bilinear_form(pair) : NOT_BILINEAR;
  pair->is_centred =
      pair->bilinear == BILINEAR_SQUARES || (is_large_tile(scheduler, pair) && sums_differences(pair));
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
  if (has_trial(pair)) panels *= 2;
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
void cut_for_threads(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, int64_t parts) {
  Graph *graph = scheduler->graph;
  const PairTile largest = *pair;
  int64_t rows = known_size(pair->row), columns = known_size(pair->column);
  // Other terms take a quick form for a whole panel or not at all, so its edges must not move with the threads.
  bool is_free = sums_products(pair) && !has_trial(pair);
  int row_step = is_free && pair->operands[LEFT].contiguous_in_depth ? pair->tile_rows : CPU_PANEL_ROWS;
  double left = packing_work(graph, pair, LEFT), right = packing_work(graph, pair, RIGHT);
  double term = sums_products(pair) ? 1 : expression_work(graph, pair->term),
         threads = scheduler->target->threads;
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
