// From the solution of a linear system to a point to try. Each function does what its namesake in solve/step.c
// does, where the reasons are given.

typedef struct {
  double gain;      // of the solution, by the linear model
  double predicted; // the gain of the step to the trial, within bounds and rounding
  double length;    // the square of J times that step
  bool is_short;    // no unknown changes by more than the tolerance
  bool crosses;     // the solution takes one past a bound
} FitStep;

INLINE bool crosses_bound(const Fit *fit, int k, double wanted) {
  return wanted < fit->lower[k] || wanted > fit->upper[k];
}

INLINE FitStep step_to_trial(Fit *fit, bool keeps_held_steps) {
  const double epsilon = fit->epsilon, tolerance = fit->fits->step_tolerance;
  FitStep step = {0, 0, 0, true, false};
  FOR_UNKNOWNS(k, fit) {
    const bool is_held = fit->held_in_step[k] != 0;
    const double x = fit->point.unknowns[k], change = is_held ? 0 : fit->solution[k],
                 travelled = fit->travelled[k];
    const double wanted = is_finite(change) ? x - change : x;
    if (!is_held || !keeps_held_steps) fit->trial.unknowns[k] = nearest_point(fit, k, wanted);
    fit->step[k] = fit->trial.unknowns[k] - x;
    step.gain += fit->gradient[k] * change;
    step.predicted -= fit->gradient[k] * fit->step[k];
    step.is_short &=
        fabs(change) <= tolerance * own_size(x, travelled) + epsilon * (fabs(x) + epsilon * travelled);
    step.crosses |= crosses_bound(fit, k, wanted);
  }
  step.gain = fabs(step.gain) / 2;
  step.length = length_of(fit, fit->step);
  step.predicted -= step.length / 2;
  return step;
}

STEP_FUNCTION FitStep place_trial(Fit *fit, bool keeps_held_steps) {
  FitStep step;
  WITH_KNOWN_COUNT(fit, step = step_to_trial(fit, keeps_held_steps));
  return step;
}

// The others are solved for again, with the steps of the pinned ones as they are.
STEP_FUNCTION FitStep solve_with_pins(Fit *fit, double factor) {
  FOR_UNKNOWNS(k, fit) fit->spare[k] = fit->pinned[k] != 0 ? fit->step[k] : 0;
  solve_damped(fit, factor, fit->scales, fit->pinned, fit->spare);
  return place_trial(fit, true);
}

STEP_FUNCTION FitStep keep_within_bounds(Fit *fit, FitStep free_step, double factor) {
  enum { MOST_PINNINGS = 3 };
  FitStep step = free_step;
  for (int pass = 0; pass < MOST_PINNINGS && step.crosses; pass++) {
    FOR_UNKNOWNS(k, fit) {
      const bool crosses = crosses_bound(fit, k, fit->point.unknowns[k] - fit->solution[k]);
      fit->pinned[k] = one_if(fit->held_in_step[k] != 0 || crosses);
    }
    step = solve_with_pins(fit, factor);
  }
  step.gain = free_step.gain;
  step.is_short = free_step.is_short;
  return step;
}

STEP_FUNCTION FitStep allow_for_rounding(Fit *fit, FitStep step, double factor) {
  const double most = step.gain / 16 / UNKNOWNS_OF(fit);
  bool has_coarse = false, has_free = false;
  FOR_UNKNOWNS(k, fit) {
    const double lost = fit->step[k] + fit->solution[k];
    const bool is_held = fit->held_in_step[k] != 0,
               is_coarse = !is_held && fit->squares[k] * lost * lost > most;
    fit->pinned[k] = one_if(is_held || is_coarse);
    has_coarse |= is_coarse;
    has_free |= !is_held && !is_coarse;
  }
  if (!has_coarse || !has_free) return step;
  step = solve_with_pins(fit, factor);
  step.gain = fabs(step.predicted);
  return step;
}

// Sets the unknowns of the trial.
STEP_FUNCTION FitStep propose_step(Fit *fit, double factor, const double *scales) {
  solve_damped(fit, factor, scales, fit->held, NULL);
  fit->is_by_ratio = false;
  const FitStep step = place_trial(fit, false);
  if (step.crosses) return keep_within_bounds(fit, step, factor);
  const bool is_rounded = step.predicted < 0.9 * step.gain && step.gain < 16 * fit->rounding;
  return is_rounded ? allow_for_rounding(fit, step, factor) : step;
}

