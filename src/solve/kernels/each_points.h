// The cost at a point, and what its gradient tells.

#define NO_NUMBER (0.0 * INFINITY)
#define SCALE_MEMORY 0.1
#define PRICE_OF_DOUBLING 20
#define NOTABLE_FALL 1e-4

INLINE double *column_of(const Fit *fit, double *table, int column) {
  return table + column * fit->fits->stride * SPACING;
}
INLINE double *further_column(const Fit *fit, double *table, int column) {
  return column_of(fit, table, UNKNOWNS_OF(fit) + column);
}
INLINE const double *residuals_at(const Fit *fit, const FitPoint *point) {
  return further_column(fit, point->table, fit->fits->loss ? PLAIN_COLUMN : TARGET_COLUMN);
}
INLINE double weight_of_row(const Fit *fit, int64_t place) {
  return fit->fits->loss ? further_column(fit, fit->point.table, WEIGHT_COLUMN)[place] : 1;
}
INLINE double *products_of(const Fit *fit, const FitPoint *point, int column) {
  return point->products + (int64_t)column * (UNKNOWNS_OF(fit) + 1);
}

INLINE bool is_fit_cancelled(const Fit *fit) { return fit->fits->is_abandoned || is_cancelled(); }

INLINE void swap_points(FitPoint *a, FitPoint *b) {
  const FitPoint kept = *a;
  *a = *b;
  *b = kept;
}

// Gives the cost. Steps weigh a residual by the slope of its loss, and covariances add the curvature.
STEP_FUNCTION double weigh_rows(const Fit *fit, double *table, bool with_curvature) {
  const int kind = fit->fits->loss;
  const double scale = fit->fits->loss_scale;
  double *target = further_column(fit, table, TARGET_COLUMN), *plain = further_column(fit, table, PLAIN_COLUMN),
         *weights = further_column(fit, table, WEIGHT_COLUMN), total = 0;
  FOR_ROWS(i, fit->rows) {
    const double z = target[i] / scale * (target[i] / scale);
    double slope, curved;
    if (kind == LOSS_HUBER) {
      total += z <= 1 ? z : 2 * sqrt(z) - 1;
      slope = z <= 1 ? 1 : 1 / sqrt(z);
      curved = one_if(z <= 1);
    } else if (kind == LOSS_SOFT_L1) {
      total += 2 * z / (sqrt(1 + z) + 1);
      slope = 1 / sqrt(1 + z);
      curved = slope * slope * slope;
    } else {
      total += log1p(z);
      slope = 1 / (1 + z);
      curved = slope * slope * (1 - z);
    }
    plain[i] = target[i];
    weights[i] = sqrt(with_curvature ? at_least(curved, 2.220446049250313e-16) : slope);
  }
  for (int k = 0; k <= UNKNOWNS_OF(fit); k++) {
    double *column = column_of(fit, table, k);
    FOR_ROWS(i, fit->rows) column[i] *= weights[i];
  }
  return scale * scale * total / 2;
}

// False if a subscript is out of bounds.
INLINE bool fill_table(Fit *fit, FitPoint *point, bool with_curvature) {
  const Fits *fits = fit->fits;
  const int count = UNKNOWNS_OF(fit);
  point->cost = INFINITY;
  point->is_smooth = false;
  for (int direction = 0; direction < count; direction += fits->directions) {
    const int64_t rows = call_formula(fit, point, direction);
    if (rows < 0) return false;
    fit->rows = rows;
  }
  const double robust_cost = fits->loss ? weigh_rows(fit, point->table, with_curvature) : 0;
  multiply_columns(fit, point);
  const double *last = products_of(fit, point, count);
  double slopes = 0;
  FOR_UNKNOWNS(k, fit) slopes += 0 * last[k] + 0 * products_of(fit, point, k)[k];
  point->cost = fits->loss ? robust_cost : last[count] / 2;
  point->is_smooth = slopes == 0;
  return true;
}

// Most trials are taken, so the Jacobian comes with the residuals.
STEP_FUNCTION bool evaluate_point(Fit *fit, FitPoint *point, bool with_curvature) {
  fit->evaluations++;
  for (;; fit->is_exact = true) {
    if (!fill_table(fit, point, with_curvature)) return false;
    if (fit->is_exact || (point->is_smooth && is_finite(point->cost))) return true;
  }
}

