// Newton's method in a trust region, with the exact Hessian.
//
// It converges so fast that it needs no tolerance: it ends where the full step is lost in the rounding of the
// unknowns, or no longer shrinks. Both hold whatever constant is added to the loss, and in any units.
#include <float.h>

#include "solve/minimize/quadratic.h"

static const double LEAST_QUALITY = 1e-4, POOR_QUALITY = 0.25, GOOD_QUALITY = 0.75;
// With this share of the slope left, as on an exponential or a quartic, a longer step gains more.
static const double STEEP = 0.25;

typedef struct Newton {
  Quadratic model;
  double radius; // 0 before the first step
  double ridge;  // a curvature below it counts as none, so that rounding moves nothing along a free gauge
  double *step, *direction;
} Newton;

static Newton *make_newton(Descent *descent) {
  Pool *pool = &descent->model->scratch;
  Newton *newton = ON_HOST(descent->machine, pool, Newton, 1);
  *newton = (Newton){.ridge = pow(descent->epsilon, 0.75),
                     .step = ON_HOST(descent->machine, pool, double, 2 * descent->count)};
  newton->direction = newton->step + descent->count;
  open_quadratic(&newton->model, descent);
  descent->least_slope = INFINITY;
  return newton;
}

// A step that ends on a bound goes a little past it, so that rounding cannot leave it short.
static void aim(Descent *descent, const double *step) {
  Newton *newton = descent->newton;
  const Quadratic *model = &newton->model;
  for (int64_t i = 0; i < model->count; i++) {
    bool is_pinned = step[i] == model->low[i] || step[i] == model->high[i];
    newton->direction[i] = step[i] * model->scales[i] * (is_pinned ? 1 + 8 * DBL_EPSILON : 1);
  }
  copy_memory(descent->machine, descent->machine->device, descent->direction, HOST, newton->direction,
              sizeof *step * (size_t)model->count);
}

// By what share of their sizes the unknowns would have to change for each slope to change by its own size.
static double backward_error(const Quadratic *model) {
  int64_t n = model->count;
  double largest = 0;
  for (int64_t j = 0; j < n; j++) {
    double response = 0;
    for (int64_t i = 0; i < n; i++)
      response += fabs(model->hessian[j * n + i]) * model->sizes[i] / model->scales[i];
    if (model->is_free[j] && model->gradient[j] != 0)
      largest = fmax(largest, fabs(model->gradient[j]) / response);
  }
  return largest;
}

// An unknown that tends to 0 never has a step below its own rounding, so its way counts too, up to 1.
static bool is_lost_in_rounding(const Descent *descent, const double *step) {
  const Quadratic *model = &descent->newton->model;
  for (int64_t i = 0; i < model->count; i++)
    if (!(fabs(step[i] * model->scales[i]) <=
          descent->epsilon * fmax(fabs(model->point[i]), fmin(model->sizes[i], 1))))
      return false;
  return true;
}

// Directions without curvature may be a gauge, a flat minimum, or a saddle of a higher order such as x^3.
static bool leaves_along_flat(Descent *descent) {
  enum { DRAWS = 4 };
  Newton *newton = descent->newton;
  Quadratic *model = &newton->model;
  double *step = newton->step, shift = newton->ridge;
  while (!factor_shifted(model, shift) && shift < 1e6) shift *= 16;
  for (int draw = 0; draw < DRAWS && model->member_count; draw++) {
    find_softest(model, draw, step);
    if (!(curvature_along(model, step, newton->direction) <= 16 * newton->ridge)) return false;
    double largest = 0;
    for (int64_t i = 0; i < model->count; i++)
      largest = fmax(largest, fabs(step[i]) * model->scales[i] / model->sizes[i]);
    for (int64_t i = 0; i < model->count; i++) step[i] /= largest;
    aim(descent, step);
    if (finds_better_along(descent)) return true;
  }
  return false;
}

// The scales hide that the curvature of a single unknown has faded. Such unknowns go on the way they came.
static bool leaves_terrace(Descent *descent) {
  const Quadratic *model = &descent->newton->model;
  double *step = download(descent, descent->newton->step, descent->start);
  for (int64_t i = 0; i < model->count; i++) {
    double size = model->sizes[i] / model->scales[i];
    bool has_faded = fabs(model->hessian[i * model->count + i]) * size * size <=
                     sqrt(descent->epsilon) * descent->total_gain;
    step[i] = has_faded ? (model->point[i] - step[i]) / model->scales[i] : 0;
  }
  aim(descent, step);
  return finds_better_along(descent);
}

