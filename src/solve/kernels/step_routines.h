// From the solution of a linear system to a point to try.

typedef struct {
  const double *lower, *upper;
  bool is_single;
} Domain;

INLINE double nearest_point(Domain domain, int64_t i, double value) {
  const double inside = at_least(at_most(value, domain.upper[i]), domain.lower[i]);
  return domain.is_single ? (double)(float)inside : inside;
}

// Overwhelming damping takes a held unknown out of the system, whatever the solver.
ROUTINE(damp_unknowns, double *damping; const double *scales, *held; double factor) {
  const double scale = a.scales[i] > 0 ? a.scales[i] : 1;
  a.damping[i] = at_least(at_most(scale * (a.held[i] != 0 ? 1e60 : a.factor), 1e300), 1e-300);
}

// Adds up twice the gain of the solution and the slope along the step, and counts the unknowns that the
// solution changes by more than the tolerance and those that it takes past a bound. The step of a held unknown
// is given.
SUMMING(make_trial, double *trial, *step; const double *point, *solution, *gradient, *held, *start;
        Domain domain; double tolerance, resolution; bool keeps_held_steps) {
  const double x = a.point[i], change = a.held[i] != 0 ? 0 : a.solution[i],
               wanted = is_finite(change) ? x - change : x;
  const double trial = a.trial[i] =
      ((a.held[i] != 0) & a.keeps_held_steps) ? a.trial[i] : nearest_point(a.domain, i, wanted);
  a.step[i] = trial - x;
  return sums_of(a.gradient[i] * change, a.gradient[i] * (trial - x),
                 one_if(!(fabs(change) <= a.tolerance * fabs(x) + a.resolution * fabs(a.start[i]))),
                 one_if((wanted < a.domain.lower[i]) | (wanted > a.domain.upper[i])));
}

// Holds the unknowns that went past a bound where they met it, and leaves only the steps of held ones.
ROUTINE(pin_at_bounds, double *pinned, *step; const double *held, *point, *solution; Domain domain) {
  const double wanted = a.point[i] - a.solution[i];
  const bool pinned = (a.held[i] != 0) | (wanted < a.domain.lower[i]) | (wanted > a.domain.upper[i]);
  a.pinned[i] = one_if(pinned);
  a.step[i] = pinned ? a.step[i] : 0;
}

// What the residuals did beyond their linear model.
ROUTINE(find_bend, double *bend; const double *before, *after, *weights) {
  a.bend[i] = (a.weights ? a.weights[i] : 1) * (a.after[i] - a.before[i]) - a.bend[i];
}

// Goes a share of the way along the curved path. Adds up the scaled squares of the step and of its correction.
SUMMING(follow_curve, double *corrected; const double *point, *step, *solution, *held, *scales; Domain domain;
        double share) {
  const double change = ((a.held[i] != 0) | !is_finite(a.solution[i])) ? 0 : a.solution[i];
  a.corrected[i] = nearest_point(a.domain, i, a.point[i] + a.share * (a.step[i] - a.share * change));
  return sums_of(a.scales[i] * a.step[i] * a.step[i], a.scales[i] * change * change, 0, 0);
}

// Counts the free unknowns along which the cost still has a slope: one that neither rounding explains, nor is
// small for a change of the unknown's own size.
SUMMING(count_slopes, const double *point, *gradient, *squares, *largest, *held;
        double cost, noise, tolerance) {
  const double gradient = fabs(a.gradient[i]), reach = a.largest[i] > 0 ? sqrt(2 * a.cost / a.largest[i]) : 0;
  const bool is_level = (gradient * gradient <= 2 * a.noise * a.squares[i]) |
                        (gradient * at_least(fabs(a.point[i]), reach) <= a.tolerance * a.cost);
  return one_sum(one_if((a.held[i] == 0) & !is_level));
}

// Moves the unknowns whose columns have vanished, and counts those of them that once had an effect.
SUMMING(nudge_vanished, double *trial; const double *point, *squares, *largest, *held; Domain domain;
        double share; uint64_t seed) {
  const bool moves = (a.held[i] == 0) & has_vanished(a.squares[i], a.largest[i]);
  const double size = a.share * at_least(fabs(a.point[i]), 1) * (noise_at(a.seed + (uint64_t)i) < 0 ? -1 : 1);
  a.trial[i] = moves ? nearest_point(a.domain, i, a.point[i] + size) : a.point[i];
  return one_sum(one_if(moves & (a.largest[i] > 0)));
}
