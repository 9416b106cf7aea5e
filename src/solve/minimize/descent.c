#include "solve/minimize/descent.h"

#include <float.h>

#include "runtime/options.h"
#include "solve/search.h"

#include "solve/kernels/minimize_trial_routines.h"

static Box box_of(const Descent *descent) { return (Box){descent->lower, descent->upper}; }

static Descent *make_descent(ricci_model *model) {
  Machine *machine = &model->machine;
  Descent *descent = NEW(&model->context, Descent, 1);
  *descent = (Descent){.model = model,
                       .machine = machine,
                       .count = model->unknowns,
                       .epsilon = model->is_single ? FLT_EPSILON : DBL_EPSILON};
  open_loss(&descent->loss, model);
  double **vectors[] = {&descent->point.unknowns, &descent->point.gradient, &descent->trial.unknowns,
                        &descent->trial.gradient, &descent->lower,          &descent->upper,
                        &descent->direction,      &descent->start,          &descent->travelled,
                        &descent->anchor};
  int64_t apart = round_up(descent->count + 1, 8);
  double *memory = ON_DEVICE(machine, &machine->memory, double, COUNT_OF(vectors) * apart);
  for (int i = 0; i < COUNT_OF(vectors); i++) *vectors[i] = memory + i * apart;
  return descent;
}

static void check_options(Context *context, ricci_minimize_options *options, int64_t unknowns) {
  if (!ricci_minimizer_name(options->method)) fail(context, RICCI_ERROR_ARGUMENT, "there is no such method");
  if (options->max_iterations < 0) fail(context, RICCI_ERROR_ARGUMENT, "max_iterations is negative");
  if (!(options->gradient_tolerance >= 0 && options->gradient_tolerance < 1))
    fail(context, RICCI_ERROR_ARGUMENT,
         "gradient_tolerance is a share of the first gradient, so it must lie between 0 and 1, not be %g",
         options->gradient_tolerance);
  if (options->method == RICCI_MINIMIZER_NEWTON && unknowns > MOST_DENSE_UNKNOWNS)
    fail(context, RICCI_ERROR_ARGUMENT,
         "the method newton takes at most %d unknowns, and there are %lld: use lbfgs", MOST_DENSE_UNKNOWNS,
         (long long)unknowns);
  if (!options->max_iterations) options->max_iterations = 10000;
}

// By the rules of a fit.
static void take_box(Descent *descent) {
  Search search = {.model = descent->model,
                   .machine = descent->machine,
                   .options = {.lower = descent->options.lower, .upper = descent->options.upper},
                   .columns = descent->count,
                   .point.unknowns = descent->point.unknowns,
                   .lower = descent->lower,
                   .upper = descent->upper,
                   .has_bounds = true};
  take_bounds(&search);
  pool_release(&descent->model->scratch);
}

// Each rank takes every decision by itself, so they must start out alike.
static void compare_ranks(Descent *descent) {
  Machine *machine = descent->machine;
  const ricci_minimize_options *options = &descent->options;
  size_t bytes = sizeof(double) * (size_t)descent->count;
  require_same_on_ranks(machine, hash_on_device(machine, 0, descent->point.unknowns, bytes),
                        "their parameters");
  const double settings[] = {options->method, options->max_iterations, options->gradient_tolerance,
                             machine->is_gpu, descent->epsilon};
  uint64_t hash = hash_on_device(machine, hash_bytes(0, settings, sizeof settings), descent->lower, bytes);
  require_same_on_ranks(machine, hash_on_device(machine, hash, descent->upper, bytes),
                        "the options, the bounds, the type or the kind of device of their descent");
}

double *download(Descent *descent, double *to, const double *from) {
  Machine *machine = descent->machine;
  if (!to) to = ON_HOST(machine, &descent->model->scratch, double, descent->count);
  copy_memory(machine, HOST, to, machine->device, from, sizeof *to * (size_t)descent->count);
  return to;
}

