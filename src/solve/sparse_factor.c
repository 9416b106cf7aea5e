// Each panel starts as its part of J'J + damping, subtracts a product for every earlier panel that has rows in
// its columns, and is then factored as a dense matrix.
//
// Threads first take runs of small subtrees, which need nothing from each other, and then share the rows of the
// panels above them, level by level. An element is written by one task, in an order that the plan fixes. So the
// number of threads changes no bit.
#include "solve/sparse_factor.h"

#include <string.h>

#include "base/cancel.h"

enum { WORK_FOR_EACH_THREAD = 1 << 19, ROWS_AT_ONCE = 384 };

static int threads_for(int threads, double work) { return (int)fmin(threads, 1 + work / WORK_FOR_EACH_THREAD); }

SparseFactor make_sparse_factor(System *system, const Panels *plan) {
  Machine *machine = system->machine;
  int threads = threads_for(machine->threads, plan->work);
  SparseFactor factor = {.system = system, .plan = plan, .algebra = panel_algebra(machine), .threads = threads};
  factor.elements = ON_HOST(machine, &system->memory, double, plan->elements);
  factor.row_numbers = ON_HOST(machine, &system->memory, int32_t, (threads * system->columns));
  return factor;
}

void share_tasks(const SparseFactor *factor, double work, int64_t count, Task task, void *argument) {
  Context *context = factor->system->machine->context;
  Watch watch;
  begin_watch(&watch);
  parallel_for(threads_for(factor->threads, work), count, task, argument);
  require_ok(context, end_watch(&watch, RICCI_OK, context->error));
}

static const int32_t *number_rows(const SparseFactor *factor, Piece piece, int worker) {
  int32_t *numbers = factor->row_numbers + worker * factor->system->columns;
  const int32_t *rows = factor->plan->panels[piece.panel].rows;
  for (int32_t i = piece.from; i < piece.to; i++) numbers[rows[i]] = i;
  return numbers;
}

// The columns of a block have the same rows of the Jacobian, so one pass over those serves all.
INLINE void assemble_block(const SparseFactor *factor, const Panel *panel, int32_t first, int32_t size,
                           const int32_t *row_numbers) {
  const Sparse matrix = ((const SparseJacobian *)factor->system->jacobian)->on_device;
  const int32_t *columns = factor->plan->columns + first, *positions = factor->plan->positions;
  const int32_t *rows = rows_of(&matrix, *columns);
  const int32_t count = column_length(&matrix, *columns);
  const int64_t width = panel->width;
  double *elements = elements_of(factor, panel) + (first - *panel->rows), own[MAX_PANEL_WIDTH];
  for (int32_t i = 0; i < count; i++) {
    for (int32_t j = 0; j < size; j++)
      own[j] = matrix.values[matrix.entries[matrix.column_starts[columns[j]] + i]];
    for (int32_t k = matrix.row_starts[rows[i]], end = matrix.row_starts[rows[i] + 1]; k < end; k++) {
      int32_t position = positions[matrix.columns[k]];
      if (position < first) continue;
      double *target = elements + row_numbers[position] * width, value = matrix.values[k];
      for (int32_t j = 0; j < size; j++) target[j] += value * own[j];
    }
  }
}

static void assemble(const SparseFactor *factor, const Panel *panel, const int32_t *row_numbers) {
  const Panels *plan = factor->plan;
  double *elements = elements_of(factor, panel);
  memset(elements, 0, sizeof *elements * (size_t)panel->width * (size_t)panel->height);
  for (int32_t first = *panel->rows, end = first + panel->width, size; first < end; first += size) {
    size = (int32_t)smaller(plan->block_ends[first], end) - first;
    // The usual sizes get loops of their own, which are unrolled.
    if (size == 1) assemble_block(factor, panel, first, 1, row_numbers);
    if (size == 2) assemble_block(factor, panel, first, 2, row_numbers);
    if (size == 3) assemble_block(factor, panel, first, 3, row_numbers);
    if (size == 4) assemble_block(factor, panel, first, 4, row_numbers);
    if (size > 4) assemble_block(factor, panel, first, size, row_numbers);
  }
  for (int32_t j = 0; j < panel->width; j++)
    elements[j * panel->width + j] += factor->system->damping[plan->columns[panel->rows[j]]];
}

