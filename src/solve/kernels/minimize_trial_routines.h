// Trials of a descent, and what they show.

typedef struct {
  const double *lower, *upper;
} Box;

// Gives the sum of the sizes, which is finite only if all are.
SUMMING(scale_slopes, double *gradient; Box box; double unit) {
  const double slope = a.box.lower[i] == a.box.upper[i] ? 0 : a.gradient[i] * a.unit;
  a.gradient[i] = slope;
  return one_sum(fabs(slope));
}

// Counts the unknowns that move, and those that go beyond `farthest`.
SUMMING(place_in_box, double *trial; const double *point, *direction; Box box; double length, farthest;
        bool is_single) {
  const double wanted = a.point[i] + a.length * a.direction[i];
  const double value =
      at_most(at_least(a.is_single ? (double)(float)wanted : wanted, a.box.lower[i]), a.box.upper[i]);
  a.trial[i] = value;
  return sums_of(one_if(value != a.point[i]),
                 one_if(fabs(value) > a.farthest && fabs(value) > fabs(a.point[i])), 0, 0);
}

// The slopes at both ends times the step, and the slope along the direction at the trial.
SUMMING(compare_slopes, const double *point, *gradient, *trial, *trial_gradient, *direction; Box box) {
  const double step = a.trial[i] - a.point[i];
  const bool is_stopped = a.trial[i] == (a.direction[i] < 0 ? a.box.lower[i] : a.box.upper[i]);
  return sums_of(a.gradient[i] * step, a.trial_gradient[i] * step,
                 is_stopped ? 0 : a.trial_gradient[i] * a.direction[i], 0);
}

// Gives the square of the gradient, without what bounds hold back.
SUMMING(note_arrival, double *travelled; const double *point, *gradient, *start; Box box) {
  const double slope = a.gradient[i];
  a.travelled[i] = at_least(a.travelled[i], fabs(a.point[i] - a.start[i]));
  return one_sum(a.point[i] == (slope > 0 ? a.box.lower[i] : a.box.upper[i]) ? 0 : slope * slope);
}

// The way since `from`, of the unknowns for which that is over `share` of all their way. Counts those.
SUMMING(aim_onward, double *direction; const double *point, *from, *travelled; double share) {
  const double way = a.point[i] - a.from[i];
  const bool counts = fabs(way) > a.share * a.travelled[i];
  a.direction[i] = counts ? way : 0;
  return one_sum(one_if(counts));
}