static bool has_no_effect(const Quadratic *model) {
  bool is_any_free = false;
  for (int64_t j = 0; j < model->count; j++) {
    if (model->gradient[j] != 0 || model->hessian[j * model->count + j] != 0) return false;
    is_any_free |= model->is_free[j];
  }
  return is_any_free;
}

// At a start where nothing changes the loss, as far from a narrow peak.
static bool starts_on_plateau(Descent *descent) {
  if (descent->total_gain > 0 || descent->point.value == 0 || !has_no_effect(&descent->newton->model))
    return false;
  return try_along(descent, 0x1p-3).gain == 0;
}

static void finish(Descent *descent, ricci_end end) {
  if (leaves_along_flat(descent) || leaves_terrace(descent))
    descent->newton->radius = 0;
  else
    conclude(descent, starts_on_plateau(descent) ? RICCI_END_PLATEAU : end);
}

// False if steps of every length have failed.
static bool step_downhill(Descent *descent) {
  enum { MOST_FAILURES = 40 };
  Newton *newton = descent->newton;
  Quadratic *model = &newton->model;
  double first_radius = newton->radius;
  for (int failures = 0; failures < MOST_FAILURES; failures++) {
    double predicted = step_in_region(model, newton->radius, newton->ridge, newton->step);
    double length = sqrt(dot(newton->step, newton->step, model->count));
    if (!(predicted > 0)) return false;
    aim(descent, newton->step);
    Trial trial = try_along(descent, 1);
    if (!trial.moves) return false;
    double quality = trial.gain / predicted;
    if (!(quality > LEAST_QUALITY)) {
      newton->radius =
          learns_noise(descent, trial) ? first_radius : ldexp(fmin(length, newton->radius), -2 - failures / 2);
      continue;
    }
    move_to_trial(descent, trial);
    double gone = quality > GOOD_QUALITY ? extend_step(descent, trial, 1, -STEEP * trial.promise) : 1;
    if (quality < POOR_QUALITY) newton->radius = length / 4;
    if (quality > GOOD_QUALITY) newton->radius = fmax(newton->radius, 2 * gone * length);
    // The ridge has held back a true slope.
    if (quality > 1.2 && trial.gain > 16 * descent->noise && length < 0.9 * first_radius)
      newton->ridge = fmax(newton->ridge / 16, 4 * descent->epsilon);
    return true;
  }
  return false;
}

void take_newton_step(Descent *descent) {
  if (!descent->newton) descent->newton = make_newton(descent);
  Newton *newton = descent->newton;
  Quadratic *model = &newton->model;
  int64_t n = descent->count;
  double *step = newton->step;
  form_quadratic(model, descent, true);
  bool is_convex = factor_shifted(model, newton->ridge);
  for (int64_t i = 0; i < n; i++) step[i] = model->is_free[i] ? -model->gradient[i] : 0;
  double slope = sqrt(dot(step, step, n));
  if (is_convex) solve_shifted(model, step);
  double gain = -dot(model->gradient, step, n) / 2, length = sqrt(dot(step, step, n));
  note_step(descent, sqrt(gain));
  if (is_convex && descent->norm > 0 &&
      descent->norm <= descent->options.gradient_tolerance * descent->first_norm) {
    end_descent(descent, RICCI_END_SMALL_GRADIENT);
  } else if (is_convex && is_lost_in_rounding(descent, step)) {
    finish(descent, descent->norm == 0 ? RICCI_END_SMALL_GRADIENT : RICCI_END_SMALL_STEP);
  } else if (is_convex && descent->stalls && is_rounding(descent, backward_error(model), false)) {
    finish(descent, RICCI_END_ROUNDING);
  } else {
    // The first radius lets a step go about as far as the unknowns are large.
    double reach = 0;
    for (int64_t i = 0; i < n; i++)
      reach = hypot(reach, model->is_free[i] ? model->sizes[i] / model->scales[i] : 0);
    bool is_fresh = newton->radius == 0;
    if (is_fresh) newton->radius = is_convex ? fmin(length, fmax(reach, slope)) : fmax(slope, reach / 16);
    if (!has_stalled_for_good(descent) && step_downhill(descent)) return;
    // The radius may stem from other scales, and have been too small from the first.
    newton->radius = 0;
    if (!is_fresh && !has_stalled_for_good(descent)) return;
    if (is_rounding(descent, backward_error(model), true) ||
        (is_convex && gain <= descent->epsilon * fabs(descent->point.value) && descent->stalls))
      finish(descent, RICCI_END_ROUNDING);
    else
      end_without_descent(descent);
  }
}
