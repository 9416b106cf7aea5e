// A program is first scheduled whole, where what has no room is computed at each place that reads it. If that
// makes much work or does not fit, it is also scheduled in portions, and the quicker schedule is taken.
#include <math.h>

#include "ir/layout.h"
#include "schedule/analysis/estimate.h"
#include "schedule/scheduler.h"
#include "transform/portions/portions.h"

// The estimates are rough, and a cut along an early axis leaves longer runs of memory.
static const double LEAST_GAIN = 1.8, LEAST_GAIN_OF_LATER_AXIS = 1.3;
// Days on a CPU. More repeated work than that is refused.
static const double MOST_RUNAWAY_WORK = 1e16;
// Of the limit, for the named tensors of a portion. The scheduler adds tensors of its own.
static const double SHARES[] = {0.8, 0.5, 0.3};

// Scheduling changes the program's tensors, so each attempt has a copy of them.
typedef struct {
  Schedule *schedule;
  Tensor *tensors;
} Attempt;

static Attempt keep_attempt(Context *context, Schedule *schedule, Tensors tensors) {
  Attempt attempt = {schedule, NEW(context, Tensor, tensors.count)};
  for (int i = 0; i < tensors.count; i++) attempt.tensors[i] = *tensors.items[i];
  return attempt;
}

static Schedule *return_to(Attempt attempt, Tensors tensors) {
  for (int i = 0; i < tensors.count; i++) *tensors.items[i] = attempt.tensors[i];
  return attempt.schedule;
}

// Sweeps and nested products are quicker than to store their pairs, whatever their estimates are.
static bool repeats_in_plain_kernels(const Schedule *whole) {
  return whole->recomputed.count && 2 * work_of_plain_kernels(whole) > estimated_time(whole);
}

static Schedule *quickest_schedule(Schedule blank, int64_t limit) {
  Program *program = blank.program;
  Context *context = program->graph->context;
  if (program->scan_count || program->rows.count)
    return schedule_statements(blank, program->statements, limit, MOST_RUNAWAY_WORK);
  Tensors tensors = program->tensors;
  Attempt untouched = keep_attempt(context, NULL, tensors);
  Schedule *last = schedule_statements(blank, program->statements, limit, 0);
  bool fits = fits_its_limit(last, limit);
  if (fits && !repeats_in_plain_kernels(last)) return last;
  Attempt best = keep_attempt(context, last, tensors);
  double time_to_beat = fits ? estimated_time(last) / LEAST_GAIN : INFINITY;
  for (int axis = 0; axis < RICCI_MAX_RANK; axis++) {
    double least = time_to_beat;
    for (int n = 0; n < COUNT_OF(SHARES); n++) {
      Statements statements = program->statements;
      return_to(untouched, tensors);
      Schedule in_portions = blank;
      in_portions.segments =
          cut_into_portions(program, blank.real, (Portioning){axis, (double)limit, SHARES[n]}, &statements);
      if (!in_portions.segments.count) continue;
      last = schedule_statements(in_portions, statements, limit, 0);
      fits = fits_its_limit(last, limit);
      if (fits && estimated_time(last) < least) {
        least = estimated_time(last);
        time_to_beat = least / LEAST_GAIN_OF_LATER_AXIS;
        best = keep_attempt(context, last, tensors);
      }
      if (fits && !last->recomputed.count) break;
    }
  }
  if (best.schedule) return return_to(best, tensors);
  return_to(untouched, tensors);
  return schedule_statements(blank, program->statements, limit, MOST_RUNAWAY_WORK);
}

static double bytes_of_intermediates(const Program *program) {
  double bytes = 0;
  FOR_EACH (statement, program->statements) {
    if (statement->tensor->output < 0) bytes += tensor_bytes(statement->tensor);
  }
  return bytes;
}

Schedule *schedule_program(Program *lowered, Segments segments, bool can_fault, Dtype real, Dtype operands,
                           Target target, int64_t workspace_limit) {
  Context *context = lowered->graph->context;
  Schedule blank = {.program = lowered,
                    .target = target,
                    .real = real,
                    .segments = segments,
                    .operands = operands,
                    .can_fault = can_fault};
  Schedule *schedule = quickest_schedule(blank, workspace_limit);
  if (!schedule)
    fail(context, RICCI_ERROR_MEMORY,
         "the intermediates take %s, but workspace_limit is %s, and to compute them wherever they are read "
         "would take too long; raise workspace_limit",
         format_bytes(context, bytes_of_intermediates(lowered)),
         format_bytes(context, (double)workspace_limit));
  if (!fits_its_limit(schedule, workspace_limit))
    fail(context, RICCI_ERROR_MEMORY, "the call needs a workspace of %s, but workspace_limit is %s",
         format_bytes(context, (double)schedule->workspace_bytes),
         format_bytes(context, (double)workspace_limit));
  return schedule;
}
