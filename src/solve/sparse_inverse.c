// Takahashi's recurrence. Where the factor has elements, those of the inverse Z follow from each other, from
// the last panel to the first. For a panel with the triangle T and the rows B below it, and with U = B T^-1,
//
//   Z[below, own] = -Z[below, below] U        Z[own, own] = T^-T T^-1 - U' Z[below, own]
//
// and all of Z[below, below] lies in later panels. Each panel is overwritten with its part of Z.
#include "solve/sparse_inverse.h"

#include <string.h>

#include "base/cancel.h"

enum { SIDE = MAX_PANEL_WIDTH };

typedef struct {
  const SparseFactor *factor;
  const Piece *pieces;
  double *scratch, *diagonal;
  int64_t scratch_size; // for each thread: two squares, and U
} Inversion;

// Gives -T^-1, since products subtract.
static void invert_triangle(double *inverse, const double *triangle, int64_t width) {
  memset(inverse, 0, sizeof *inverse * (size_t)(width * width));
  for (int64_t i = 0; i < width; i++) {
    double *row = inverse + i * width;
    row[i] = -1;
    for (int64_t k = 0; k < i; k++) {
      double element = triangle[i * width + k];
      FOR_LANES (j, 0, k + 1) row[j] -= element * inverse[k * width + j];
    }
    FOR_LANES (j, 0, i + 1) row[j] *= triangle[i * width + i];
  }
}

// target -= left * right, where the target and `right` have rows of `width`.
static void subtract(const SparseFactor *factor, double *target, int32_t height, int32_t width, Operand left,
                     const double *right, int32_t depth) {
  factor->algebra->subtract(&(PanelProduct){.target = target,
                                            .target_step = width,
                                            .left = left,
                                            .right = {right, 1, width},
                                            .height = height,
                                            .width = width,
                                            .depth = depth});
}

// Copies Z[rows, columns] from the panel that has those columns. `at` follows the rows through that panel.
static void gather(double *square, const SparseFactor *factor, const int32_t *rows, int32_t height,
                   const int32_t *columns, int32_t width, int32_t *at) {
  const Panel *later = &factor->plan->panels[factor->plan->panel_at[*columns]];
  for (int64_t i = 0; i < height; i++) {
    while (later->rows[*at] < rows[i]) ++*at;
    const double *row = elements_of(factor, later) + (int64_t)*at * later->width;
    for (int64_t j = 0; j < width; j++) square[i * width + j] = row[columns[j] - *later->rows];
  }
}

// Only the lower triangle of Z is stored, so a square below the diagonal serves once more, transposed.
static void invert_below(const SparseFactor *factor, const Panel *panel, const double *solved, double *square) {
  const int32_t *rows = panel->rows + panel->width, *panel_at = factor->plan->panel_at;
  int32_t width = panel->width, count = panel->height - width;
  int64_t step = width;
  double *below = elements_of(factor, panel) + step * step;
  for (int32_t from = 0, to = 0; from < count; from = to) {
    while (to < count && panel_at[rows[to]] == panel_at[rows[from]]) to++;
    int32_t size = to - from, at = 0;
    gather(square, factor, rows + from, size, rows + from, size, &at);
    subtract(factor, below + from * step, size, width, (Operand){square, size, 1}, solved + from * step, size);
    for (int32_t top = to; top < count; top += SIDE) {
      int32_t height = (int32_t)smaller(SIDE, count - top);
      gather(square, factor, rows + top, height, rows + from, size, &at);
      subtract(factor, below + top * step, height, width, (Operand){square, size, 1}, solved + from * step,
               size);
      subtract(factor, below + from * step, size, width, (Operand){square, 1, size}, solved + top * step,
               height);
    }
  }
}

static void invert_panel(const Inversion *inversion, const Panel *panel, int worker) {
  const SparseFactor *factor = inversion->factor;
  int32_t width = panel->width, count = panel->height - width;
  int64_t step = width;
  double *own = elements_of(factor, panel), *below = own + step * step;
  double *inverse = inversion->scratch + worker * inversion->scratch_size, *square = inverse + step * step;
  double *solved = square + (int64_t)SIDE * SIDE;
  invert_triangle(inverse, own, width);
  memset(solved, 0, sizeof *solved * (size_t)(count * step));
  subtract(factor, solved, count, width, (Operand){below, step, 1}, inverse, width);
  memset(own, 0, sizeof *own * (size_t)(panel->height * step));
  for (int64_t k = 0; k < step * step; k++) square[k] = -inverse[k];
  subtract(factor, own, width, width, (Operand){square, 1, step}, inverse, width);
  invert_below(factor, panel, solved, square);
  for (int32_t top = 0; top < count; top += SIDE)
    subtract(factor, own, width, width, (Operand){solved + top * step, 1, step}, below + top * step,
             (int32_t)smaller(SIDE, count - top));
  for (int32_t j = 0; j < width; j++)
    inversion->diagonal[factor->plan->columns[panel->rows[j]]] = own[j * step + j];
}

static void invert_upper_panel(void *argument, int64_t task, int worker) {
  const Inversion *inversion = argument;
  Piece piece = inversion->pieces[task];
  if (piece.from == 0) invert_panel(inversion, &inversion->factor->plan->panels[piece.panel], worker);
}

static void invert_run(void *argument, int64_t run, int worker) {
  const Inversion *inversion = argument;
  const Panels *plan = inversion->factor->plan;
  for (int32_t number = plan->run_starts[run + 1] - 1; number >= plan->run_starts[run] && !is_cancelled();
       number--)
    if (!plan->panels[number].level) invert_panel(inversion, &plan->panels[number], worker);
}

void invert_sparse_factor(const SparseFactor *factor, double *diagonal) {
  const Panels *plan = factor->plan;
  System *system = factor->system;
  int64_t size = (int64_t)SIDE * (SIDE + plan->most_height);
  Inversion inversion = {factor, NULL,
                         ON_HOST(system->machine, &system->model->scratch, double, (factor->threads * size)),
                         diagonal, size};
  for (int32_t i = plan->level_count - 1; i >= 0; i--) {
    inversion.pieces = plan->pieces + plan->level_starts[i];
    share_tasks(factor, plan->level_work[i], plan->level_starts[i + 1] - plan->level_starts[i],
                invert_upper_panel, &inversion);
  }
  share_tasks(factor, plan->work, plan->run_count, invert_run, &inversion);
}
