// J'J of one fit on a GPU, as solve/each/products.c gives it on the CPU.
INLINE void multiply_columns(const Fit *fit, const FitPoint *point) {
  const double *table = point->table;
  double *products = point->products;
  const int64_t stride = fit->fits->stride, rows = fit->rows;
  const int count = UNKNOWNS + 1;
  if (UNKNOWNS <= FEW_UNKNOWNS) {
    const int few = UNKNOWNS <= FEW_UNKNOWNS ? count : 1;
    double sums[few][few] = {};
    ROW_LOOP for (int64_t i = 0; i < rows; i++) {
      double row[few];
      UNROLLED for (int j = 0; j < few; j++) row[j] = table[(j * stride + i) * SPACING];
      UNROLLED for (int j = 0; j < few; j++) UNROLLED for (int k = 0; k <= j; k++) sums[j][k] +=
          row[j] * row[k];
    }
    UNROLLED for (int j = 0; j < few; j++) UNROLLED for (int k = 0; k <= j; k++) products[j * count + k] =
        sums[j][k];
    return;
  }
  for (int j = 0; j < count; j++) {
    for (int k = 0; k <= j; k++) {
      double sum = 0;
      for (int64_t i = 0; i < rows; i++)
        sum += table[(j * stride + i) * SPACING] * table[(k * stride + i) * SPACING];
      products[j * count + k] = sum;
    }
  }
}
