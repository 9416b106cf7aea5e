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
SUMMING(make_trial, double *trial, *step; const double *point, *solution, *gradient, *held, *travelled;
        Domain domain; double tolerance, epsilon; bool keeps_held_steps) {
  const double x = a.point[i], change = a.held[i] != 0 ? 0 : a.solution[i],
               wanted = is_finite(change) ? x - change : x;
  const double trial = a.trial[i] =
      ((a.held[i] != 0) & a.keeps_held_steps) ? a.trial[i] : nearest_point(a.domain, i, wanted);
  a.step[i] = trial - x;
  const double allowed =
      a.tolerance * own_size(x, a.travelled[i]) + a.epsilon * (fabs(x) + a.epsilon * a.travelled[i]);
  return sums_of(a.gradient[i] * change, a.gradient[i] * (trial - x), one_if(!(fabs(change) <= allowed)),
                 one_if((wanted < a.domain.lower[i]) | (wanted > a.domain.upper[i])));
}

// Holds the unknowns that went past a bound where they met it, and leaves only the steps of held ones.
ROUTINE(pin_at_bounds, double *pinned, *step; const double *held, *point, *solution; Domain domain) {
  const double wanted = a.point[i] - a.solution[i];
  const bool pinned = (a.held[i] != 0) | (wanted < a.domain.lower[i]) | (wanted > a.domain.upper[i]);
  a.pinned[i] = one_if(pinned);
  a.step[i] = pinned ? a.step[i] : 0;
}

// Likewise holds, where they were rounded to, the unknowns whose last digit is worth more than `most`. Counts
// them.
SUMMING(pin_coarse, double *pinned, *coarse_step; const double *held, *step, *solution, *squares; double most) {
  const double lost = a.step[i] + a.solution[i];
  const bool is_coarse = (a.held[i] == 0) & (a.squares[i] * lost * lost > a.most),
             pinned = is_coarse | (a.held[i] != 0);
  a.pinned[i] = one_if(pinned);
  a.coarse_step[i] = pinned ? a.step[i] : 0;
  return sums_of(one_if(is_coarse), one_if(!pinned), 0, 0);
}

// What the residuals did beyond their linear model.
ROUTINE(find_bend, double *bend; const double *before, *after, *weights) {
  a.bend[i] = (a.weights ? a.weights[i] : 1) * (a.after[i] - a.before[i]) - a.bend[i];
}

// With `by_ratio`, the change is that of the logarithm to first order.
INLINE double moved_by(double value, double change, bool by_ratio) {
  return by_ratio && value != 0 ? value + value * expm1(change / value) : value + change;
}

ROUTINE(step_by_ratio, double *moved; const double *point, *step; Domain domain) {
  a.moved[i] = nearest_point(a.domain, i, moved_by(a.point[i], a.step[i], true));
}

// Goes a share of the way along the curved path. Adds up the scaled squares of the step and of its correction.
SUMMING(follow_curve, double *corrected; const double *point, *step, *solution, *held, *scales; Domain domain;
        double share; bool by_ratio) {
  const double change = ((a.held[i] != 0) | !is_finite(a.solution[i])) ? 0 : a.solution[i];
  a.corrected[i] =
      nearest_point(a.domain, i, moved_by(a.point[i], a.share * (a.step[i] - a.share * change), a.by_ratio));
  return sums_of(a.scales[i] * a.step[i] * a.step[i], a.scales[i] * change * change, 0, 0);
}

// Counts the free unknowns along which the cost still has a slope: one that neither rounding explains, nor is
// small for a change of the unknown's own size, nor ends within its last digit.
SUMMING(count_slopes, const double *point, *gradient, *squares, *largest, *held, *travelled;
        double cost, noise, tolerance, epsilon) {
  const double gradient = fabs(a.gradient[i]), reach = a.largest[i] > 0 ? sqrt(2 * a.cost / a.largest[i]) : 0;
  const double size = at_least(own_size(a.point[i], a.travelled[i]), reach);
  const bool is_level =
      (gradient * gradient <= 2 * a.noise * a.squares[i]) | (gradient * size <= a.tolerance * a.cost) |
      (gradient <= (a.squares[i] + 2 * a.cost / (size * size)) * 8 * a.epsilon * fabs(a.point[i]));
  return one_sum(one_if((a.held[i] == 0) & !is_level));
}

SUMMING(count_grown, const double *point, *settled, *held; double growth) {
  return one_sum(one_if((a.held[i] == 0) & (a.settled[i] > 0) & (fabs(a.point[i]) > a.growth * a.settled[i])));
}

SUMMING(weigh_travel, const double *travelled, *squares) {
  return one_sum(a.squares[i] * a.travelled[i] * a.travelled[i]);
}

// Goes back by a share of the step. Counts the unknowns for which the step is long.
SUMMING(step_back, double *trial; const double *point, *step, *travelled; Domain domain;
        double share, tolerance) {
  a.trial[i] = nearest_point(a.domain, i, a.point[i] - a.share * a.step[i]);
  return one_sum(one_if(!(fabs(a.step[i]) <= a.tolerance * at_least(fabs(a.point[i]), a.travelled[i]))));
}

// Adds up how the residuals at three even steps depart from a line. One that should have moved and has not is
// off by all of that.
SUMMING(find_roughness, const double *first, *second, *third, *slopes, *weights; double share) {
  const double bend = (a.weights ? a.weights[i] : 1) * (a.first[i] - 2 * a.second[i] + a.third[i]);
  const double departure = a.first[i] == a.second[i] ? a.share * a.slopes[i] : bend;
  return sums_of(departure * departure, a.share * a.slopes[i] * a.share * a.slopes[i], 0, 0);
}

// Moves the unknowns whose columns have vanished, and counts those of them that once had an effect.
SUMMING(nudge_vanished, double *trial; const double *point, *squares, *largest, *held; Domain domain;
        double share; uint64_t seed) {
  const bool moves = (a.held[i] == 0) & has_vanished(a.squares[i], a.largest[i]);
  const double size = a.share * at_least(fabs(a.point[i]), 1) * (noise_at(a.seed + (uint64_t)i) < 0 ? -1 : 1);
  a.trial[i] = moves ? nearest_point(a.domain, i, a.point[i] + size) : a.point[i];
  return one_sum(one_if(moves & (a.largest[i] > 0)));
}
