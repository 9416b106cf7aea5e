// One fit from its start to its results.

// `state` has FIT_STATE_SIZE elements, and `tables` has TABLE_COUNT of them.
INLINE void lay_out_fit(Fit *fit, const Fits *fits, double *state, double *tables, char *scratch) {
  fit->unknowns = fits->unknowns;
  const int count = UNKNOWNS_OF(fit);
  const int64_t table_size = (count + FURTHER_COLUMNS) * fits->stride * SPACING,
                square = (int64_t)(count + 1) * (count + 1);
  fit->fits = fits;
  fit->scratch = scratch;
  fit->epsilon = fits->is_single ? 0x1p-23 : 0x1p-52;
  double **const vectors[FIT_VECTORS] = {&fit->point.unknowns,
                                         &fit->trial.unknowns,
                                         &fit->corrected.unknowns,
                                         &fit->start,
                                         &fit->lower,
                                         &fit->upper,
                                         &fit->travelled,
                                         &fit->offset_sizes,
                                         &fit->settled,
                                         &fit->squares,
                                         &fit->largest_squares,
                                         &fit->recent_squares,
                                         &fit->even,
                                         &fit->held,
                                         &fit->damping,
                                         &fit->solution,
                                         &fit->step,
                                         &fit->pinned,
                                         &fit->spare,
                                         &fit->inverse};
  for (int n = 0; n < FIT_VECTORS; n++, state += count) *vectors[n] = state;
  FitPoint *const points[] = {&fit->point, &fit->trial, &fit->corrected};
  for (int n = 0; n < TABLE_COUNT - 1; n++, state += square, tables += table_size) {
    points[n]->products = state;
    points[n]->table = tables;
  }
  fit->factor = state;
  fit->work = tables;
}

INLINE int64_t flat_place(const Fits *fits, int64_t number, int unknown) {
  const FlatPlace *place = &fits->places[unknown];
  int64_t position = place->first;
  for (int n = 0; n < fits->index_count - 1; number /= fits->extents[n++])
    position += number % fits->extents[n] * place->steps[n];
  return position + number * place->steps[fits->index_count - 1];
}

// Gives the number of unknowns that are not fixed.
INLINE int take_start(Fit *fit) {
  const Fits *fits = fit->fits;
  int free_count = 0;
  FOR_UNKNOWNS(k, fit) {
    const int64_t place = flat_place(fits, fit->number, k);
    fit->lower[k] = fits->lower ? fits->lower[place] : -INFINITY;
    fit->upper[k] = fits->upper ? fits->upper[place] : INFINITY;
    const bool is_fixed = fit->lower[k] == fit->upper[k];
    fit->point.unknowns[k] = is_fixed ? fit->lower[k] : fits->flat[place];
    free_count += !is_fixed;
  }
  return free_count;
}

// Why the fit cannot be made, or GOES_ON.
INLINE int evaluate_start(Fit *fit, int free_count) {
  const Fits *fits = fit->fits;
  if (is_fit_cancelled(fit)) return STOP_INTERRUPTED;
  if (fits->earlier_stop && fits->earlier_stop[fit->number] >= STOP_NOT_FINITE) return STOP_NOT_FINITE;
  if (!evaluate_point(fit, &fit->point, !fits->searches)) return STOP_OUT_OF_BOUNDS;
  fit->counted_rows = fit->rows - (fits->omitted ? fits->omitted[fit->number] : 0);
  if (!is_finite(fit->point.cost)) return STOP_NOT_FINITE;
  if (fit->counted_rows < free_count || !fit->counted_rows) return STOP_TOO_FEW;
  const double *residuals = residuals_at(fit, &fit->point);
  if (fit->point.cost == 0) FOR_ROWS(i, fit->rows) if (residuals[i] != 0) return STOP_UNDERFLOW;
  return fit->point.is_smooth || fit->point.cost <= fits->target_cost ? GOES_ON : STOP_NO_DERIVATIVE;
}

// Leaves a column of the inverse of J'J in `spare`, and gives its variance. As in solve/covariance.c, that is
// NaN if it owes much to the trace of damping.
INLINE double variance_in_column(Fit *fit, int unknown) {
  double *column = fit->spare, owed = 0;
  FOR_UNKNOWNS(k, fit) column[k] = one_if(k == unknown);
  substitute_both_ways(UNKNOWNS_OF(fit), fit->factor, fit->inverse, column);
  FOR_UNKNOWNS(k, fit) owed += fit->damping[k] * column[k] * column[k];
  return owed <= 0.01 * column[unknown] ? column[unknown] + owed : NO_NUMBER;
}

