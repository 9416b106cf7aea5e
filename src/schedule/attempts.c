// A program is first scheduled whole, where what has no room is computed at each place that reads it. If that
// makes much work or does not fit, it is also scheduled in portions, and the quicker schedule is taken.
// If more room would be much quicker still, a limit that the caller did not state is raised.
#include <math.h>

#include "ir/layout.h"
#include "ir/snapshot.h"
#include "schedule/analysis/estimate.h"
#include "schedule/scheduler.h"
#include "transform/portions/portions.h"

// The estimates are rough, and a cut along an early axis leaves longer runs of memory.
static const double LEAST_GAIN = 1.8, LEAST_GAIN_OF_LATER_AXIS = 1.3;
enum { RISE_OF_LIMIT = 4, LEAST_GAIN_OF_A_RISE = 2 };
// Of the limit, for the named tensors of a portion. The scheduler adds tensors of its own.
static const double SHARES[] = {0.8, 0.5, 0.3};

// Scheduling changes the program's tensors, so an attempt that is kept has a copy of them.
typedef struct {
  Schedule *schedule; // NULL unless it fits
  double time;
  Snapshot end;
} Attempt;

// Leaves the program's tensors as they were at the start. An attempt that is too slow is forgotten.
static Attempt end_attempt(const Snapshot *start, Schedule *schedule, double time_to_beat) {
  double time = fits_its_limit(schedule) ? estimated_time(schedule) : INFINITY;
  if (time >= time_to_beat) {
    forget_since(start);
    return (Attempt){.time = INFINITY};
  }
  Attempt attempt = {schedule, time, take_snapshot(start->program)};
  restore_tensors(start);
  return attempt;
}

static Schedule *taken(Attempt attempt) {
  if (attempt.schedule) restore_tensors(&attempt.end);
  return attempt.schedule;
}

// Sweeps and nested products are quicker than to store their pairs, whatever their estimates are.
static bool is_short_of_room(const Schedule *schedule) {
  return !fits_its_limit(schedule) || (schedule->segments.count && !schedule->program->scan_count) ||
         (schedule->recomputed.count && 2 * work_of_plain_kernels(schedule) > estimated_time(schedule));
}

typedef struct {
  Schedule blank;
  Statements statements;
  Schedule *result;
} Job;

static void run_attempt(Context *context, void *argument) {
  (void)context;
  Job *job = argument;
  job->result = schedule_statements(job->blank, job->statements, false);
}

// An attempt that passes a limit of the compiler is only lost, unless it is the first.
static Schedule *try_schedule(Schedule blank, Statements statements, bool is_first) {
  if (is_first) return schedule_statements(blank, statements, false);
  Job job = {blank, statements, NULL};
  context_try(blank.program->graph->context, run_attempt, &job, NULL);
  return job.result;
}

static Attempt in_portions(Schedule blank, int axis, double time_to_beat) {
  Attempt best = {.time = time_to_beat};
  bool is_settled = false;
  for (int n = 0; n < COUNT_OF(SHARES) && !is_settled; n++) {
    Snapshot start = take_snapshot(blank.program);
    Statements statements = blank.program->statements;
    Portioning how = {axis, (double)blank.workspace_limit, SHARES[n]};
    blank.segments = cut_into_portions(blank.program, blank.real, how, &statements);
    Schedule *schedule = blank.segments.count ? try_schedule(blank, statements, false) : NULL;
    is_settled = fits_its_limit(schedule) && !schedule->recomputed.count;
    Attempt attempt = end_attempt(&start, schedule, best.time);
    if (attempt.schedule) best = attempt;
  }
  return best;
}

// NULL if no attempt fits.
static Schedule *whole_or_in_portions(Schedule blank, bool is_first) {
  Program *program = blank.program;
  Snapshot start = take_snapshot(program);
  Schedule *whole = try_schedule(blank, program->statements, is_first);
  if (!is_short_of_room(whole)) return whole;
  Attempt best = end_attempt(&start, whole, INFINITY);
  double gain = LEAST_GAIN;
  for (int axis = 0; axis < RICCI_MAX_RANK && !program->scan_count && !program->rows.count; axis++) {
    Attempt attempt = in_portions(blank, axis, best.time / gain);
    if (!attempt.schedule) continue;
    best = attempt;
    if (!best.schedule->recomputed.count) break;
    gain = LEAST_GAIN_OF_LATER_AXIS;
  }
  return taken(best);
}

static Attempt attempt_within(Schedule blank, int64_t limit, double time_to_beat) {
  Snapshot start = take_snapshot(blank.program);
  blank.workspace_limit = limit;
  return end_attempt(&start, whole_or_in_portions(blank, false), time_to_beat);
}

// Each rise of the limit has to pay. The attempt with all the spare room tells how much is to be gained.
static Schedule *within_least_room(Schedule blank, int64_t spare) {
  int64_t limit = blank.workspace_limit;
  Snapshot start = take_snapshot(blank.program);
  Schedule *first = whole_or_in_portions(blank, true);
  if (limit >= spare || !is_short_of_room(first)) return first;
  Attempt best = end_attempt(&start, first, INFINITY);
  double time_to_beat = best.time / LEAST_GAIN_OF_A_RISE;
  Attempt roomy = attempt_within(blank, spare, time_to_beat);
  while (limit < spare && roomy.time < time_to_beat) {
    limit *= RISE_OF_LIMIT;
    Attempt attempt = limit < spare ? attempt_within(blank, limit, time_to_beat) : roomy;
    if (attempt.schedule) best = attempt;
    time_to_beat = fmin(time_to_beat, attempt.time) / LEAST_GAIN_OF_A_RISE;
  }
  return taken(best);
}

static double bytes_of_intermediates(const Program *program) {
  double bytes = 0;
  FOR_EACH (statement, program->statements) {
    if (statement->tensor->output < 0) bytes += tensor_bytes(statement->tensor);
  }
  return bytes;
}

Schedule *schedule_program(Schedule blank, double spare) {
  Program *program = blank.program;
  Context *context = program->graph->context;
  Schedule *schedule = within_least_room(blank, (int64_t)spare);
  if (!schedule) schedule = schedule_statements(blank, program->statements, true);
  const char *limit = format_bytes(context, (double)blank.workspace_limit);
  if (!schedule)
    fail(context, RICCI_ERROR_MEMORY,
         "the intermediates take %s, but workspace_limit is %s, and to compute them wherever they are read "
         "would take too long; raise workspace_limit",
         format_bytes(context, bytes_of_intermediates(program)), limit);
  if (!fits_its_limit(schedule))
    fail(context, RICCI_ERROR_MEMORY, "the call needs a workspace of %s, but workspace_limit is %s",
         format_bytes(context, (double)schedule->workspace_bytes), limit);
  return schedule;
}
