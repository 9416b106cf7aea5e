// A sparse Jacobian.

ROUTINE(gather_row, Sparse matrix; const void *entries; const int32_t *source_starts, *sources;
        const double *weights; bool is_single) {
  const double weight = a.weights ? a.weights[i] : 1;
  for (int32_t k = a.matrix.row_starts[i]; k < a.matrix.row_starts[i + 1]; k++) {
    double total = 0;
    if (!a.source_starts)
      total = read_real(a.entries, a.is_single, a.sources[k]);
    else
      for (int32_t source = a.source_starts[k]; source < a.source_starts[k + 1]; source++)
        total += read_real(a.entries, a.is_single, a.sources[source]);
    a.matrix.values[k] = weight * total;
  }
}

ROUTINE(sparse_times, double *product; Sparse matrix; const double *vector) {
  double total = 0;
  for (int32_t k = a.matrix.row_starts[i]; k < a.matrix.row_starts[i + 1]; k++)
    total += a.matrix.values[k] * a.vector[a.matrix.columns[k]];
  a.product[i] = total;
}

TEAM_ROUTINE(sparse_transposed_times, double *product, *squares; Sparse matrix; const double *vector) {
  double product = 0, square = 0;
  FOR_FEW_LANES (k, a.matrix.column_starts[i], a.matrix.column_starts[i + 1]) {
    const double value = a.matrix.values[a.matrix.entries[k]];
    product += value * a.vector[a.matrix.rows[k]];
    square += value * value;
  }
  product = team_sum(product), square = team_sum(square);
  if (LANE == 0) a.product[i] = product;
  if (LANE == 0 && a.squares) a.squares[i] = square;
}