static double scale_gradient(Descent *descent, double *gradient, double unit) {
  RUN_SUMMING(descent->machine, scale_slopes, descent->count, SLOT_OTHER, gradient, box_of(descent), unit);
  return fetch_sums(descent->machine, SLOT_OTHER).of[0];
}

static void arrive(Descent *descent) {
  const Sample *point = &descent->point;
  RUN_SUMMING(descent->machine, note_arrival, descent->count, SLOT_POINT, descent->travelled, point->unknowns,
              point->gradient, descent->start, box_of(descent));
  descent->norm = sqrt(fetch_sums(descent->machine, SLOT_POINT).of[0]);
  descent->noise = fmax(descent->noise, 2 * descent->epsilon * fabs(point->value));
  descent->last_mismatch = INFINITY;
  descent->summary.value = point->value / descent->unit;
  descent->summary.gradient_norm = descent->norm / descent->unit;
}

static void evaluate_start(Descent *descent) {
  Context *context = &descent->model->context;
  Sample *point = &descent->point;
  double value = evaluate_loss(&descent->loss, point->unknowns, point->gradient, true);
  if (!isfinite(value))
    fail(context, RICCI_ERROR_ARGUMENT, "the loss is %s at the start: check the data and the starting values",
         isnan(value) ? "nan"
         : value > 0  ? "inf"
                      : "-inf");
  double size = scale_gradient(descent, point->gradient, 1);
  if (!isfinite(size)) {
    const double *gradient = download(descent, NULL, point->gradient);
    int64_t at = 0;
    while (at + 1 < descent->count && isfinite(gradient[at])) at++;
    fail(context, RICCI_ERROR_ARGUMENT, "the derivative by %s is not finite at the start",
         unknown_name(descent->model, at));
  }
  size = fmax(size, 1e-100 * fabs(value));
  descent->unit = size >= DBL_MIN ? ldexp(1, -ilogb(size)) : 1;
  scale_gradient(descent, point->gradient, descent->unit);
  point->value = value * descent->unit;
  descent->summary =
      (ricci_minimize_summary){.size = sizeof descent->summary, .first_value = value, .evaluations = 1};
}

Descent *begin_descent(ricci_model *model, const ricci_params *params, const DLTensor *inputs,
                       const ricci_minimize_options *options) {
  Machine *machine = &model->machine;
  ricci_minimize_options taken;
  take_options(&model->context, &taken, sizeof taken, options);
  check_options(&model->context, &taken, model->unknowns);
  join_ranks(machine, taken.ranks);
  // Planning may read lengths from the inputs.
  if (!model->descent) begin_call(model, params, inputs, taken.stream, NULL);
  if (!model->descent) model->descent = make_descent(model);
  Descent *descent = model->descent;
  descent->options = taken;
  begin_call(model, params, inputs, taken.stream, descent->point.unknowns);
  take_box(descent);
  if (has_ranks(machine)) compare_ranks(descent);
  // The gradient costs about twice what the value does.
  descent->work = 3 * total_of_ranks(machine, evaluation_work(model)) / fmax(1, machine->ranks.count);
  copy_vector(machine, descent->start, descent->point.unknowns, descent->count);
  copy_vector(machine, descent->anchor, descent->point.unknowns, descent->count);
  clear_memory(machine, descent->travelled, sizeof(double) * (size_t)descent->count);
  descent->has_ended = descent->has_seen_abyss = false;
  descent->noise = descent->total_gain = descent->late_gain = descent->step_gain = 0;
  descent->least_slope = INFINITY;
  descent->stalls = 0;
  descent->newton = NULL;
  descent->history = NULL;
  evaluate_start(descent);
  arrive(descent);
  descent->first_norm = descent->norm;
  return descent;
}

