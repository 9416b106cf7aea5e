// The wide sum of a sweep: weights times columns, as three products of their TF32 parts. A sum of weights w
// times differences f - r is taken about a centre c, as (f - c) * sum(w) - sum(w * (r - c)). That keeps its
// digits if a fair share of the weight lies on the far side of c from f, which a fourth product measures.
namespace K(sweep) {
FUNCTION float weight_factor(const Arguments &a, whole row) { $weight_factor; }

struct SplitWeights {
  unsigned leading[32], rest[32], sizes[16];
};

struct Lanes {
  static constexpr float LEAST_FAR_SHARE = 0.125f;
  Totals totals;
  Fragment balance = {}; // the weight above the centre, less that below
  double weight[2] = {};
  float weight_size[2] = {};

  __device__ __forceinline__ Lanes(double (&room)[32 + 1]) : totals(room) {}

  __device__ __forceinline__ SplitWeights split(const Fragment &weights) {
    SplitWeights split;
    float of_tile[2] = {};
    UNROLLED for (int n = 0; n < 32; n++) {
      split.leading[n] = __float_as_uint(weights[n]) & 0xffffe000;
      split.rest[n] = __float_as_uint(s_sub(weights[n], __uint_as_float(split.leading[n])));
      of_tile[n / 2 % 2] += weights[n];
      weight_size[n / 2 % 2] += s_abs(weights[n]);
      if (n % 2) split.sizes[n / 2] = as_bfloats(s_abs(weights[n - 1]), s_abs(weights[n]));
    }
    UNROLLED for (int half = 0; half < 2; half++) weight[half] += of_tile[half];
    settle(split.leading);
    settle(split.rest);
    if (SIGN) settle(split.sizes);
    return split;
  }

  __device__ __forceinline__ void add_products(const Tile &tile, int number, const SplitWeights &weights) {
    Fragment sums;
    begin_products(sums);
    UNROLLED for (int product = 0; product < 24; product++) {
      // The small ones come first, since tensor cores cut off digits as they add.
      const int kind = product / 8, step = product % 8;
      const unsigned *own = (kind ? weights.leading : weights.rest) + 4 * step;
      add_tf32_product(sums, {own[0], own[2], own[1], own[3]},
                       describe_run(kind == 1 ? tile.lane_rest : tile.lane_leading, 2 * step), product > 0);
    }
#if $difference_sign
    UNROLLED for (int step = 0; step < 4; step++) {
      const unsigned *own = weights.sizes + 4 * step;
      add_bfloat_product(balance, {own[0], own[1], own[2], own[3]}, describe_run(tile.signs, 2 * step), true);
    }
#endif
    end_products();
    await_products(sums);
    if (SIGN) await_products(balance);
    totals.add(sums, number);
  }

  // Stores the sums, and returns whether they can be trusted.
  __device__ __forceinline__ bool finish(const Arguments &a, const Block &block) {
    bool trusted = true;
    totals.widen();
    UNROLLED for (int half = 0; half < 2; half++) {
      UNROLLED for (int apart = 1; apart < 4; apart *= 2) {
        weight[half] += exchange(weight[half], apart);
        weight_size[half] += exchange(weight_size[half], apart);
      }
      trusted &= weight_size[half] == 0 || weight_size[half] > LEAST_PLAIN_OPERAND;
    }
    EACH_FOUR {
      const whole lane = block.first_lane + four_at(group), row = block.row(a, half);
      if (lane >= $lanes || !block.has_row(a, half)) continue;
      const int count = (int)s_min_int(4, $lanes - lane);
      Four results = lane_four<false>(a, row, lane);
      EACH_IN_FOUR {
        double total = totals.wide[at];
        if (SIGN) {
          const double apart = (double)results.values[n] - lane_centres(a)[lane + min(n, count - 1)];
          const float far = (weight_size[half] - (apart > 0 ? balance[at] : -balance[at])) / 2;
          trusted &= apart == 0 || far >= LEAST_FAR_SHARE * weight_size[half];
          total = SIGN * (apart * weight[half] - total);
        }
        trusted &= s_is_finite(results.values[n] = (float)(total * weight_factor(a, row)));
      }
      store_lanes(a, block.part, row, lane, count, results);
    }
    return trusted;
  }
};
}
