// L-BFGS. The last steps and their changes of the gradient correct a diagonal estimate of the inverse Hessian,
// so that unknowns in different units cost little. Unknowns that head for a bound take the diagonal alone, and
// the others the recursion among themselves. The search follows the direction as the bounds bend it.
#include "solve/minimize/descent.h"

#include "solve/kernels/minimize_lbfgs_routines.h"

// More pairs take fewer steps, and are worth it while the recursion costs little beside an evaluation.
enum { LEAST_PAIRS = 8, MOST_PAIRS = 40, PAIR_WORK = 40 };
// So few unknowns are taken to rounding, since a tolerance can be met far along a narrow valley.
enum { FEW_UNKNOWNS = 100 };
static const double TOLERANCE = 1e-6;
// Wolfe's conditions: the share of the promise that a step must gain, and of the slope that may be left.
static const double ENOUGH_GAIN = 1e-4, STEEP = 0.9, STEEP_AT_FIRST = 0.3;

typedef struct History {
  double *steps, *changes; // a ring, with room for the pair that is being made
  int room, count, next;
  double *diagonal, *is_free, *peaks, *responses;
  bool has_responses, has_restarted; // since the loss last fell
} History;

static Position position_of(const Descent *descent) {
  return (Position){descent->point.unknowns, descent->point.gradient, descent->lower, descent->upper,
                    descent->travelled};
}

static History *make_history(Descent *descent) {
  Machine *machine = descent->machine;
  Pool *pool = &descent->model->scratch;
  int64_t n = descent->count;
  double affordable = fmax(descent->work, 1e6) / PAIR_WORK / (double)n;
  History *history = ON_HOST(machine, pool, History, 1);
  *history = (History){.room = 1 + (int)fmax(LEAST_PAIRS, fmin(MOST_PAIRS, affordable))};
  history->steps = ON_DEVICE(machine, pool, double, (2 * history->room + 4) * n);
  history->changes = history->steps + history->room * n;
  history->diagonal = history->changes + history->room * n;
  history->is_free = history->diagonal + n;
  history->peaks = history->is_free + n;
  history->responses = history->peaks + n;
  clear_memory(machine, history->peaks, sizeof(double) * (size_t)n);
  RUN(machine, fill_diagonal, n, history->diagonal, descent->norm > 0 ? 1 / descent->norm : 1);
  return history;
}

// From 0 for the newest.
static int64_t pair_at(const Descent *descent, int age) {
  const History *history = descent->history;
  return (history->next - 1 - age + history->room) % history->room * descent->count;
}

static Sums recur(Descent *descent, double factor, const double *added, const double *scales,
                  const double *next, const double *partner) {
  RUN_SUMMING(descent->machine, recur_on_pair, descent->count, SLOT_OTHER, descent->direction,
              descent->history->is_free, added, scales, next, partner, factor);
  return fetch_sums(descent->machine, SLOT_OTHER);
}

// The direction comes in as the negative gradient of the free unknowns. A pair that has no curvature among
// those is passed over.
static Sums find_direction(Descent *descent) {
  const History *history = descent->history;
  double shares[MOST_PAIRS] = {0}, inverses[MOST_PAIRS] = {0}, factor = 0;
  const int count = history->count;
  const double *added = history->diagonal;
  for (int age = 0; age < count; age++) {
    int64_t at = pair_at(descent, age);
    Sums sums = recur(descent, factor, added, NULL, history->steps + at, history->changes + at);
    inverses[age] = sums.of[1] > 0 && isfinite(1 / sums.of[1]) ? 1 / sums.of[1] : 0;
    shares[age] = sums.of[0] * inverses[age];
    factor = -shares[age], added = history->changes + at;
  }
  if (!count) recur(descent, 0, added, history->diagonal, added, added);
  for (int age = count - 1; age >= 0; age--) {
    const double *change = history->changes + pair_at(descent, age);
    Sums sums = recur(descent, factor, added, age == count - 1 ? history->diagonal : NULL, change, change);
    factor = shares[age] - sums.of[0] * inverses[age], added = history->steps + pair_at(descent, age);
  }
  RUN_SUMMING(descent->machine, finish_direction, descent->count, SLOT_OTHER, descent->direction,
              history->is_free, added, history->diagonal, position_of(descent), factor, descent->epsilon);
  return fetch_sums(descent->machine, SLOT_OTHER);
}

static void add_pair(Descent *descent, double *step, double *change) {
  History *history = descent->history;
  RUN_SUMMING(descent->machine, form_pair, descent->count, SLOT_OTHER, step, change, descent->point.unknowns,
              descent->point.gradient, history->diagonal);
  Sums sums = fetch_sums(descent->machine, SLOT_OTHER);
  if (!(sums.of[0] > descent->epsilon * sqrt(sums.of[1]) * sqrt(sums.of[2]))) return;
  RUN(descent->machine, update_diagonal, descent->count, history->diagonal, step, change, sums.of[0],
      sums.of[1], sums.of[2]);
  history->next = (history->next + 1) % history->room;
  history->count += history->count < history->room - 1;
}

// Where the parabola through the promise and the gain is least, but well short of the failure.
static double shorter_share(Trial trial, int failures) {
  double share =
      isfinite(trial.gain) && trial.promise > 0 ? trial.promise / (2 * (trial.promise - trial.gain)) : 0;
  return fmin(failures ? 0.25 : 0.5, fmax(share, ldexp(0.1, -failures)));
}