STEP_FUNCTION FitStep propose_full_step(Fit *fit) {
  enum { ATTEMPTS = 3 };
  double damping = LEAST_DAMPING;
  for (int attempt = 1;; attempt++, damping *= 100) {
    const FitStep step = propose_step(fit, damping, fit->squares);
    if (is_finite(step.gain) || attempt == ATTEMPTS) return step;
  }
}

INLINE double moved_by(double value, double change, bool by_ratio) {
  return by_ratio && value != 0 ? value + value * expm1(change / value) : value + change;
}

INLINE void place_by_ratio(Fit *fit) {
  FOR_UNKNOWNS(k, fit) {
    fit->corrected.unknowns[k] = nearest_point(fit, k, moved_by(fit->point.unknowns[k], fit->step[k], true));
  }
}

// Geodesic acceleration. Sets the corrected unknowns, and gives whether the correction is small enough to hold.
STEP_FUNCTION bool correct_step(Fit *fit) {
  const double most_correction = 0.75;
  const double *before = residuals_at(fit, &fit->point), *after = residuals_at(fit, &fit->trial);
  double *bend = apply_jacobian(fit, fit->step), length = 0, correction = 0;
  FOR_ROWS(i, fit->rows) bend[i] = weight_of_row(fit, i) * (after[i] - before[i]) - bend[i];
  FOR_UNKNOWNS(k, fit) fit->solution[k] = dot_rows(column_of(fit, fit->point.table, k), bend, fit->rows);
  solve_again(fit, fit->solution);
  FOR_UNKNOWNS(k, fit) {
    const double change = is_finite(fit->solution[k]) ? fit->solution[k] : 0;
    fit->corrected.unknowns[k] =
        nearest_point(fit, k, moved_by(fit->point.unknowns[k], fit->step[k] - change, fit->is_by_ratio));
    length += fit->scales[k] * fit->step[k] * fit->step[k];
    correction += fit->scales[k] * change * change;
  }
  return correction <= most_correction * most_correction * length;
}

STEP_FUNCTION bool is_level(const Fit *fit) {
  const double cost = fit->point.cost;
  FOR_UNKNOWNS(k, fit) {
    const double x = fit->point.unknowns[k], gradient = fabs(fit->gradient[k]), squares = fit->squares[k];
    const double reach = fit->largest_squares[k] > 0 ? sqrt(2 * cost / fit->largest_squares[k]) : 0;
    const double size = at_least(own_size(x, fit->travelled[k]), reach);
    const bool is_flat = gradient * gradient <= 2 * fit->rounding * squares ||
                         gradient * size <= cbrt(fit->epsilon) * cost ||
                         gradient <= (squares + 2 * cost / (size * size)) * 8 * fit->epsilon * fabs(x);
    if (fit->held[k] == 0 && !is_flat) return false;
  }
  return true;
}

STEP_FUNCTION bool is_running_away(const Fit *fit) {
  enum { LEAST_STEPS = 8, LEAST_GROWTH = 10 };
  bool has_grown = false;
  FOR_UNKNOWNS(k, fit) {
    has_grown |= fit->held[k] == 0 && fit->settled[k] > 0 &&
                 fabs(fit->point.unknowns[k]) > LEAST_GROWTH * fit->settled[k];
  }
  return has_grown && fit->slight_gains >= LEAST_STEPS;
}

// Gives whether the step is short.
STEP_FUNCTION bool place_behind(Fit *fit, FitPoint *point, const double *step, double share) {
  bool is_short = true;
  FOR_UNKNOWNS(k, fit) {
    const double x = fit->point.unknowns[k];
    point->unknowns[k] = nearest_point(fit, k, x - share * step[k]);
    is_short &= fabs(step[k]) <= sqrt(sqrt(fit->epsilon)) * at_least(fabs(x), fit->travelled[k]);
  }
  return is_short;
}

// What the damping adds to the length of the solution. It leaves the damping times the solution in `spare`.
INLINE double price_of_solution(Fit *fit) {
  FOR_UNKNOWNS(k, fit) fit->spare[k] = fit->damping[k] * fit->solution[k];
  return dot_unknowns(fit, fit->spare, fit->solution);
}

