// The inner sums of a tile, from products of the float16 parts of directions. A sum that may have lost digits
// is computed again as written.
namespace K(sweep) {
// Registers would be faster, but the assembler of CUDA 13.0 overwrites a left matrix that they hold across a
// loop.
struct SplitRows {
  unsigned leading[2 * STEPS][$task_rows][4], rest[2 * STEPS][$task_rows][4];
};

// The descriptions of both sides' leading parts and rests, for each step.
struct Matrices {
  unsigned long long left[STEPS][2], right[STEPS][2];

  __device__ __forceinline__ Matrices(const SplitRows &rows, const Tile &tile) {
    constexpr unsigned RUN = sizeof rows.leading[0] / 16;
    // Known to be the same in a warp, it stays out of the registers of its threads.
    const unsigned top = __shfl_sync(ALL, threadIdx.x / 128 * 64, 0);
    const unsigned long long first = describe_matrix(rows.leading[0][top], 16 * RUN);
    UNROLLED for (int step = 0; step < STEPS; step++) UNROLLED for (int part = 0; part < 2; part++) {
      left[step][part] = first + 2 * (part * STEPS + step) * RUN;
      right[step][part] = describe_run(part ? tile.rest : tile.leading, 2 * step);
    }
  }
};

struct Inner {
  static constexpr float UNIT = LINE_LENGTH * LINE_LENGTH, TOO_CLOSE = 0.7f * UNIT;
  static constexpr float LEAST_PRODUCT = 0x1p-17f * UNIT; // outweighs what tiny elements lose
  float lengths[2], excesses[2];
  int close_tiles = 0; // in which the four warps have found pairs too close for the quick form
  int repairs = 0;     // tiles in which the warp has made any

  __device__ __forceinline__ Inner(const Arguments &a, const Block &block, SplitRows &rows) {
    COLD_LOOP for (int half = 0; half < 2; half++) {
      const SplitLine line = split_line<false>(a, block.row(a, half));
      UNROLLED for (int run = 0; run < 2 * STEPS; run++) {
        rows.leading[run][own_row(half)][threadIdx.x % 4] = line.leading[run];
        rows.rest[run][own_row(half)][threadIdx.x % 4] = line.rest[run];
      }
      if (half == 0) lengths[0] = line.length, excesses[0] = line.excess;
      lengths[1] = line.length, excesses[1] = line.excess;
    }
    publish_to_tensor_cores();
    __syncthreads();
  }

  // Three of the four products, in one sum. The small ones come first, since tensor cores cut off digits as
  // they add.
  FUNCTION void find_cosines(const SplitRows &rows, const Tile &tile, Fragment &sums) {
    const Matrices matrices(rows, tile);
    begin_products(sums);
    UNROLLED for (int kind = 0; kind < 3; kind++) UNROLLED for (int step = 0; step < STEPS; step++)
        add_half_product(sums, matrices.left[step][kind == 0], matrices.right[step][kind == 1], kind || step);
    end_products();
    await_products(sums);
  }

  // The quick form of distances. Returns false in all four warps if any cosine is so large that they would lose
  // digits.
  __device__ __forceinline__ bool find_far_distances(const SplitRows &rows, const Tile &tile,
                                                     Fragment &sums) const {
    find_cosines(rows, tile, sums);
    // An integer maximum takes three values at once, and puts the NaN that tensor cores make above any number.
    int tops[4] = {};
    UNROLLED for (int n = 0; n < 32; n++) tops[n % 4] = max(tops[n % 4], __float_as_int(sums[n]));
    const bool is_close = max(max(tops[0], tops[1]), max(tops[2], tops[3])) >= __float_as_int(TOO_CLOSE);
    EACH_FOUR {
      const Four others = tile.lengths[four_at(group) / 4];
      const float own = lengths[half], scale = own * (-2 / UNIT);
      EACH_IN_FOUR sums[at] = fmaf(others.values[n], fmaf(sums[at], scale, others.values[n]), own * own);
    }
    return !meet_with_any(is_close, 2 + threadIdx.x / 128, 128);
  }