// False if no length gains.
static bool search_line(Descent *descent, double slope) {
  enum { MOST_FAILURES = 40 };
  double length = 1;
  Trial trial = try_along(descent, length);
  // The first direction knows nothing of the scale, and may be too short to move any unknown.
  while (!trial.moves && !descent->history->count && length < 1e100) trial = try_along(descent, length *= 16);
  int failures = 0;
  while (!(trial.promise > 0 && trial.gain >= ENOUGH_GAIN * trial.promise)) {
    if (!trial.moves || failures == MOST_FAILURES) return false;
    length = learns_noise(descent, trial) ? 1 : length * shorter_share(trial, failures);
    failures++;
    trial = try_along(descent, length);
  }
  move_to_trial(descent, trial);
  extend_step(descent, trial, length, (descent->history->count ? STEEP : STEEP_AT_FIRST) * slope);
  return true;
}

static void measure_responses(Descent *descent) {
  enum { DRAWS = 2 };
  History *history = descent->history;
  Machine *machine = descent->machine;
  double length = 16 * sqrt(descent->epsilon);
  clear_memory(machine, history->responses, sizeof(double) * (size_t)descent->count);
  for (uint64_t draw = 0; draw < DRAWS; draw++) {
    RUN(machine, aim_at_random, descent->count, descent->direction, position_of(descent), draw << 40);
    if (isfinite(try_along(descent, length).gain) || isfinite(try_along(descent, -length).gain))
      RUN(machine, note_response, descent->count, history->responses, descent->point.gradient,
          descent->trial.gradient, length);
  }
  history->has_responses = true;
}

// By about what share of their sizes the unknowns would have to change for each slope to change by its own
// size.
static double backward_error(Descent *descent) {
  if (!descent->history->has_responses) measure_responses(descent);
  RUN_SUMMING(descent->machine, compare_with_response, descent->count, SLOT_OTHER, descent->history->responses,
              position_of(descent));
  return sqrt(fetch_sums(descent->machine, SLOT_OTHER).of[0] / (double)descent->count);
}

// A start may be a peak or a saddle, as all zeros often are. Later points have come downhill.
static void end_at_zero_gradient(Descent *descent) {
  enum { DRAWS = 4 };
  for (uint64_t draw = 0; draw < DRAWS && descent->total_gain == 0; draw++) {
    RUN(descent->machine, aim_at_random, descent->count, descent->direction, position_of(descent), draw << 40);
    if (finds_better_along(descent)) return;
  }
  conclude(descent, RICCI_END_SMALL_GRADIENT);
}

static bool is_within_tolerance(const Descent *descent, Sums slopes, Sums step) {
  double squared = TOLERANCE * TOLERANCE;
  return descent->count > FEW_UNKNOWNS && descent->options.gradient_tolerance == 0 &&
         descent->norm <= TOLERANCE * descent->first_norm && slopes.of[0] <= squared * (double)descent->count &&
         step.of[1] <= squared * step.of[2];
}

// The diagonal may have taken the scale of a stiff unknown for all, and so hide the others. So before more than
// the least rounding is believed, the search starts once more from the measured responses.
static void end_if_rounding(Descent *descent, bool has_no_descent) {
  History *history = descent->history;
  double share = backward_error(descent);
  bool is_believed = is_rounding(descent, share, has_no_descent);
  if (!is_believed && !has_no_descent) return;
  if (share > 16 * descent->epsilon && !history->has_restarted) {
    RUN(descent->machine, diagonal_from_response, descent->count, history->diagonal, history->responses,
        position_of(descent));
    history->has_restarted = true;
    history->count = 0;
    descent->stalls /= 2;
  } else if (is_believed) {
    conclude(descent, RICCI_END_ROUNDING);
  } else {
    end_without_descent(descent);
  }
}

void take_lbfgs_step(Descent *descent) {
  Machine *machine = descent->machine;
  int64_t n = descent->count;
  if (descent->norm <= descent->options.gradient_tolerance * descent->first_norm) {
    if (descent->norm == 0)
      end_at_zero_gradient(descent);
    else
      end_descent(descent, RICCI_END_SMALL_GRADIENT);
    return;
  }
  if (!descent->history) descent->history = make_history(descent);
  History *history = descent->history;
  RUN_SUMMING(machine, choose_free, n, SLOT_OTHER, history->is_free, descent->direction, history->peaks,
              history->diagonal, position_of(descent));
  Sums slopes = fetch_sums(machine, SLOT_OTHER), step = find_direction(descent);
  if (history->count && is_within_tolerance(descent, slopes, step)) {
    conclude(descent, RICCI_END_SMALL_GRADIENT);
    return;
  }
  double *last = history->steps + history->next * n, *last_gradient = history->changes + history->next * n;
  copy_vector(machine, last, descent->point.unknowns, n);
  copy_vector(machine, last_gradient, descent->point.gradient, n);
  bool is_short = history->count && step.of[3] == 0;
  if (!is_short && step.of[0] < 0 && search_line(descent, step.of[0])) {
    add_pair(descent, last, last_gradient);
    if (descent->step_gain > 2 * descent->noise) history->has_responses = history->has_restarted = false;
    note_step(descent, descent->norm);
    if (descent->stalls && !descent->has_ended) end_if_rounding(descent, has_stalled_for_good(descent));
  } else if (history->count && !is_short) {
    history->count = 0;
  } else {
    end_if_rounding(descent, true);
  }
}
