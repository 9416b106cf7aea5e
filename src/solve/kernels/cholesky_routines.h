// The damping of the normal equations.

ROUTINE(damp_diagonal, double *matrix; const double *damping) {
  a.matrix[i * (a.head.count + 1)] += a.damping ? a.damping[i] : 1;
}

TEAM_ROUTINE(undamp_column, double *scaled; const double *matrix, *damping; int64_t rows) {
  const double factor = 1 / sqrt(a.damping[i]);
  FOR_LANES (row, i * a.rows, (i + 1) * a.rows) a.scaled[row] = factor * a.matrix[row];
}

ROUTINE(undamp_vector, double *to; const double *from, *damping) { a.to[i] = a.from[i] / a.damping[i]; }
