// Fits on the CPU. Threads take a few at a time. The solver is part of the library, so only the evaluation of
// the formula has to be compiled.
#include <string.h>

#include "base/cancel.h"
#include "base/threads.h"
#include "solve/each/each.h"

typedef int64_t (*Evaluation)(const void *arguments, int64_t fit, const double *point, int64_t direction,
                              double *table, int64_t stride, char *scratch, int is_exact);

typedef struct {
  ricci_each *each;
  Fits *fits;
  Evaluation evaluate; // NULL for the interpreter
  ColumnProducts multiply;
  char *memory;
  int64_t state_bytes, table_bytes, thread_bytes, share;
  _Atomic int64_t next;
  ricci_error error; // of the interpreter, which has one thread
} Run;

#define SPACING 1
#define STEP_FUNCTION static
#define UNKNOWNS_OF(fit) ((fit)->unknowns)
// A case stores the number that is there already. The compiler then knows it, and writes the short loops out.
#define WITH_UNKNOWNS(fit, count, statement)                                                                   \
  case count:                                                                                                  \
    (fit)->unknowns = count;                                                                                   \
    statement;                                                                                                 \
    break;
#define WITH_KNOWN_COUNT(fit, statement)                                                                       \
  switch ((fit)->fits->unknowns) {                                                                             \
    WITH_UNKNOWNS(fit, 1, statement)                                                                           \
    WITH_UNKNOWNS(fit, 2, statement)                                                                           \
    WITH_UNKNOWNS(fit, 3, statement)                                                                           \
    WITH_UNKNOWNS(fit, 4, statement)                                                                           \
    WITH_UNKNOWNS(fit, 5, statement)                                                                           \
    WITH_UNKNOWNS(fit, 6, statement)                                                                           \
    WITH_UNKNOWNS(fit, 7, statement)                                                                           \
    WITH_UNKNOWNS(fit, 8, statement)                                                                           \
  default: statement;                                                                                          \
  }
#define WRITTEN_OUT PRAGMA(GCC unroll 9)
#define FOR_ROWS_SUMMING(i, count, total) FOR_LANES_SUMMING (i, 0, count, total)

INLINE int64_t call_formula(const Fit *fit, const FitPoint *point, int direction) {
  const Fits *fits = fit->fits;
  Run *run = fits->formula;
  if (run->evaluate)
    return run->evaluate(fits->arguments, fit->number, point->unknowns, direction, point->table, fits->stride,
                         fit->scratch, fit->is_exact);
  int64_t rows = interpret_fit(run->each, fit->number, point->unknowns, direction, point->table, &run->error);
  run->fits->is_abandoned |= run->error.status != RICCI_OK;
  return rows;
}

INLINE void multiply_columns(const Fit *fit, const FitPoint *point) {
  const Fits *fits = fit->fits;
  ((const Run *)fits->formula)
      ->multiply(point->table, fits->stride, fit->rows, fits->unknowns + 1, point->products);
}

#include "solve/kernels/each_points.h"

#include "solve/kernels/each_algebra.h"

#include "solve/kernels/each_steps.h"

#include "solve/kernels/each_search.h"

#include "solve/kernels/each_results.h"

int64_t place_of_unknown(const ricci_each *each, int64_t fit, int unknown) {
  Fits on_host = each->fits;
  on_host.places = each->places;
  return flat_place(&on_host, fit, unknown);
}

static void take_fits(void *argument, int64_t task, int worker) {
  (void)task;
  Run *run = argument;
  char *state = run->memory + worker * run->thread_bytes, *tables = state + run->state_bytes;
  Fit fit;
  lay_out_fit(&fit, run->fits, (double *)state, (double *)tables, tables + run->table_bytes);
  for (int64_t first, count = run->each->count; (first = (run->next += run->share) - run->share) < count;)
    for (int64_t number = first; number < smaller(first + run->share, count); number++) make_fit(&fit, number);
}

void make_fits_on_cpu(ricci_each *each, Fits *fits) {
  // Shares are small enough to even out slow fits, and large enough that threads seldom write to one line.
  enum { LINE_BYTES = 128, SHARES_OF_THREAD = 32, LARGEST_SHARE = 256 };
  Machine *machine = &each->model->machine;
  Run run = {each, fits, .multiply = column_products_for(machine->vector_bytes)};
  if (!each->interpretation) run.evaluate = (Evaluation)each->code.module.launches.items[0].entry;
  run.state_bytes = round_up(FIT_STATE_SIZE((int64_t)fits->unknowns) * (int64_t)sizeof(double), LINE_BYTES);
  run.table_bytes = round_up((int64_t)tables_size(fits) * (int64_t)sizeof(double), LINE_BYTES);
  run.thread_bytes = run.state_bytes + run.table_bytes + round_up(each->code.scratch_bytes, LINE_BYTES);
  int64_t with_room = (int64_t)(machine_memory_bytes(machine) / 4 / (double)run.thread_bytes);
  int threads = (int)larger(1, smaller(smaller(run.evaluate ? machine->threads : 1, each->count), with_room));
  run.share = larger(1, smaller(each->count / threads / SHARES_OF_THREAD, LARGEST_SHARE));
  run.memory = ON_HOST(machine, &each->model->scratch, char, (double)run.thread_bytes *threads);
  fits->formula = &run;
  Watch watch;
  begin_watch(&watch);
  parallel_for(threads, threads, take_fits, &run);
  fits->is_abandoned |= end_watch(&watch, RICCI_OK, NULL) != RICCI_OK;
  // No task starts after a cancel, but each fit needs its results.
  take_fits(&run, 0, 0);
  fits->formula = NULL;
  if (run.error.status && run.error.status != RICCI_ERROR_CANCELLED)
    fail(machine->context, run.error.status, "%s", run.error.message);
}
