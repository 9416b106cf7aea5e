// The damped least-squares step. The normal equations serve while their pivots keep enough digits. Otherwise
// the columns of the Jacobian are made orthogonal, which does not square its condition, and gives the same
// factors.

// The least pivot as a share of its diagonal element. A solution then has about nine digits.
#define LEAST_PIVOT 1e-7
#define LEAST_DAMPING 1e-22

INLINE double *factor_row(const Fit *fit, int row) {
  return fit->factor + (int64_t)row * (UNKNOWNS_OF(fit) + 1);
}

// The row after the last unknown is for the right side. An unknown that is held gets an inverse pivot of 0. The
// updates that follow a pivot do not wait for each other.
INLINE bool eliminate(const int count, const double *__restrict products, const double *__restrict damping,
                      const double *__restrict held, double *__restrict factor, double *__restrict inverse,
                      double *__restrict column) {
  const int64_t pitch = count + 1;
  bool is_sound = true;
  WRITTEN_OUT for (int i = 0; i <= count; i++) {
    WRITTEN_OUT for (int k = 0; k <= i; k++) factor[i * pitch + k] = products[i * pitch + k];
  }
  WRITTEN_OUT for (int j = 0; j < count; j++) {
    const double pivot = factor[j * pitch + j] + damping[j], reciprocal = held[j] != 0 ? 0 : 1 / pivot;
    inverse[j] = reciprocal;
    is_sound &= held[j] != 0 || pivot > LEAST_PIVOT * products[j * pitch + j];
    WRITTEN_OUT for (int i = j + 1; i <= count; i++) {
      double *row = factor + i * pitch;
      if (i < count) column[i] = row[j];
      const double share = row[j] *= reciprocal;
      WRITTEN_OUT for (int k = j + 1; k <= i - (i == count); k++) row[k] -= share * column[k];
    }
  }
  return is_sound;
}

INLINE double dot_rows(const double *a, const double *b, int64_t rows) {
  double total = 0;
  FOR_ROWS_SUMMING(i, rows, total) total += a[i] * b[i];
  return total;
}

// Modified Gram-Schmidt on the Jacobian above the roots of the damping, with the target as its last column.
STEP_FUNCTION void orthogonalise(Fit *fit, const double *given_step) {
  const int count = UNKNOWNS_OF(fit);
  const int64_t rows = fit->rows + count;
  for (int j = 0; j <= count; j++) {
    const double *from = column_of(fit, fit->point.table, j);
    double *to = column_of(fit, fit->work, j);
    FOR_ROWS(i, fit->rows) to[i] = from[i];
    FOR_UNKNOWNS(k, fit) to[(fit->rows + k) * SPACING] = k == j ? sqrt(fit->damping[k]) : 0;
  }
  for (int j = 0; j < count; j++) {
    const double *own = column_of(fit, fit->work, j);
    double *target = column_of(fit, fit->work, count);
    if (given_step && given_step[j] != 0) FOR_ROWS(i, fit->rows) target[i] += given_step[j] * own[i];
  }
  for (int j = 0; j < count; j++) {
    const double *own = column_of(fit, fit->work, j);
    fit->inverse[j] = fit->held_in_step[j] != 0 ? 0 : 1 / dot_rows(own, own, rows);
    for (int k = j + 1; k <= count; k++) {
      double *later = column_of(fit, fit->work, k);
      const double share = factor_row(fit, k)[j] = dot_rows(own, later, rows) * fit->inverse[j];
      FOR_ROWS(i, rows) later[i] -= share * own[i];
    }
  }
}

// Each element is written once, since a vector read of what was just written in pieces would stall.
INLINE void substitute_backwards(const int count, const double *__restrict factor, const double *given,
                                 double *vector) {
  WRITTEN_OUT for (int k = count - 1; k >= 0; k--) {
    double rest = given[k];
    WRITTEN_OUT for (int j = count - 1; j > k; j--) rest -= factor[(int64_t)j * (count + 1) + k] * vector[j];
    vector[k] = rest;
  }
}

