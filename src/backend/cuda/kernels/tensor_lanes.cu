// The wide sum of a sweep: weights times columns, as three products of their TF32 parts. A sum of differences f
// - r keeps its digits if a fair share of the weight lies on the far side of the centre from f, which a fourth
// product measures.
namespace K(sweep) {
struct SplitWeights {
  unsigned leading[32], rest[32], sizes[16];
};

struct Lanes {
  static constexpr float LEAST_FAR_SHARE = 0.125f;
  Totals totals;
  Fragment balance = {}; // the weight above the centre, less that below
  Weights of_rows;

  __device__ __forceinline__ Lanes(double (&room)[32 + 1]) : totals(room) {}

  __device__ __forceinline__ SplitWeights split(const Fragment &weights) {
    SplitWeights split;
    float of_tile[2] = {};
    UNROLLED for (int n = 0; n < 32; n++) {
      split.leading[n] = __float_as_uint(weights[n]) & 0xffffe000;
      split.rest[n] = __float_as_uint(s_sub(weights[n], __uint_as_float(split.leading[n])));
      of_tile[n / 2 % 2] += weights[n];
      of_rows.sizes[n / 2 % 2] += s_abs(weights[n]);
      if (n % 2) split.sizes[n / 2] = as_bfloats(s_abs(weights[n - 1]), s_abs(weights[n]));
    }
    UNROLLED for (int half = 0; half < 2; half++) of_rows.totals[half] += of_tile[half];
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

  // Whether in some lane of the warp, nearly all weight so far lies on one side of the centre.
  __device__ __forceinline__ bool is_lopsided() const {
    float sizes[2];
    UNROLLED for (int half = 0; half < 2; half++) sizes[half] = (float)sum_of_line(of_rows.sizes[half]);
    bool is_on_one_side = false;
    UNROLLED for (int n = 0; n < 32; n++) is_on_one_side |=
        s_abs(balance[n]) > (1 - 2 * LEAST_FAR_SHARE) * sizes[n / 2 % 2];
    return __any_sync(ALL, is_on_one_side);
  }

  // Stores the sums, and returns whether they can be trusted.
  __device__ __forceinline__ bool finish(const Arguments &a, const Block &block) {
    float room[32 + 1], *balances = outside_registers(room);
    UNROLLED for (int n = 0; n < 32; n++) balances[n] = balance[n];
    totals.widen();
    return of_rows.finish(a, block, totals.wide, [&](int at, double, double apart, float size) {
      return (size - (apart > 0 ? balances[at] : -balances[at])) / 2 >= LEAST_FAR_SHARE * size;
    });
  }
};
}
