// The results of a sweep's wide sum. A sum of weights w times differences f - r is taken about a centre c, as
// (f - c) * sum(w) - sum(w * (r - c)).
namespace K(sweep) {
FUNCTION float weight_factor(const Arguments &a, whole row) { $weight_factor; }

// Stores result(at, half, lane, f) for each of the thread's sums. The loop is not written out, which spares
// compile time, so what `result` reads lies outside the registers.
template <typename Result>
FUNCTION void store_wide_sums(const Arguments &a, const Block &block, Result result) {
  COLD_LOOP for (int four = 0; four < 8; four++) {
    const int group = four / 2, half = four % 2;
    const whole lane = block.first_lane + four_at(group), row = block.row(a, half);
    if (lane >= $lanes || !block.has_row(a, half)) continue;
    const int count = (int)s_min_int(4, $lanes - lane);
    Four results = lane_four<false>(a, row, lane);
    EACH_IN_FOUR results.values[n] = result(at, half, lane + min(n, count - 1), results.values[n]);
    store_lanes(a, block.part, row, lane, count, results);
  }
}

// Of the thread's two rows.
struct Weights {
  double totals[2] = {};
  float sizes[2] = {};

  // Stores the sums from their products with r - c, and returns whether they can be trusted. That is for
  // keeps_digits(at, sum, f - c, sum(|w|)) to tell.
  template <typename Test>
  __device__ __forceinline__ bool finish(const Arguments &a, const Block &block, const double *products,
                                         Test keeps_digits) {
    bool trusted = true;
    UNROLLED for (int half = 0; half < 2; half++) {
      totals[half] = sum_of_line(totals[half]), sizes[half] = (float)sum_of_line(sizes[half]);
      trusted &= sizes[half] == 0 || sizes[half] > LEAST_PLAIN_OPERAND;
    }
    store_wide_sums(a, block, [&](int at, int half, whole lane, float fixed) {
      const double apart = SIGN ? (double)fixed - lane_centres(a)[lane] : 0;
      const double sum = SIGN ? SIGN * (apart * (half ? totals[1] : totals[0]) - products[at]) : products[at];
      const float result = (float)(sum * weight_factor(a, block.row(a, half)));
      trusted &=
          s_is_finite(result) && (apart == 0 || keeps_digits(at, sum, apart, half ? sizes[1] : sizes[0]));
      return result;
    });
    return trusted;
  }
};
}