  // These two return a bit for each group of the thread's columns that is in doubt.
  __device__ __forceinline__ unsigned find_distances(const Arguments &a, const SplitRows &rows,
                                                     const Tile &tile, Fragment &sums) const {
    Fragment exact, small;
    const Matrices matrices(rows, tile);
    begin_products(exact), begin_products(small);
    UNROLLED for (int step = 0; step < STEPS; step++)
        multiply_directions(exact, small, matrices.left[step], matrices.right[step], step > 0);
    end_products();
    await_products(exact), await_products(small);
    unsigned doubts = 0;
    EACH_FOUR {
      const Four others = tile.lengths[four_at(group) / 4], other_excesses = tile.excesses[four_at(group) / 4];
      bool is_sure = true;
      EACH_IN_FOUR {
        sums[at] = distance_between(lengths[half], excesses[half], others.values[n], other_excesses.values[n],
                                    exact[at], small[at]);
        is_sure &= sums[at] >= least_sure_distance(lengths[half], $high - $low);
      }
      doubts |= !is_sure << group;
    }
    return doubts;
  }

  __device__ __forceinline__ unsigned find_products(const SplitRows &rows, const Tile &tile,
                                                    Fragment &sums) const {
    find_cosines(rows, tile, sums);
    bool are_sure = true;
    UNROLLED for (int n = 0; n < 32; n++) are_sure &= s_abs(sums[n]) >= LEAST_PRODUCT;
    unsigned doubts = 0;
    if (RARELY(!are_sure)) EACH_FOUR EACH_IN_FOUR {
        const bool has_tiny = lengths[half] < 0 || tile.lengths[four_at(group) / 4].values[n] < 0;
        if (sums[at] != sums[at] || (has_tiny && s_abs(sums[at]) < LEAST_PRODUCT)) doubts |= 1 << group;
      }
    EACH_FOUR {
      const Four others = tile.lengths[four_at(group) / 4];
      EACH_IN_FOUR sums[at] = sums[at] * (s_abs(lengths[half]) * (1 / UNIT)) * s_abs(others.values[n]);
    }
    return doubts;
  }

  __device__ __forceinline__ bool is_in_clusters(int tiles) const { return close_tiles > 2 + tiles / 16; }

  FUNCTION void repair(const Arguments &a, const Block &block, whole first, int group, float *sums) {
    float totals[2][4] = {};
    _Pragma("unroll 2") for (whole term = $low; term < $high; term++) UNROLLED for (int n = 0; n < 4; n++) {
      const float right =
          inner_right(a, s_min_int(first + four_at(group) + n, $columns - 1), term, 1).values[0];
      UNROLLED for (int half = 0; half < 2; half++) totals[half][n] +=
          inner_step(a, inner_left(a, block.row(a, half), term, 1).values[0], right);
    }
    UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR sums[at] = totals[half][n];
  }

  FUNCTION void repair_all(const Arguments &a, const Block &block, whole first, unsigned doubts,
                           Fragment &sums) {
    float room[32 + 1], *repaired = outside_registers(room);
    UNROLLED for (int n = 0; n < 32; n++) repaired[n] = sums[n];
    for (; doubts; doubts &= doubts - 1) repair(a, block, first, __ffs(doubts) - 1, repaired);
    UNROLLED for (int n = 0; n < 32; n++) sums[n] = repaired[n];
    __syncwarp();
  }

  // Returns false if so many sums need repair that the sweep in float64 would be faster.
  __device__ __forceinline__ bool find(const Arguments &a, const Block &block, const SplitRows &rows,
                                       const Tile &tile, int number, Fragment &sums) {
    if (SQUARES && !is_in_clusters(number)) {
      if (find_far_distances(rows, tile, sums)) return true;
      close_tiles++;
    }
    const unsigned doubts = SQUARES ? find_distances(a, rows, tile, sums) : find_products(rows, tile, sums);
    if (!RARELY(__any_sync(ALL, doubts))) return true;
    if (++repairs > 2 + number / 8) return false;
    repair_all(a, block, block.low + (whole)number * TILE, doubts, sums);
    return true;
  }
};
}