// For a step with the least damping: whether the corrected point is now a better one, far along it.
STEP_FUNCTION bool leap_along_step(Fit *fit, FitStep step) {
  const double least = 1e4 * fit->epsilon * fit->epsilon / LEAST_DAMPING, most = 0.1, cost = fit->point.cost;
  if (least > most || !(step.length < most * step.gain || step.gain < 16 * fit->rounding)) return false;
  if (fit->held_in_step != fit->held) solve_damped(fit, LEAST_DAMPING, fit->scales, fit->held, NULL);
  if (!fit->is_delicate) return false;
  double length = length_of(fit, fit->solution), price = price_of_solution(fit);
  if (length >= most * price && price > 1e-6 * length) {
    FOR_UNKNOWNS(k, fit) fit->solution[k] = fit->spare[k];
    solve_again(fit, fit->solution);
    length = length_of(fit, fit->solution);
    price = price_of_solution(fit);
  }
  const double slope = dot_unknowns(fit, fit->gradient, fit->solution), gain = slope * slope / length / 2;
  if (!(length < most * price && length > least * price &&
        gain > at_least(fit->noise, fit->fits->cost_tolerance * cost)))
    return false;
  place_behind(fit, &fit->corrected, fit->solution, slope / length);
  evaluate_point(fit, &fit->corrected, false);
  return fit->corrected.cost < cost - gain / 4;
}

INLINE bool is_at_singular_root(const Fit *fit, FitStep step) {
  const double cost = fit->point.cost, resolution = 64 * fit->epsilon;
  if (!(cost <= LEAST_DAMPING * fit->motion && step.length < step.gain)) return false;
  double travel = 0;
  FOR_UNKNOWNS(k, fit) travel += fit->squares[k] * fit->travelled[k] * fit->travelled[k];
  return cost <= resolution * resolution * travel;
}

// Overwrites the trial.
STEP_FUNCTION bool is_lost_in_rounding(Fit *fit) {
  const double share = 1.0 / 32;
  if (!place_behind(fit, &fit->trial, fit->step, share)) return false;
  place_behind(fit, &fit->corrected, fit->step, 2 * share);
  evaluate_point(fit, &fit->trial, false);
  evaluate_point(fit, &fit->corrected, false);
  if (!is_finite(fit->trial.cost + fit->corrected.cost)) return false;
  const double *first = residuals_at(fit, &fit->point), *second = residuals_at(fit, &fit->trial),
               *third = residuals_at(fit, &fit->corrected), *slopes = apply_jacobian(fit, fit->step);
  double excess = 0;
  FOR_ROWS(i, fit->rows) {
    const double moved = share * slopes[i];
    const double departure =
        first[i] == second[i] ? moved : weight_of_row(fit, i) * (first[i] - 2 * second[i] + third[i]);
    excess += departure * departure - moved * moved / 16;
  }
  return excess > 0;
}

// Gives the number of those that once had an effect.
INLINE int nudge_vanished(Fit *fit, double share, uint64_t seed) {
  int faded = 0;
  FOR_UNKNOWNS(k, fit) {
    const double x = fit->point.unknowns[k], sign = noise_at(seed + (uint64_t)k) < 0 ? -1 : 1;
    const bool moves = fit->held[k] == 0 && has_vanished(fit->squares[k], fit->largest_squares[k]);
    fit->trial.unknowns[k] = moves ? nearest_point(fit, k, x + share * at_least(fabs(x), 1) * sign) : x;
    faded += moves && fit->largest_squares[k] > 0;
  }
  return faded;
}

enum { LIKE_A_MINIMUM, NO_MINIMUM, BETTER_AT_TRIAL };
STEP_FUNCTION int probe_vanished(Fit *fit) {
  const double shares[] = {0.3, 0.3, 0.3, 1e-2, 1e-2, 1e-2, 1e-5, 1e-8, 1e-10, 1e-12, 1e-14};
  const double cost = fit->point.cost, margin = at_least(fit->rounding, sqrt(fit->epsilon) * cost);
  if (!fit->vanished || cost <= fit->rounding) return LIKE_A_MINIMUM;
  bool rises = false;
  int faded = 0;
  for (int probe = 0; probe < 2 * (int)(sizeof shares / sizeof *shares); probe++) {
    faded = nudge_vanished(fit, (probe % 2 ? -1 : 1) * shares[probe / 2], (uint64_t)(probe / 2) << 40);
    evaluate_point(fit, &fit->trial, false);
    if (fit->trial.cost < cost - margin) return faded == fit->vanished ? BETTER_AT_TRIAL : NO_MINIMUM;
    rises |= !(fit->trial.cost <= cost + margin);
  }
  return !rises && faded ? NO_MINIMUM : LIKE_A_MINIMUM;
}
