// L-BFGS within bounds. `diagonal` estimates that of the inverse Hessian, and `is_free` holds 1 or 0.

typedef struct {
  const double *point, *gradient, *lower, *upper, *travelled;
} Position;

INLINE double reach_of(Position at, int64_t i) {
  const double reach = at_least(fabs(at.point[i]), at.travelled[i]);
  return reach > 0 ? reach : 1;
}

INLINE double free_slope(Position at, int64_t i) {
  return at.point[i] == (at.gradient[i] > 0 ? at.lower[i] : at.upper[i]) ? 0 : at.gradient[i];
}

ROUTINE(fill_diagonal, double *diagonal; double value) { a.diagonal[i] = a.value; }

// An unknown is not free if its own slope leads it to a bound. Gives the squares of the slopes, each as a share
// of its largest so far.
SUMMING(choose_free, double *is_free, *direction, *peaks; const double *diagonal; Position at) {
  const double slope = a.at.gradient[i], alone = a.at.point[i] - a.diagonal[i] * slope;
  const bool is_free = a.at.lower[i] < a.at.upper[i] &&
                       (slope > 0 ? alone > a.at.lower[i] : slope == 0 || alone < a.at.upper[i]);
  const double left = free_slope(a.at, i), peak = at_least(a.peaks[i], fabs(left));
  const double share = peak > 0 ? left / peak : 0;
  a.peaks[i] = peak;
  a.is_free[i] = one_if(is_free);
  a.direction[i] = is_free ? -slope : 0;
  return one_sum(share * share);
}

// One pass of either loop of the recursion: adds a multiple of one vector, and takes the product with the next.
// The second sum is the curvature of the pair that `next` belongs to.
SUMMING(recur_on_pair, double *direction; const double *is_free, *added, *scales, *next, *partner;
        double factor) {
  const double value = (a.direction[i] + a.factor * a.added[i] * a.is_free[i]) * (a.scales ? a.scales[i] : 1);
  a.direction[i] = value;
  return sums_of(value * a.next[i], a.is_free[i] * a.next[i] * a.partner[i], 0, 0);
}

// Gives the slope along the direction, and the squares of the step and of the unknowns' sizes in the scales.
// The last sum counts the unknowns that would move by more than their rounding.
SUMMING(finish_direction, double *direction; const double *is_free, *added, *diagonal; Position at;
        double factor, epsilon) {
  const double x = a.at.point[i], slope = a.at.gradient[i];
  const double wanted = a.is_free[i] > 0 ? a.direction[i] + a.factor * a.added[i] : -a.diagonal[i] * slope;
  const double bound = wanted < 0 ? a.at.lower[i] : a.at.upper[i];
  const double step = x == bound ? 0 : wanted, taken = at_most(fabs(step), fabs(bound - x));
  const double size = own_size(x, a.at.travelled[i]);
  a.direction[i] = step;
  return sums_of(slope * step, taken * taken / a.diagonal[i], size * size / a.diagonal[i],
                 one_if(taken > a.epsilon * at_least(fabs(x), at_most(a.at.travelled[i], 1))));
}

// `step` and `change` come in as the last point and its gradient. An unknown that stayed tells nothing.
SUMMING(form_pair, double *step, *change; const double *point, *gradient, *diagonal) {
  const double step = a.point[i] - a.step[i], change = a.gradient[i] - a.change[i];
  a.step[i] = step;
  a.change[i] = change;
  return sums_of(step * change, step == 0 ? 0 : change * change * a.diagonal[i], step * step / a.diagonal[i],
                 0);
}

// The diagonal of the BFGS update of the Hessian, after scaling to the pair's curvature: J. C. Gilbert and
// C. Lemarechal, "Some numerical experiments with variable-storage quasi-Newton algorithms" (1989).
ROUTINE(update_diagonal, double *diagonal; const double *step, *change; double curvature, changes, steps) {
  const double old = a.diagonal[i], step = a.step[i], change = step == 0 ? 0 : a.change[i];
  const double kept = at_least(1 - step * step / old / a.steps, 1e-6);
  const double value = a.curvature / (a.changes * kept / old + change * change);
  a.diagonal[i] = value > 0 && is_finite(value) ? value : old;
}

ROUTINE(aim_at_random, double *direction; Position at; uint64_t seed) {
  a.direction[i] = noise_at(a.seed + (uint64_t)i) * reach_of(a.at, i);
}

// How each slope changes if the unknowns change by their sizes.
ROUTINE(note_response, double *responses; const double *gradient, *trial_gradient; double length) {
  a.responses[i] = at_least(a.responses[i], fabs(a.trial_gradient[i] - a.gradient[i]) / a.length);
}

SUMMING(compare_with_response, const double *responses; Position at) {
  const double slope = fabs(free_slope(a.at, i));
  const double share = slope == 0 ? 0 : slope < a.responses[i] ? slope / a.responses[i] : 1;
  return one_sum(share * share);
}

ROUTINE(diagonal_from_response, double *diagonal; const double *responses; Position at) {
  const double response = at_least(a.responses[i], fabs(a.at.gradient[i]));
  if (response > 1e-150) a.diagonal[i] = reach_of(a.at, i) / response;
}