INLINE void substitute_both_ways(const int count, const double *__restrict factor,
                                 const double *__restrict inverse, double *__restrict vector) {
  WRITTEN_OUT for (int j = 0; j < count; j++) {
    double rest = vector[j];
    WRITTEN_OUT for (int k = 0; k < j; k++) rest -= factor[(int64_t)j * (count + 1) + k] * vector[k];
    vector[j] = rest;
  }
  WRITTEN_OUT for (int j = 0; j < count; j++) vector[j] *= inverse[j];
  substitute_backwards(count, factor, vector, vector);
}

// In place, with the last factors.
STEP_FUNCTION void solve_again(Fit *fit, double *vector) {
  WITH_KNOWN_COUNT(fit, substitute_both_ways(UNKNOWNS_OF(fit), fit->factor, fit->inverse, vector));
}

INLINE double product_of_columns(const Fit *fit, int j, int k) {
  return j < k ? products_of(fit, &fit->point, k)[j] : products_of(fit, &fit->point, j)[k];
}

INLINE void take_solution(Fit *fit) {
  substitute_backwards(UNKNOWNS_OF(fit), fit->factor, factor_row(fit, UNKNOWNS_OF(fit)), fit->solution);
}

INLINE void solve_normal_equations(Fit *fit, double factor) {
  FOR_UNKNOWNS(k, fit) {
    fit->damping[k] = at_least(at_most((fit->scales[k] > 0 ? fit->scales[k] : 1) * factor, 1e300), 1e-300);
  }
  fit->is_delicate = !eliminate(UNKNOWNS_OF(fit), fit->point.products, fit->damping, fit->held_in_step,
                                fit->factor, fit->inverse, fit->solution);
  take_solution(fit);
}

// Sets the solution, which is minus the step. Those that are held take `given_step`, unless that is NULL.
STEP_FUNCTION void solve_damped(Fit *fit, double factor, const double *scales, const double *held,
                                const double *given_step) {
  fit->scales = scales;
  fit->held_in_step = held;
  WITH_KNOWN_COUNT(fit, solve_normal_equations(fit, factor));
  if (fit->is_delicate) {
    orthogonalise(fit, given_step);
    take_solution(fit);
  }
  if (fit->is_delicate || !given_step) return;
  FOR_UNKNOWNS(j, fit) {
    fit->solution[j] = fit->gradient[j];
    FOR_UNKNOWNS(k, fit) fit->solution[j] += product_of_columns(fit, j, k) * given_step[k];
  }
  solve_again(fit, fit->solution);
}

// J times the vector, in the first column of the work table.
STEP_FUNCTION double *apply_jacobian(const Fit *fit, const double *vector) {
  double *product = fit->work;
  FOR_ROWS(i, fit->rows) product[i] = 0;
  FOR_UNKNOWNS(k, fit) {
    const double *column = column_of(fit, fit->point.table, k), share = vector[k];
    FOR_ROWS(i, fit->rows) product[i] += share * column[i];
  }
  return product;
}

// The square of J times the vector.
INLINE double length_of(const Fit *fit, const double *vector) {
  if (fit->is_delicate) {
    const double *product = apply_jacobian(fit, vector);
    return dot_rows(product, product, fit->rows);
  }
  double total = 0;
  FOR_UNKNOWNS(j, fit) {
    const double *products = products_of(fit, &fit->point, j);
    double across = 0;
    for (int k = 0; k < j; k++) across += products[k] * vector[k];
    total += vector[j] * (2 * across + products[j] * vector[j]);
  }
  return total;
}

INLINE double dot_unknowns(const Fit *fit, const double *a, const double *b) {
  double total = 0;
  FOR_UNKNOWNS(k, fit) total += a[k] * b[k];
  return total;
}
