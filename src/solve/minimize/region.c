// The least of a quadratic model within a radius, after J. J. More and D. C. Sorensen, "Computing a trust
// region step" (1983): the step is -(H + shift)^-1 g, for the least shift at which that matrix is positive
// definite and the step fits. Unknowns that a step takes past their bounds are pinned there, and the rest
// solved for again.
#include <string.h>

#include "solve/minimize/quadratic.h"

static double gain_of(Quadratic *model, const double *step) {
  return -dot(model->gradient, step, model->count) - curvature_along(model, step, model->spare[0]);
}

static double length_of(const Quadratic *model, const double *step) {
  return sqrt(dot(step, step, model->count));
}

// No eigenvalue is farther from 0.
static double largest_row_sum(const Quadratic *model) {
  int64_t n = model->count;
  double largest = 0;
  for (int64_t j = 0; j < n; j++) {
    double sum = 0;
    for (int64_t i = 0; model->is_free[j] && i < n; i++)
      sum += model->is_free[i] ? fabs(model->hessian[j * n + i]) : 0;
    largest = fmax(largest, sum);
  }
  return largest;
}

// Near a saddle the gradient has no part along the direction of negative curvature, which then fills the
// radius. Of its two senses, a bound may block one.
static void add_softest(Quadratic *model, const double *gradient, double radius, double *step) {
  int64_t n = model->count;
  double *softest = model->spare[1], *moved = model->spare[2], best = -INFINITY, chosen = 0;
  find_softest(model, 0, softest);
  double along = dot(step, softest, n),
         root = sqrt(fmax(0, along * along + radius * radius - dot(step, step, n)));
  for (int sense = 1; sense >= -1; sense -= 2) {
    double length = sense * root - along;
    for (int64_t i = 0; i < n; i++)
      moved[i] =
          model->is_free[i] ? fmin(fmax(step[i] + length * softest[i], model->low[i]), model->high[i]) : 0;
    double gain = -dot(gradient, moved, n) - curvature_along(model, moved, model->spare[0]);
    if (gain > best) best = gain, chosen = length;
  }
  for (int64_t i = 0; i < n; i++) step[i] += chosen * softest[i];
}

// For the free unknowns, without their bounds. The shift lies between `low` and `high`.
static void solve_in_ball(Quadratic *model, const double *gradient, double radius, double ridge, double *step) {
  enum { MOST_FACTORS = 60 };
  int64_t n = model->count;
  double *image = model->spare[1];
  double low = ridge, high = ridge + 1.01 * largest_row_sum(model) + length_of(model, gradient) / radius,
         shift = ridge;
  bool is_indefinite = false;
  memset(step, 0, sizeof *step * (size_t)n);
  for (int attempt = 0; attempt < MOST_FACTORS; attempt++) {
    bool is_last = high <= 1.05 * low;
    if (is_last) shift = high;
    if (!factor_shifted(model, shift)) {
      is_indefinite = true;
      low = shift, high = fmax(high, 1.01 * shift), shift = sqrt(low) * sqrt(high);
      continue;
    }
    for (int64_t i = 0; i < n; i++) step[i] = -gradient[i];
    solve_shifted(model, step);
    double length = length_of(model, step);
    if (length <= 1.1 * radius && (shift == ridge || length >= 0.9 * radius)) return;
    if (is_last) {
      if (length < radius && is_indefinite) add_softest(model, gradient, radius, step);
      for (int64_t i = 0; length > radius && i < n; i++) step[i] *= radius / length;
      return;
    }
    *(length > radius ? &low : &high) = shift;
    // Newton's rule for 1 / length, which is nearly linear in the shift.
    for (int64_t i = 0; i < n; i++) image[i] = step[i] / length;
    solve_shifted(model, image);
    shift += length / dot(step, image, n) * (length - radius) / radius;
    if (!(shift > low && shift < high)) shift = sqrt(low) * sqrt(high);
  }
}

typedef struct {
  double *step, gain;
} Best;

static void offer(Quadratic *model, const double *step, Best *best) {
  double gain = gain_of(model, step);
  if (!(gain > best->gain)) return;
  best->gain = gain;
  memcpy(best->step, step, sizeof *step * (size_t)model->count);
}

// Down the gradient as the bounds bend it. That gains wherever anything can, which pinning does not promise.
static void offer_steepest(Quadratic *model, double radius, double *step, Best *best) {
  enum { LENGTHS = 8 };
  int64_t n = model->count;
  for (int64_t i = 0; i < n; i++) step[i] = model->is_free[i] ? model->gradient[i] : 0;
  double factor = fmin(radius / length_of(model, step), 4);
  for (int k = 0; k < LENGTHS; k++, factor /= 4) {
    for (int64_t i = 0; i < n; i++)
      step[i] = fmin(fmax(-factor * model->gradient[i], model->low[i]), model->high[i]);
    offer(model, step, best);
  }
}

double step_in_region(Quadratic *model, double radius, double ridge, double *step) {
  enum { MOST_ROUNDS = 8 };
  int64_t n = model->count;
  double *pinned = model->spare[3], *gradient = model->spare[4], *candidate = model->spare[5];
  bool *was_free = model->was_free;
  Best best = {step, 0};
  memcpy(was_free, model->is_free, (size_t)n);
  memset(step, 0, sizeof *step * (size_t)n);
  memset(pinned, 0, sizeof *pinned * (size_t)n);
  int round = 0;
  for (bool pins = true; pins && round < MOST_ROUNDS; round++) {
    curvature_along(model, pinned, gradient);
    for (int64_t i = 0; i < n; i++) gradient[i] = model->is_free[i] ? gradient[i] + model->gradient[i] : 0;
    solve_in_ball(model, gradient, radius, ridge, candidate);
    pins = false;
    for (int64_t i = 0; i < n; i++) {
      bool passes = candidate[i] < model->low[i] || candidate[i] > model->high[i];
      if (passes) pinned[i] = candidate[i] < 0 ? model->low[i] : model->high[i], model->is_free[i] = false;
      if (!model->is_free[i]) candidate[i] = pinned[i];
      pins |= passes;
    }
    offer(model, candidate, &best);
  }
  memcpy(model->is_free, was_free, (size_t)n);
  if (round > 1) offer_steepest(model, radius, candidate, &best);
  return best.gain;
}
