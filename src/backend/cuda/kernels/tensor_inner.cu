// The inner sums of a tile, from the cosines between rows and columns: three products of their float16 parts. A
// sum that may have lost digits is computed again as written.
namespace K(sweep) {
// Registers would be faster, but the assembler of CUDA 13.0 overwrites a left matrix that they hold across a
// loop.
struct SplitRows {
  unsigned leading[2 * STEPS][$task_rows][4], rest[2 * STEPS][$task_rows][4];
};

struct Inner {
  static constexpr float UNIT = LINE_LENGTH * LINE_LENGTH, TOO_CLOSE = 0.75f * UNIT;
  float lengths[2];
  int repairs = 0; // tiles in which the warp has made any

  __device__ __forceinline__ Inner(const Arguments &a, const Block &block, SplitRows &rows) {
    UNROLLED for (int half = 0; half < 2; half++) {
      const SplitLine line = split_line<false>(a, block.row(a, half));
      UNROLLED for (int run = 0; run < 2 * STEPS; run++) {
        rows.leading[run][own_row(half)][threadIdx.x % 4] = line.leading[run];
        rows.rest[run][own_row(half)][threadIdx.x % 4] = line.rest[run];
      }
      lengths[half] = line.length;
    }
    publish_to_tensor_cores();
    __syncthreads();
  }

  // A squared distance is then at least a quarter of the two norms; a product outweighs what tiny elements
  // lose.
  FUNCTION bool is_sure(float product) {
    return SQUARES ? product < TOO_CLOSE : s_abs(product) >= 0x1p-17f * UNIT;
  }

  FUNCTION bool are_sure(const Fragment &products) {
    if (!SQUARES) {
      bool sure = true;
      UNROLLED for (int n = 0; n < 32; n++) sure &= is_sure(products[n]);
      return sure;
    }
    // An integer maximum takes three values at once, and puts the NaN that tensor cores make above any number.
    int tops[4] = {};
    UNROLLED for (int n = 0; n < 32; n++) tops[n % 4] = max(tops[n % 4], __float_as_int(products[n]));
    return max(max(tops[0], tops[1]), max(tops[2], tops[3])) < __float_as_int(TOO_CLOSE);
  }

  FUNCTION void multiply(const SplitRows &rows, const Tile &tile, Fragment &sums) {
    constexpr unsigned ROW_RUN_BYTES = sizeof rows.leading[0];
    // Known to be the same in a warp, it stays out of the registers of its threads.
    const unsigned top = __shfl_sync(ALL, threadIdx.x / 128 * 64, 0);
    const unsigned long long left = describe_matrix(rows.leading[0][top], ROW_RUN_BYTES);
    begin_products(sums);
    UNROLLED for (int product = 0; product < 3 * STEPS; product++) {
      // The small ones come first, since tensor cores cut off digits as they add.
      const int kind = product / STEPS, run = product % STEPS * 2;
      add_half_product(sums, left + (run + (kind ? 0 : 2 * STEPS)) * ROW_RUN_BYTES / 16,
                       describe_run(kind == 1 ? tile.rest : tile.leading, run), product > 0);
    }
    end_products();
    await_products(sums);
  }

  // A bit for each group of the thread's columns.
  __device__ __forceinline__ unsigned find_doubts(const Tile &tile, const Fragment &products) const {
    unsigned doubts = 0;
    EACH_FOUR EACH_IN_FOUR {
      const bool matters = SQUARES || products[at] != products[at] || lengths[half] < 0 ||
                           tile.lengths[four_at(group) / 4].values[n] < 0;
      if (!is_sure(products[at]) && matters) doubts |= 1 << group;
    }
    return doubts;
  }

  FUNCTION void repair(const Arguments &a, const Block &block, whole first, int group, float *sums) {
    float totals[2][4] = {};
    COLD_LOOP for (int term = 0; term < $high - $low; term += 4) {
      const Four left[2] = {inner_four<false>(a, block.row(a, 0), term),
                            inner_four<false>(a, block.row(a, 1), term)};
      UNROLLED for (int n = 0; n < 4; n++) {
        const Four right = inner_four<true>(a, s_min_int(first + four_at(group) + n, $columns - 1), term);
        UNROLLED for (int k = 0; k < 4; k++) UNROLLED for (int half = 0; half < 2; half++) {
          if (term + k < $high - $low) totals[half][n] += inner_step(a, left[half].values[k], right.values[k]);
        }
      }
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

  // Turns the products into sums. Returns false if so many need repair that the direct sweep would be faster.
  __device__ __forceinline__ bool conclude(const Arguments &a, const Block &block, const Tile &tile, int number,
                                           Fragment &sums) {
    unsigned doubts = 0;
    if (RARELY(!are_sure(sums))) doubts = find_doubts(tile, sums);
    EACH_FOUR {
      const Four others = tile.lengths[four_at(group) / 4];
      const float own = s_abs(lengths[half]), scale = own * (SQUARES ? -2 / UNIT : 1 / UNIT);
      EACH_IN_FOUR {
        const float other = s_abs(others.values[n]);
        sums[at] = SQUARES ? fmaf(other, fmaf(sums[at], scale, other), own * own) : sums[at] * scale * other;
      }
    }
    if (!RARELY(__any_sync(ALL, doubts))) return true;
    if (++repairs > 2 + number / 8) return false;
    repair_all(a, block, block.low + (whole)number * TILE, doubts, sums);
    return true;
  }
};
}