INLINE void survey_unknown(Fit *fit, int k, bool has_fallen) {
  const double x = fit->point.unknowns[k], start = fit->start[k], gradient = fit->gradient[k];
  const double squares = fit->squares[k] = products_of(fit, &fit->point, k)[k];
  const double largest = fit->largest_squares[k] = at_least(fit->largest_squares[k], squares);
  const double way = fabs(x - start), found = fit->offset_sizes[k];
  const double size = found > 0 ? at_least(way, found) : at_least(fabs(x), fabs(start));
  const double least =
      size > 0 ? at_most(PRICE_OF_DOUBLING * fit->point.cost / (size * size), 1e12 * largest) : 0;
  const bool at_lower = x <= fit->lower[k], at_upper = x >= fit->upper[k];
  fit->recent_squares[k] = at_least(at_least(SCALE_MEMORY * fit->recent_squares[k], squares), least);
  fit->travelled[k] = at_least(fit->travelled[k], way);
  if (has_fallen) fit->settled[k] = at_least(fabs(x), fit->travelled[k]);
  fit->held[k] = one_if((at_lower & (at_upper | (gradient > 0))) | (at_upper & (gradient < 0)));
}

INLINE void survey_unknowns(Fit *fit) {
  const double cost = fit->point.cost;
  const bool has_fallen = cost < (1 - NOTABLE_FALL) * fit->settled_cost;
  if (has_fallen) fit->settled_cost = cost;
  fit->slight_gains = has_fallen ? 0 : fit->slight_gains + (cost < fit->last_cost - fit->rounding);
  fit->last_cost = cost;
  fit->gradient = products_of(fit, &fit->point, UNKNOWNS_OF(fit));
  double scaled_squares = 0, motion = 0;
  int vanished = 0;
  FOR_UNKNOWNS(k, fit) {
    survey_unknown(fit, k, has_fallen);
    const double x = fit->point.unknowns[k], own = own_size(x, fit->travelled[k]);
    scaled_squares += fit->squares[k] * x * x;
    motion += fit->squares[k] * own * own;
    vanished += fit->held[k] == 0 && has_vanished(fit->squares[k], fit->largest_squares[k]);
  }
  const double epsilon = fit->epsilon, spread = epsilon * epsilon * scaled_squares;
  fit->rounding = 4 * (epsilon * cost + sqrt(spread) * sqrt(2 * cost / (double)fit->rows)) + spread;
  fit->noise = at_most(fit->rounding, sqrt(epsilon) * cost);
  fit->motion = motion;
  fit->vanished = vanished;
}

// The point must be smooth.
STEP_FUNCTION void survey_point(Fit *fit) { WITH_KNOWN_COUNT(fit, survey_unknowns(fit)); }

INLINE double nearest_point(const Fit *fit, int k, double value) {
  const double inside = at_least(at_most(value, fit->upper[k]), fit->lower[k]);
  return fit->fits->is_single ? (double)(float)inside : inside;
}

// As in solve/sizes.c. Gives whether it found any. It overwrites the corrected point.
STEP_FUNCTION bool find_offsets(Fit *fit) {
  const double *start = fit->point.unknowns, length = sqrt(2 * fit->point.cost);
  FitPoint *probe = &fit->corrected;
  bool has_offsets = false;
  FOR_UNKNOWNS(k, fit) {
    const double slope = sqrt(fit->squares[k]), reach = length / slope;
    const double above = fit->upper[k] - start[k], below = start[k] - fit->lower[k];
    const double move = above > below ? at_most(reach, above) : -at_most(reach, below);
    if (!(fabs(start[k]) > 3 * reach && fabs(move) > 16 * fit->epsilon * fabs(start[k]))) continue;
    FOR_UNKNOWNS(j, fit) probe->unknowns[j] = j == k ? nearest_point(fit, k, start[k] + move) : start[j];
    evaluate_point(fit, probe, false);
    if (!is_finite(probe->cost)) continue;
    const double *before = residuals_at(fit, &fit->point), *after = residuals_at(fit, probe);
    double changes = 0;
    FOR_ROWS(i, fit->rows) {
      const double change = weight_of_row(fit, i) * (after[i] - before[i]);
      changes += change * change;
    }
    const double reached = sqrt(changes) / slope;
    if (reached >= fabs(move) / 2) continue;
    fit->offset_sizes[k] = reached / 4;
    has_offsets = true;
  }
  return has_offsets;
}
