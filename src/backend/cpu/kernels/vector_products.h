// Small products of operands that are in the cache:
//
//   sums[line][v] = sum[term](numbers[line * line_step + term * term_step] * vectors[term][v])
//
// The terms are added in order, as a pair tile adds them.
typedef struct {
  const real *numbers;
  whole line_step, term_step;
  const vreal *vectors;
  vreal *sums;
  int lines, terms, width; // the last counts the vectors of a term, and the sums of a line
} SmallProduct;

// Returns the sum of all its results.
FUNCTION vreal multiply_small_tile(const SmallProduct p, int line, int first, const int height,
                                   const int width) {
  const real *numbers[8];
  vreal sums[8][3], all = {0};
  UNROLLED for (int r = 0; r < height; r++) {
    numbers[r] = p.numbers + s_min_int(line + r, p.lines - 1) * p.line_step;
    UNROLLED for (int v = 0; v < width; v++) sums[r][v] = v_splat(0);
  }
  const vreal *vectors = p.vectors + first, *end = vectors + p.terms * p.width;
  whole at = 0;
  _Pragma("GCC unroll 2") do {
    UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0; v < width; v++) sums[r][v] +=
        v_splat(numbers[r][at]) * vectors[v];
    at += p.term_step;
  }
  while ((vectors += p.width) != end);
  UNROLLED for (int r = 0; r < height; r++) {
    vreal *place = p.sums + s_min_int(line + r, p.lines - 1) * p.width + first, own = sums[r][0];
    UNROLLED for (int v = 0; v < width; v++) place[v] = sums[r][v];
    UNROLLED for (int v = 1; v < width; v++) own += sums[r][v];
    all += own;
  }
  return all;
}

// Returns whether the results are finite. There must be a term, and two vectors.
COLD_FUNCTION int multiply_small(const SmallProduct *product) {
  const SmallProduct p = *product;
  const int tall = VECTOR_BYTES == 64 ? 8 : 6, low = VECTOR_BYTES == 64 ? 8 : 4;
  const int in_threes = p.width - (3 - p.width % 3) % 3 * 2;
  vreal all = {0};
  for (int line = 0; line < p.lines; line += low)
    for (int first = 0; first < in_threes; first += 3) all += multiply_small_tile(p, line, first, low, 3);
  for (int line = 0; line < p.lines; line += tall)
    for (int first = in_threes; first < p.width; first += 2)
      all += multiply_small_tile(p, line, first, tall, 2);
  return v_is_finite(all);
}