ricci_status try_descent(ricci_model *model, void (*job)(Context *, void *), void *argument,
                         const ricci_minimize_options *options, ricci_error *error) {
  bool is_whole = options && options->size > offsetof(ricci_minimize_options, ranks);
  const ricci_ranks *ranks = is_whole ? options->ranks : NULL;
  if (!model && ranks) return ricci_ranks_check(ranks, "the model is NULL", error);
  if (!model) return report(error, RICCI_ERROR_ARGUMENT, "the model is NULL");
  // Ranks agree to stop between steps, so none may leave in the middle of one.
  ricci_cancel_check outer = ricci_set_cancel_check((ricci_cancel_check){0});
  if (!ranks)
    ricci_set_cancel_check(!outer.is_cancelled && is_whole
                               ? (ricci_cancel_check){options->is_interrupted, options->state}
                               : outer);
  ricci_status status = try_with_ranks(&model->context, job, argument, ranks, true, error);
  ricci_set_cancel_check(outer);
  pool_release(&model->scratch);
  model->machine.ranks = (ricci_ranks){0};
  return status;
}

void end_descent(Descent *descent, ricci_end end) {
  if (descent->has_ended) return;
  descent->has_ended = true;
  descent->summary.end = end;
  descent->summary.converged = end <= RICCI_END_ROUNDING;
}

// Beyond this an unknown is about to overflow.
static double farthest(const Descent *descent) { return descent->model->is_single ? 1e30 : 1e150; }

Trial try_along(Descent *descent, double length) {
  Machine *machine = descent->machine;
  Sample *point = &descent->point, *sample = &descent->trial;
  RUN_SUMMING(machine, place_in_box, descent->count, SLOT_STEP, sample->unknowns, point->unknowns,
              descent->direction, box_of(descent), length, farthest(descent), descent->model->is_single);
  Sums placed = fetch_sums(machine, SLOT_STEP);
  Trial trial = {.moves = placed.of[0] > 0, .gain = -INFINITY, .is_far = placed.of[1] > 0};
  if (!trial.moves) return trial;
  descent->summary.evaluations++;
  sample->value = evaluate_loss(&descent->loss, sample->unknowns, sample->gradient, false) * descent->unit;
  if (!isfinite(sample->value) || !isfinite(scale_gradient(descent, sample->gradient, descent->unit))) {
    descent->has_seen_abyss |= sample->value == -INFINITY;
    return trial;
  }
  RUN_SUMMING(machine, compare_slopes, descent->count, SLOT_STEP, point->unknowns, point->gradient,
              sample->unknowns, sample->gradient, descent->direction, box_of(descent));
  Sums slopes = fetch_sums(machine, SLOT_STEP);
  double fall = point->value - sample->value, by_slopes = -(slopes.of[0] + slopes.of[1]) / 2;
  // What falls at both ends of a short step and yet stays the same has been rounded.
  double least_fall = -fmax(slopes.of[0], slopes.of[1]);
  if (fall == 0 && least_fall <= sqrt(descent->epsilon) * descent->total_gain)
    descent->noise = fmax(descent->noise, least_fall);
  trial.gain = fmin(fmax(by_slopes, fall - descent->noise), fall + descent->noise);
  trial.mismatch = fabs(fall - by_slopes);
  trial.promise = -slopes.of[0];
  trial.end_slope = slopes.of[2];
  return trial;
}

// The mismatch shrinks with the cube of the length, and at a kink with the length. That of rounding stays.
bool learns_noise(Descent *descent, Trial trial) {
  double last = descent->last_mismatch, mismatch = isfinite(trial.gain) ? trial.mismatch : INFINITY;
  descent->last_mismatch = mismatch;
  bool is_noise = mismatch > 0.7 * last && mismatch > descent->noise &&
                  mismatch <= sqrt(descent->epsilon) * fmax(fabs(descent->point.value), descent->total_gain);
  if (is_noise) descent->noise = 4 * mismatch;
  return is_noise;
}

void move_to_trial(Descent *descent, Trial trial) {
  Sample left = descent->point;
  descent->point = descent->trial;
  descent->trial = left;
  descent->moves++;
  descent->total_gain += trial.gain;
  descent->step_gain += left.value - descent->point.value;
  descent->late_gain += trial.gain;
  if (trial.gain > sqrt(descent->epsilon) * descent->total_gain) {
    copy_vector(descent->machine, descent->anchor, descent->point.unknowns, descent->count);
    descent->late_gain = 0;
  }
  if (trial.gain > 64 * descent->noise) descent->noise = 0, descent->has_seen_abyss = false;
  arrive(descent);
  if (trial.is_far) end_descent(descent, RICCI_END_UNBOUNDED);
}