// The first of the panel's rows from `from` on that is not before the position.
static int32_t find_row(const Panel *panel, int32_t from, int32_t position) {
  for (int32_t to = panel->height; from < to;) {
    int32_t middle = from + (to - from) / 2;
    if (panel->rows[middle] < position)
      from = middle + 1;
    else
      to = middle;
  }
  return from;
}

static void apply_updates(const SparseFactor *factor, Piece piece, const int32_t *row_numbers) {
  const Panels *plan = factor->plan;
  const Panel *panel = &plan->panels[piece.panel];
  int32_t rows[ROWS_AT_ONCE], columns[MAX_PANEL_WIDTH];
  for (int64_t k = plan->update_starts[piece.panel]; k < plan->update_starts[piece.panel + 1]; k++) {
    const Update update = plan->updates[k];
    const Panel *source = &plan->panels[update.source];
    const double *elements = elements_of(factor, source);
    int64_t step = source->width;
    int32_t from = piece.from ? find_row(source, update.to, panel->rows[piece.from]) : update.from;
    int32_t to = piece.to < panel->height ? find_row(source, from, panel->rows[piece.to]) : source->height;
    for (int32_t j = update.from; j < update.to && from < to; j++)
      columns[j - update.from] = source->rows[j] - *panel->rows;
    for (; from < to; from += ROWS_AT_ONCE) {
      int32_t count = (int32_t)smaller(ROWS_AT_ONCE, to - from);
      for (int32_t i = 0; i < count; i++) rows[i] = row_numbers[source->rows[from + i]];
      factor->algebra->subtract(&(PanelProduct){.target = elements_of(factor, panel),
                                                .target_step = panel->width,
                                                .rows = rows,
                                                .columns = columns,
                                                .left = {elements + from * step, step, 1},
                                                .right = {elements + update.from * step, step, 1},
                                                .height = count,
                                                .width = update.to - update.from,
                                                .depth = source->width});
    }
  }
}

static void factor_piece(const SparseFactor *factor, Piece piece) {
  const Panel *panel = &factor->plan->panels[piece.panel];
  factor->algebra->factor_rows(elements_of(factor, panel), panel->width, piece.from, piece.to);
}

// Panels above the small subtrees are only assembled.
static void compute_run(void *argument, int64_t run, int worker) {
  const SparseFactor *factor = argument;
  const Panels *plan = factor->plan;
  for (int32_t number = plan->run_starts[run]; number < plan->run_starts[run + 1] && !is_cancelled();
       number++) {
    const Panel *panel = &plan->panels[number];
    Piece whole = {number, 0, panel->height};
    const int32_t *row_numbers = number_rows(factor, whole, worker);
    assemble(factor, panel, row_numbers);
    if (panel->level) continue;
    apply_updates(factor, whole, row_numbers);
    factor_piece(factor, whole);
  }
}

typedef struct {
  const SparseFactor *factor;
  const Piece *pieces;
} Level;

static void update_piece(void *argument, int64_t task, int worker) {
  const Level *level = argument;
  Piece piece = level->pieces[task];
  apply_updates(level->factor, piece, number_rows(level->factor, piece, worker));
  if (piece.from == 0) factor_piece(level->factor, piece);
}

// The lower pieces had to wait for their triangle.
static void finish_piece(void *argument, int64_t task, int worker) {
  (void)worker;
  const Level *level = argument;
  if (level->pieces[task].from > 0) factor_piece(level->factor, level->pieces[task]);
}

void compute_sparse_factor(SparseFactor *factor) {
  const Panels *plan = factor->plan;
  share_tasks(factor, plan->work, plan->run_count, compute_run, factor);
  for (int32_t i = 0; i < plan->level_count; i++) {
    Level level = {factor, plan->pieces + plan->level_starts[i]};
    int32_t count = plan->level_starts[i + 1] - plan->level_starts[i];
    double lower_work = 0;
    for (const Piece *piece = level.pieces; piece < level.pieces + count; piece++) {
      double width = plan->panels[piece->panel].width;
      if (piece->from > 0) lower_work += (piece->to - piece->from) * width * width;
    }
    share_tasks(factor, plan->level_work[i], count, update_piece, &level);
    if (lower_work > 0) share_tasks(factor, lower_work, count, finish_piece, &level);
  }
}
