// A program is first scheduled whole, where what has no room is computed at each place that reads it. If that
// makes much work or does not fit, it is also scheduled in portions, and the quicker schedule is taken.
// If more room would be much quicker still, a limit that the caller did not state is raised.
#include <math.h>

#include "ir/layout.h"
#include "ir/snapshot.h"
#include "schedule/analysis/estimate.h"
#include "schedule/scheduler.h"
#include "transform/laws/laws.h"
#include "transform/portions/portions.h"

// The estimates are rough, and a cut along an early axis leaves longer runs of memory.
static const double LEAST_GAIN = 1.4, LEAST_GAIN_OF_LATER_AXIS = 1.3;
enum { RISE_OF_LIMIT = 4, LEAST_GAIN_OF_A_RISE = 2 };
// Of the limit, for the named tensors of a portion. The scheduler adds tensors of its own.
static const double SHARES[] = {0.8, 0.5, 0.3};

// An attempt leaves nothing behind but its estimate, since a long program takes much memory to schedule.
typedef struct {
  int64_t limit;
  int axis;
  double share; // 0 for the whole program
  double time;  // infinite unless it fits
  bool recomputes, is_short_of_room;
} Attempt;

// NULL if it cannot be cut so, or runs away.
static Schedule *schedule_as(Schedule blank, Attempt how) {
  Statements statements = blank.program->statements;
  blank.workspace_limit = how.limit;
  if (how.share) {
    blank.segments = cut_into_portions(blank.program, blank.real,
                                       (Portioning){how.axis, (double)how.limit, how.share}, &statements);
    if (!blank.segments.count) return NULL;
  }
  return schedule_statements(blank, statements, false);
}

static Attempt judged(Attempt attempt, const Schedule *schedule) {
  bool fits = schedule && fits_its_limit(schedule);
  attempt.time = fits ? estimated_time(schedule) : INFINITY;
  bool is_stuck = !fits || schedule->lacks_room_to_sort;
  attempt.recomputes = is_stuck || schedule->recomputed.count;
  // Sweeps and nested products are quicker than to store their pairs, whatever their estimates are.
  attempt.is_short_of_room =
      is_stuck || (attempt.recomputes && 2 * work_of_plain_kernels(schedule) > attempt.time);
  return attempt;
}

typedef struct {
  Schedule blank;
  Attempt attempt;
} Job;

static void run_attempt(Context *context, void *argument) {
  (void)context;
  Job *job = argument;
  job->attempt = judged(job->attempt, schedule_as(job->blank, job->attempt));
}

// One that passes a limit of the compiler is only lost.
static Attempt tried(Schedule blank, Attempt how) {
  Snapshot start = take_snapshot(blank.program);
  Job job = {blank, judged(how, NULL)};
  context_try(blank.program->graph->context, run_attempt, &job, NULL);
  forget_since(&start);
  return job.attempt;
}

static Attempt in_portions(Schedule blank, int64_t limit, int axis) {
  Attempt best = {.time = INFINITY};
  for (int n = 0; n < COUNT_OF(SHARES); n++) {
    Attempt attempt = tried(blank, (Attempt){.limit = limit, .axis = axis, .share = SHARES[n]});
    if (attempt.time < best.time) best = attempt;
    if (!attempt.recomputes) break;
  }
  return best;
}

static Attempt whole_or_in_portions(Schedule blank, Attempt whole) {
  if (!whole.is_short_of_room || blank.program->scan_count || blank.program->rows.count) return whole;
  Attempt best = whole;
  for (int axis = 0; axis < RICCI_MAX_RANK && best.recomputes; axis++) {
    Attempt attempt = in_portions(blank, whole.limit, axis);
    if (attempt.time * (best.share ? LEAST_GAIN_OF_LATER_AXIS : LEAST_GAIN) < best.time) best = attempt;
  }
  return best;
}

static Attempt best_within(Schedule blank, int64_t limit) {
  return whole_or_in_portions(blank, tried(blank, (Attempt){.limit = limit}));
}

// Each rise of the limit has to pay. The attempt with all the spare room tells how much is to be gained.
static Attempt within_least_room(Schedule blank, Attempt best, int64_t spare) {
  int64_t limit = blank.workspace_limit;
  if (limit >= spare) return best;
  Attempt roomy = best_within(blank, spare);
  for (double time_to_beat = best.time / LEAST_GAIN_OF_A_RISE; limit < spare && roomy.time < time_to_beat;) {
    limit *= RISE_OF_LIMIT;
    Attempt attempt = limit < spare ? best_within(blank, limit) : roomy;
    if (attempt.time < time_to_beat) best = attempt;
    time_to_beat = fmin(time_to_beat, attempt.time) / LEAST_GAIN_OF_A_RISE;
  }
  return best;
}

static Schedule *quickest_schedule(Schedule blank, int64_t spare) {
  Snapshot start = take_snapshot(blank.program);
  Attempt best = {.limit = blank.workspace_limit};
  Schedule *whole = schedule_as(blank, best);
  best = judged(best, whole);
  if (!best.is_short_of_room) return whole;
  forget_since(&start);
  best = within_least_room(blank, whole_or_in_portions(blank, best), spare);
  return isfinite(best.time) ? schedule_as(blank, best)
                             : schedule_statements(blank, blank.program->statements, true);
}

static double bytes_of_intermediates(const Program *program) {
  double bytes = 0;
  FOR_EACH (statement, program->statements) {
    if (statement->tensor->output < 0 && !statement->accumulates) bytes += tensor_bytes(statement->tensor);
  }
  return bytes;
}

Schedule *schedule_program(Schedule blank, double spare) {
  Program *program = blank.program;
  Context *context = program->graph->context;
  // Portions can make room for what this law names.
  Algebra algebra = {program, program->graph, blank.real, .is_for_gpu = blank.target.is_gpu};
  program->statements = sum_diagonals_last(&algebra, program->statements);
  Schedule *schedule = quickest_schedule(blank, (int64_t)spare);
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