double extend_step(Descent *descent, Trial last, double length, double least_slope) {
  // The strides soon grow faster, so that a loss without a minimum shows in some dozens of them.
  enum { PLAIN_STRIDES = 3 };
  double growth = 1;
  for (int stride = 1; last.end_slope < least_slope && !descent->has_ended; stride++) {
    Trial trial = try_along(descent, growth * length);
    if (!(trial.gain > 0)) break;
    move_to_trial(descent, last = trial);
    length += growth * length;
    if (stride >= PLAIN_STRIDES) growth *= 2;
  }
  return length;
}

void note_step(Descent *descent, double slope) {
  bool has_fallen = descent->step_gain > 2 * descent->noise;
  descent->stalls = has_fallen || slope < 0.9 * descent->least_slope ? 0 : descent->stalls + 1;
  if (!descent->stalls) descent->least_slope = slope;
  descent->step_gain = 0;
}

// How much rounding there is in a gradient cannot be told from outside. The longer nothing falls, the more is
// believed.
bool is_rounding(const Descent *descent, double share, bool has_no_descent) {
  double most = sqrt(descent->epsilon);
  return share <= (has_no_descent ? most : fmin(most, ldexp(descent->epsilon, descent->stalls)));
}

bool has_stalled_for_good(const Descent *descent) {
  return descent->stalls >= 30 + descent->summary.iterations / 4;
}

void end_without_descent(Descent *descent) {
  end_descent(descent, descent->has_seen_abyss ? RICCI_END_UNBOUNDED : RICCI_END_NO_DESCENT);
}

static bool moves_if_better(Descent *descent, Trial trial) {
  double margin = 16 * descent->noise + descent->epsilon * descent->late_gain;
  if (!(trial.gain > margin)) return false;
  move_to_trial(descent, trial);
  descent->stalls = 0;
  return true;
}

bool finds_better_along(Descent *descent) {
  static const double lengths[] = {1, -1, 0x1p-6, -0x1p-6};
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    Trial trial = try_along(descent, lengths[i]);
    // Where the loss is constant, a value may still differ by more rounding than has been seen.
    if (trial.gain > descent->epsilon * descent->total_gain && moves_if_better(descent, trial)) return true;
  }
  return false;
}

static bool aims_onward(Descent *descent, const double *from, double share) {
  RUN_SUMMING(descent->machine, aim_onward, descent->count, SLOT_OTHER, descent->direction,
              descent->point.unknowns, from, descent->travelled, share);
  return fetch_sums(descent->machine, SLOT_OTHER).of[0] > 0;
}

// A slope also fades where the loss levels off for ever, as with classes that can be separated. Then some
// unknowns have come a long way for next to no gain, or the gradient has underflowed, and farther on the loss
// does not rise. At a minimum it does. A loss of exactly 0 is taken for its least value, as that of a hinge is.
void conclude(Descent *descent, ricci_end end) {
  static const double LONG_WAY = 0.05, SLOW_WAY = 5e-4;
  bool is_flat = descent->norm == 0 && descent->point.value != 0;
  if (aims_onward(descent, descent->anchor, LONG_WAY) || (is_flat && aims_onward(descent, descent->start, 0))) {
    Trial trial = try_along(descent, 1);
    if (moves_if_better(descent, trial)) return;
    if (trial.moves && -trial.gain <= fmin(16 * descent->noise, 1e-3 * descent->late_gain))
      end = RICCI_END_PLATEAU;
  }
  // A slow approach may be that to a terrace, as on x^3.
  if (end == RICCI_END_ROUNDING && aims_onward(descent, descent->anchor, SLOW_WAY) &&
      moves_if_better(descent, try_along(descent, 1)))
    return;
  end_descent(descent, end);
}