STEP_FUNCTION double solve_for_variance(Fit *fit, int unknown) {
  double variance;
  WITH_KNOWN_COUNT(fit, variance = variance_in_column(fit, unknown));
  return variance;
}

// An element that has no variance has no covariance either.
INLINE void finish_covariance(const Fit *fit, double *matrix) {
  const int64_t count = UNKNOWNS_OF(fit);
  FOR_UNKNOWNS(j, fit) {
    for (int k = 0; k < j; k++) {
      const bool is_defined = is_finite(matrix[j * count + j] + matrix[k * count + k]);
      matrix[k * count + j] = matrix[j * count + k] = is_defined ? matrix[j * count + k] : NO_NUMBER;
    }
  }
}

STEP_FUNCTION void give_errors(Fit *fit, bool has_point, int64_t dof) {
  const Fits *fits = fit->fits;
  const int64_t count = UNKNOWNS_OF(fit);
  double *matrix = fits->covariance ? fits->covariance + fit->number * count * count : NULL;
  const double scale = fits->absolute_sigma ? 1 : dof > 0 ? 2 * fit->point.cost / (double)dof : NO_NUMBER;
  if (has_point && fits->loss && fits->searches) {
    evaluate_point(fit, &fit->point, true);
    fit->evaluations--;
  }
  has_point = has_point && fit->point.is_smooth;
  FOR_UNKNOWNS(k, fit) {
    fit->held[k] = one_if(fit->lower[k] == fit->upper[k]);
    fit->squares[k] = has_point ? products_of(fit, &fit->point, k)[k] : 0;
  }
  const double trace = at_least(10 * LEAST_DAMPING, 1000 * fit->epsilon * fit->epsilon);
  if (has_point) solve_damped(fit, trace, fit->squares, fit->held, NULL);
  FOR_UNKNOWNS(j, fit) {
    const bool is_fixed = fit->held[j] != 0, is_solved = has_point && !is_fixed;
    const double plain = is_solved ? solve_for_variance(fit, j) : NO_NUMBER;
    const double variance = is_fixed ? 0 : scale * plain;
    if (fits->errors) fits->errors[flat_place(fits, fit->number, j)] = sqrt(variance);
    for (int k = 0; matrix && k <= j; k++)
      matrix[j * count + k] = k == j ? variance : is_solved ? scale * fit->spare[k] : 0;
  }
  if (matrix) finish_covariance(fit, matrix);
}

STEP_FUNCTION void make_fit(Fit *fit, int64_t number) {
  const Fits *fits = fit->fits;
  fit->number = number;
  fit->iterations = fit->evaluations = 0;
  fit->counted_rows = 0;
  fit->is_exact = false;
  fit->point.cost = NO_NUMBER;
  const int free_count = take_start(fit);
  fit->stop = evaluate_start(fit, free_count);
  const bool is_made = fit->stop == GOES_ON;
  fit->first_cost = is_made ? fit->point.cost : NO_NUMBER;
  if (is_made && fits->searches && !stops_at_cost(fit)) descend(fit);
  // What was decided since then rests on evaluations that failed.
  if (is_fit_cancelled(fit)) fit->stop = STOP_INTERRUPTED;
  if (is_made && fits->searches) FOR_UNKNOWNS(k, fit) {
      fits->flat[flat_place(fits, number, k)] = fit->point.unknowns[k];
    }
  const int64_t dof = fit->counted_rows - free_count;
  if (fits->cost) fits->cost[number] = is_made ? fit->point.cost : NO_NUMBER;
  if (fits->errors || fits->covariance) give_errors(fit, is_made, dof);
  if (fits->first_cost) fits->first_cost[number] = fit->first_cost;
  if (fits->converged) fits->converged[number] = fit->stop >= STOP_ZERO_COST && fit->stop <= STOP_ROUNDING;
  if (fits->iterations) fits->iterations[number] = fit->iterations;
  if (fits->evaluations) fits->evaluations[number] = fit->evaluations;
  if (fits->dof) fits->dof[number] = dof;
  fits->stop[number] = fit->stop;
}
