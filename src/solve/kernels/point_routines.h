// The cost at a point, and what its gradient tells.

// The numbers are those of ricci_loss.
typedef struct {
  int kind;
  double scale;
} Loss;
enum { HUBER = 1, SOFT_L1 = 2 };

// Each gives twice the cost.
SUMMING(single_residuals, double *residuals; const float *values) {
  const double value = a.residuals[i] = a.values[i];
  return one_sum(value * value);
}
SUMMING(double_residuals, double *residuals; const double *values) {
  const double value = a.residuals[i] = a.values[i];
  return one_sum(value * value);
}
SUMMING(robust_cost, const double *residuals; Loss loss) {
  const double z = a.residuals[i] / a.loss.scale * (a.residuals[i] / a.loss.scale);
  const double loss = a.loss.kind == HUBER     ? (z <= 1 ? z : 2 * sqrt(z) - 1)
                      : a.loss.kind == SOFT_L1 ? 2 * z / (sqrt(1 + z) + 1)
                                               : log1p(z);
  return one_sum(a.loss.scale * a.loss.scale * loss);
}

// Steps weigh a residual by the slope of its loss. Covariances, like SciPy's, add the curvature.
ROUTINE(weigh_residuals, double *weights, *weighted; const double *residuals; Loss loss; bool with_curvature) {
  const double z = a.residuals[i] / a.loss.scale * (a.residuals[i] / a.loss.scale);
  const double slope = a.loss.kind == HUBER     ? (z <= 1 ? 1 : 1 / sqrt(z))
                       : a.loss.kind == SOFT_L1 ? 1 / sqrt(1 + z)
                                                : 1 / (1 + z);
  const double curved = a.loss.kind == HUBER     ? one_if(z <= 1)
                        : a.loss.kind == SOFT_L1 ? slope / (1 + z)
                                                 : slope * slope * (1 - z);
  a.weights[i] = sqrt(a.with_curvature ? at_least(curved, 2.220446049250313e-16) : slope);
  a.weighted[i] = a.weights[i] * a.residuals[i];
}

typedef struct {
  double *largest; // the most squares that each column has had
  double *recent;  // what the damping is in terms of
  double *travelled, *settled;
  const double *start, *offset_sizes;
  double memory;   // the share of the last scale that the next keeps at least
  double doubling; // the least price, in squares, of changing an unknown by its own size
  bool has_fallen;
} Scales;

// Holds what the gradient pushes against a bound. It adds up the squares of the unknowns in the scale of their
// columns, and counts derivatives that are not finite and free columns that have vanished. The last sum is
// like the first, without offsets.
SUMMING(survey_unknowns, double *held; Scales scales;
        const double *point, *gradient, *squares, *lower, *upper) {
  const double x = a.point[i], gradient = a.gradient[i], squares = is_finite(a.squares[i]) ? a.squares[i] : 0;
  const bool at_lower = x <= a.lower[i], at_upper = x >= a.upper[i];
  const bool held = (at_lower & at_upper) | (at_lower & (gradient > 0)) | (at_upper & (gradient < 0));
  const double largest = a.scales.largest[i] = at_least(a.scales.largest[i], squares);
  double scale = at_least(a.scales.memory * a.scales.recent[i], squares);
  if (a.scales.doubling > 0) {
    const double start = a.scales.start[i], found = a.scales.offset_sizes[i];
    const double size = found > 0 ? at_least(fabs(x - start), found) : at_least(fabs(x), fabs(start));
    scale = at_least(scale, size > 0 ? at_most(a.scales.doubling / (size * size), 1e12 * largest) : 0);
  }
  a.scales.recent[i] = scale;
  a.scales.travelled[i] = at_least(a.scales.travelled[i], fabs(x - a.scales.start[i]));
  a.scales.settled[i] = a.scales.has_fallen ? at_least(fabs(x), a.scales.travelled[i]) : a.scales.settled[i];
  const double own = own_size(x, a.scales.travelled[i]);
  a.held[i] = one_if(held);
  return sums_of(squares * x * x, one_if(!is_finite(gradient + a.squares[i])),
                 one_if(!held & has_vanished(squares, largest)), squares * own * own);
}

SUMMING(add_scales, const double *squares) { return one_sum(a.squares[i]); }
ROUTINE(level_scales, double *levelled; const double *scales; const Sums *total) {
  a.levelled[i] = at_least(a.scales[i], a.total->of[0] / (double)a.head.count);
}
