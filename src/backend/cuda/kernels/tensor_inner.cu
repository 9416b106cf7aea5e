// The inner sums of a tile, from the cosines between rows and columns: three products of their float16 parts. A sum
// that may have lost digits is computed again as written.
namespace K(sweep) {
FUNCTION float inner_step(const Arguments &a, float left, float right) { $inner_step; }

struct Inner {
  static constexpr float UNIT = LINE_LENGTH * LINE_LENGTH;
  SplitLine lines[2];

  __device__ __forceinline__ Inner(const Arguments &a, const Block &block) {
    UNROLLED for (int half = 0; half < 2; half++) lines[half] = split_line<false>(a, block.rows[half]);
  }

  // A squared distance is then at least a quarter of the two norms; a product outweighs what tiny elements lose.
  FUNCTION bool is_sure(float product) { return SQUARES ? product < 0.75f * UNIT : s_abs(product) >= 0x1p-17f * UNIT; }

  __device__ __forceinline__ void multiply(const Tile &tile, Fragment &sums) const {
    begin_products(sums);
    UNROLLED for (int product = 0; product < 3 * STEPS; product++) {
      // The small ones come first, since tensor cores cut off digits as they add.
      const int kind = product / STEPS, run = product % STEPS * 2;
      const unsigned *upper = kind ? lines[0].leading : lines[0].rest, *lower = kind ? lines[1].leading : lines[1].rest;
      add_half_product(sums, {upper[run], lower[run], upper[run + 1], lower[run + 1]},
                       describe_matrix(kind == 1 ? tile.rest[run] : tile.leading[run], RUN_BYTES), product > 0);
    }
    end_products();
    await_products(sums);
  }

  // A bit for each group of the thread's columns.
  __device__ __forceinline__ unsigned find_doubts(const Tile &tile, const Fragment &products) const {
    unsigned doubts = 0;
    EACH_FOUR EACH_IN_FOUR {
      const bool matters = SQUARES || products[at] != products[at] || lines[half].length < 0 ||
                           tile.lengths[four_at(group) / 4].values[n] < 0;
      if (!is_sure(products[at]) && matters) doubts |= 1 << group;
    }
    return doubts;
  }

  FUNCTION void repair(const Arguments &a, const Block &block, whole first, int group, float *sums) {
    float totals[2][4] = {};
    COLD_LOOP for (int term = 0; term < $high - $low; term += 4) {
      const Four left[2] = {inner_four<false>(a, block.rows[0], term), inner_four<false>(a, block.rows[1], term)};
      UNROLLED for (int n = 0; n < 4; n++) {
        const Four right = inner_four<true>(a, s_min_int(first + four_at(group) + n, $columns - 1), term);
        UNROLLED for (int k = 0; k < 4; k++) UNROLLED for (int half = 0; half < 2; half++) {
          if (term + k < $high - $low) totals[half][n] += inner_step(a, left[half].values[k], right.values[k]);
        }
      }
    }
    UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR sums[at] = totals[half][n];
  }

  __device__ __forceinline__ void compute(const Arguments &a, const Block &block, const Tile &tile, whole first,
                                          Fragment &sums) const {
    multiply(tile, sums);
    bool sure = true;
    UNROLLED for (int n = 0; n < 32; n++) sure &= is_sure(sums[n]);
    unsigned doubts = RARELY(!sure) ? find_doubts(tile, sums) : 0;
    EACH_FOUR {
      const Four lengths = tile.lengths[four_at(group) / 4];
      const float own = s_abs(lines[half].length), scale = own * (SQUARES ? -2 / UNIT : 1 / UNIT);
      EACH_IN_FOUR {
        const float other = s_abs(lengths.values[n]);
        sums[at] = SQUARES ? fmaf(other, fmaf(sums[at], scale, other), own * own) : sums[at] * scale * other;
      }
    }
    if (RARELY(doubts)) {
      float room[32 + 1], *repaired = outside_registers(room);
      UNROLLED for (int n = 0; n < 32; n++) repaired[n] = sums[n];
      for (; doubts; doubts &= doubts - 1) repair(a, block, first, __ffs(doubts) - 1, repaired);
      UNROLLED for (int n = 0; n < 32; n++) sums[n] = repaired[n];
    }
    __syncwarp();
  }
};
}
