// Dense algebra on column-major matrices, for small ones and for where there is no library. All but the first
// have one item.

// Column i of the lower triangle of A'A, or of AA'.
TEAM_ROUTINE(gram_column, double *gram; const double *matrix; int64_t rows, columns; bool of_rows) {
  if (a.of_rows) {
    double *target = a.gram + i * a.rows;
    FOR_LANES (k, i, a.rows) target[k] = 0;
    for (const double *column = a.matrix; column < a.matrix + a.rows * a.columns; column += a.rows) {
      const double factor = column[i];
      FOR_LANES (k, i, a.rows) target[k] += factor * column[k];
    }
    return;
  }
  for (int64_t j = i; j < a.columns; j++) {
    const double *left = a.matrix + i * a.rows, *right = a.matrix + j * a.rows;
    double total = 0;
    FOR_LANES_SUMMING (k, 0, a.rows, total) total += left[k] * right[k];
    total = team_sum(total);
    if (LANE == 0) a.gram[i * a.columns + j] = total;
  }
}

// Takes the products of four finished columns from four later ones, which start on the diagonal at `first`.
INLINE void subtract_tile(double *target, const double *source, int64_t n, int64_t first) {
  double factors[4][4];
  for (int j = 0; j < 4; j++)
    for (int k = 0; k < 4; k++) factors[j][k] = source[k * n + first + j];
  FOR_LANES (row, first, n) {
    const double p = source[row], q = source[n + row], r = source[2 * n + row], s = source[3 * n + row];
#define UPDATE(j)                                                                                              \
  target[j * n + row] =                                                                                        \
      target[j * n + row] - p * factors[j][0] - q * factors[j][1] - r * factors[j][2] - s * factors[j][3]
    UPDATE(0), UPDATE(1), UPDATE(2), UPDATE(3);
#undef UPDATE
  }
}

// The lower triangle becomes L; the upper is scratch. A pivot that is not positive leaves NaN.
TEAM_ROUTINE(factor_cholesky, double *matrix; int64_t n) {
  const int64_t n = a.n;
  for (int64_t j = 0; j < n; j++) {
    double *column = a.matrix + j * n;
    const int64_t tiled = j / 4 * 4 + 4 <= n ? j / 4 * 4 : 0;
    for (int64_t k = 0; k < tiled && j == tiled; k += 4) subtract_tile(column, a.matrix + k * n, n, j);
    team_sync();
    for (int64_t k = tiled; k < j; k++) {
      const double *source = a.matrix + k * n, factor = source[j];
      FOR_LANES (row, j, n) column[row] -= factor * source[row];
    }
    team_sync();
    const double inverse = 1 / sqrt(column[j]);
    team_sync();
    FOR_LANES (row, j, n) column[row] *= inverse;
    team_sync();
  }
}

ROUTINE(mark_failure, double *matrix; const int *failure) {
  if (*a.failure) *a.matrix = sqrt(-1.0);
}

TEAM_ROUTINE(substitute_triangle, const double *matrix; double *vector; int64_t n, stride;
             bool is_upper, transposed) {
  for (int64_t step = 0; step < a.n; step++) {
    const int64_t j = a.is_upper == a.transposed ? step : a.n - 1 - step;
    const int64_t from = a.is_upper ? 0 : j + 1, to = a.is_upper ? j : a.n;
    const double *column = a.matrix + j * a.stride;
    double known = 0;
    if (a.transposed) {
      FOR_LANES_SUMMING (k, from, to, known) known += column[k] * a.vector[k];
    }
    const double value = (a.vector[j] - team_sum(known)) / column[j];
    team_sync();
    if (LANE == 0) a.vector[j] = value;
    if (!a.transposed) {
      FOR_LANES (k, from, to) a.vector[k] -= value * column[k];
    }
    team_sync();
  }
}

// As in LAPACK, the reflector has a 1 at `first` that is not stored.
INLINE void reflect(const double *reflector, double weight, int64_t first, int64_t rows, double *vector) {
  double total = 0;
  FOR_LANES_SUMMING (k, first + 1, rows, total) total += reflector[k] * vector[k];
  total = weight * (team_sum(total) + vector[first]);
  team_sync();
  if (LANE == 0) vector[first] -= total;
  FOR_LANES (k, first + 1, rows) vector[k] -= total * reflector[k];
  team_sync();
}

TEAM_ROUTINE(factor_householder, double *matrix, *weights; int64_t rows, columns) {
  for (int64_t j = 0; j < a.columns && j < a.rows; j++) {
    double *column = a.matrix + j * a.rows, below = 0;
    FOR_LANES_SUMMING (k, j + 1, a.rows, below) below += column[k] * column[k];
    below = team_sum(below);
    const double top = column[j], diagonal = below == 0 ? top : -copysign(sqrt(top * top + below), top);
    const double weight = below == 0 ? 0 : (diagonal - top) / diagonal,
                 scale = below == 0 ? 0 : 1 / (top - diagonal);
    team_sync();
    FOR_LANES (k, j + 1, a.rows) column[k] *= scale;
    if (LANE == 0) column[j] = diagonal, a.weights[j] = weight;
    team_sync();
    for (int64_t later = j + 1; later < a.columns; later++)
      reflect(column, weight, j, a.rows, a.matrix + later * a.rows);
  }
}

TEAM_ROUTINE(apply_householder, const double *matrix, *weights; double *vector; int64_t rows, count) {
  for (int64_t j = 0; j < a.count; j++) reflect(a.matrix + j * a.rows, a.weights[j], j, a.rows, a.vector);
}
