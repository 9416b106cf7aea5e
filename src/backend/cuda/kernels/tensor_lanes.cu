// The wide sum of a sweep: weights times columns, as three products of their TF32 parts. A sum of weights w times
// differences f - r is taken about a centre c, as (f - c) * sum(w) - sum(w * (r - c)). That keeps its digits if a
// fair share of the weight lies on the far side of c from f, which a fourth product measures.
namespace K(sweep) {
FUNCTION float lane_step(const Arguments &a, float left, float right, float fixed) { $lane_step; }
FUNCTION void store_lanes(const Arguments &a, whole part, whole row, whole position, int count, Four sums) {
  $store_lanes;
}

struct Lanes {
  static constexpr int NARROW_TILES = 32;
  static constexpr float LEAST_FAR_SHARE = 0.125f;
  Fragment totals = {}, balance = {}; // the latter: the weight above the centre, less that below
  double *wide_totals, weight[2] = {};
  float weight_size[2] = {};

  __device__ __forceinline__ Lanes(double *room) : wide_totals(room) {
    UNROLLED for (int n = 0; n < 32; n++) wide_totals[n] = 0;
  }

  __device__ __forceinline__ void add_products(const Tile &tile, const Fragment &weights) {
    unsigned leading[32], rest[32], sizes[16];
    float of_tile[2] = {};
    UNROLLED for (int n = 0; n < 32; n++) {
      leading[n] = __float_as_uint(weights[n]) & 0xffffe000;
      rest[n] = __float_as_uint(s_sub(weights[n], __uint_as_float(leading[n])));
      of_tile[n / 2 % 2] += weights[n];
      weight_size[n / 2 % 2] += s_abs(weights[n]);
      if (n % 2) sizes[n / 2] = as_bfloats(s_abs(weights[n - 1]), s_abs(weights[n]));
    }
    Fragment sums;
    settle(leading);
    settle(rest);
    if (SIGN) settle(sizes);
    begin_products(sums);
    UNROLLED for (int product = 0; product < 24; product++) {
      // The small ones come first, since tensor cores cut off digits as they add.
      const int kind = product / 8, step = product % 8;
      const unsigned *own = (kind ? leading : rest) + 4 * step;
      add_tf32_product(sums, {own[0], own[2], own[1], own[3]},
                       describe_matrix(kind == 1 ? tile.lane_rest[2 * step] : tile.lane_leading[2 * step], RUN_BYTES),
                       product > 0);
    }
#if $difference_sign
    UNROLLED for (int step = 0; step < 4; step++) {
      const unsigned *own = sizes + 4 * step;
      add_bfloat_product(balance, {own[0], own[1], own[2], own[3]}, describe_matrix(tile.signs[2 * step], RUN_BYTES), true);
    }
#endif
    end_products();
    await_products(sums);
    if (SIGN) await_products(balance);
    UNROLLED for (int n = 0; n < 32; n++) totals[n] += sums[n];
    UNROLLED for (int half = 0; half < 2; half++) weight[half] += of_tile[half];
  }

  // Returns whether the sums of the warp are finite.
  template <bool QUICK>
  FUNCTION bool take_directly(const Arguments &a, const Block &block, whole first, const float *weights,
                              Fragment &sums) {
    Four fixed[4][2];
    EACH_FOUR {
      if (SIGN) fixed[group][half] = lane_four<false>(a, block.rows[half], block.first_lane + four_at(group));
      EACH_IN_FOUR sums[at] = 0;
    }
    const int count = (int)s_min_int(TILE, block.high - first);
    _Pragma("unroll (QUICK ? 2 : 1)") for (int column = 0; column < count; column++) {
      float own[2];
      UNROLLED for (int half = 0; half < 2; half++) own[half] =
          __shfl_sync(0xffffffff, weights[place_in_fragment(column / 16, half, column % 4)], column / 4, 4);
      UNROLLED for (int group = 0; group < 4; group++) {
        const Four right = lane_four<true>(a, first + column, block.first_lane + four_at(group));
        UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR {
          const float r = right.values[n], f = SIGN ? fixed[group][half].values[n] : 0;
          sums[at] += QUICK ? own[half] * (SIGN > 0 ? s_sub(f, r) : SIGN < 0 ? s_sub(r, f) : r) : lane_step(a, own[half], r, f);
        }
      }
    }
    float poison = 0;
    UNROLLED for (int n = 0; n < 32; n++) poison += sums[n] * 0;
    return __all_sync(0xffffffff, poison == 0);
  }

  __device__ __forceinline__ void add_directly(const Arguments &a, const Block &block, whole first,
                                               const Fragment &weights) {
    float room[32 + 1], *indexed = outside_registers(room);
    UNROLLED for (int n = 0; n < 32; n++) indexed[n] = weights[n];
    Fragment sums;
    if (RARELY(!take_directly<true>(a, block, first, indexed, sums))) take_directly<false>(a, block, first, indexed, sums);
    UNROLLED for (int n = 0; n < 32; n++) totals[n] += sums[n];
  }

  __device__ __forceinline__ void widen_after(int tile, const Block &block) {
    if ((tile + 1) % NARROW_TILES != 0 && tile + 1 < block.tiles_taken) return;
    UNROLLED for (int n = 0; n < 32; n++) {
      wide_totals[n] += totals[n];
      totals[n] = 0;
    }
  }

  // Stores the sums, and returns whether they can be trusted.
  template <bool QUICK> __device__ __forceinline__ bool finish(const Arguments &a, const Block &block) {
    bool trusted = true;
    UNROLLED for (int half = 0; half < 2; half++) {
      UNROLLED for (int apart = 1; apart < 4; apart *= 2) {
        weight[half] += exchange(weight[half], apart);
        weight_size[half] += exchange(weight_size[half], apart);
      }
      trusted &= weight_size[half] == 0 || weight_size[half] > LEAST_PLAIN_OPERAND;
    }
    EACH_FOUR {
      const whole lane = block.first_lane + four_at(group);
      if (lane >= $lanes || !block.has_row[half]) continue;
      const int count = (int)s_min_int(4, $lanes - lane);
      Four results = QUICK && SIGN ? lane_four<false>(a, block.rows[half], lane) : Four{};
      EACH_IN_FOUR {
        double total = wide_totals[at];
        if (QUICK && SIGN) {
          const double apart = (double)results.values[n] - lane_centres(a)[lane + min(n, count - 1)];
          const float far = (weight_size[half] - (apart > 0 ? balance[at] : -balance[at])) / 2;
          trusted &= apart == 0 || far >= LEAST_FAR_SHARE * weight_size[half];
          total = SIGN * (apart * weight[half] - total);
        }
        trusted &= s_is_finite(results.values[n] = (float)total);
      }
      store_lanes(a, block.part, block.rows[half], lane, count, results);
    }
    return trusted;
  }
};
}
