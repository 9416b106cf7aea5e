// A narrow product reads a left operand for each multiply-add, and a CPU cannot read that fast. So one read
// takes two neighbours, of the terms or of the rows, into alternate lanes. They meet vectors that hold half as
// many columns, each twice.
enum { K(TWO_TERMS) = $left_along_depth, K(TWO_ROWS) = !K(TWO_TERMS), K(READS) = $tile_rows >> K(TWO_ROWS) };

FUNCTION vreal K(alternating)(const real *two) {
  whole both;
  __builtin_memcpy(&both, two, sizeof both);
  return (vreal)((vint_register){0} + both);
}

// Leaves an odd term, and returns how many it took.
FUNCTION int K(take_twos)(K(Left) left, const real *right, int depths, const K(Requests) * requests, int *sent,
                          K(Tile) sums) {
  vreal halves[K(READS)][2 * K(VECTORS)] = {0}, columns[$half_vectors];
#define TAKE_TWOS                                                                                              \
  {                                                                                                            \
    UNROLLED for (int h = 0; h < $half_vectors; h++) {                                                         \
      const vreal first = ((const vreal *)right)[h / 2],                                                       \
                  second = ((const vreal *)(right + K(TWO_TERMS) * K(RIGHT_STEP)))[h / 2];                     \
      columns[h] = h % 2 ? SHUFFLED(first, second, l % 2 * LANES + l / 2 + LANES / 2)                          \
                         : SHUFFLED(first, second, l % 2 * LANES + l / 2);                                     \
    }                                                                                                          \
    UNROLLED for (int r = 0; r < K(READS); r++) {                                                              \
      /* Rows past the last repeat it, so the first of two is found from the second. */                        \
      const vreal two = K(alternating)(K(TWO_ROWS) ? K(left_of)(left, 2 * r + 1) - 1 : K(left_of)(left, r));   \
      UNROLLED for (int h = 0; h < $half_vectors; h++) halves[r][h] += two * columns[h];                       \
    }                                                                                                          \
    left = K(later)(left, 1 + K(TWO_TERMS));                                                                   \
    right += (1 + K(TWO_TERMS)) * K(RIGHT_STEP);                                                               \
  }
  int steps = depths >> K(TWO_TERMS);
  for (; steps >= 2; steps -= 2) {
    *sent = K(send)(requests, *sent, 1 + K(TWO_TERMS));
    K(look_down)(left, steps << K(TWO_TERMS), 2 << K(TWO_TERMS));
    TAKE_TWOS TAKE_TWOS
  }
  if (steps) TAKE_TWOS
#undef TAKE_TWOS
  UNROLLED for (int r = 0; r < K(READS); r++) UNROLLED for (int v = 0; v < K(VECTORS); v++) {
    const vreal even = SHUFFLED(halves[r][2 * v], halves[r][2 * v + 1], 2 * l),
                odd = SHUFFLED(halves[r][2 * v], halves[r][2 * v + 1], 2 * l + 1);
    if (K(TWO_ROWS))
      sums[2 * r][v] = even, sums[2 * r + 1][v] = odd;
    else
      sums[r][v] = even + odd;
  }
  return depths & ~K(TWO_TERMS);
}
