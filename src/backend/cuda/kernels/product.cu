// A block of 128 rows of a product on tensor cores; schedule/product.c has its loops. Each warp takes 16 rows,
// and each thread two of those and 8 of the 32 terms of a stage. The kernel for the architecture defines
// `Pipeline`.
namespace K(pair) {
constexpr int RUN_STAGES = 2, NARROW_RUNS = 32; // so many runs are added in float32

FUNCTION int row_in_block(int half) { return threadIdx.x / 32 * 16 + 8 * half + threadIdx.x % 32 / 4; }

struct LeftShare {
  Four raw[2][2][LeftHooks::READS + 1]; // for each half of the stage and of the rows
  whole rows[2];
  int lows[2], highs[2], end; // counted from the start of the block's terms

  __device__ __forceinline__ LeftShare(const Arguments &a, const Block &block) : end(block.high - block.low) {
    UNROLLED for (int half = 0; half < 2; half++) {
      whole low = block.low, high = block.high;
      rows[half] = block.top + min(row_in_block(half), block.rows - 1);
      if ($is_bounded) range_of_row(a, block.batch, rows[half], &low, &high);
      lows[half] = (int)s_max_int(0, s_min_int(low - block.low, end));
      highs[half] = (int)s_max_int(0, s_min_int(high - block.low, end));
    }
  }

  FUNCTION int term_of(int stage, int part) { return stage * STAGE_TERMS + 16 * part + threadIdx.x % 4 * 4; }
  __device__ __forceinline__ int within(int term) const {
    return $has_whole_stages ? term : min(term, end - 1);
  }
  __device__ __forceinline__ int count_at(int term) const { return $has_whole_stages ? 4 : min(4, end - term); }

  __device__ __forceinline__ void fetch(const Arguments &a, const Block &block, int stage, int part) {
    const int term = within(term_of(stage, part));
    UNROLLED for (int half = 0; half < 2; half++)
        LeftHooks::read(a, block.batch, rows[half], block.low + term, count_at(term), raw[part][half]);
  }

  __device__ __forceinline__ void split(const Arguments &a, const Block &block, int stage, int part,
                                        Fragments &fragments) const {
    const int first = term_of(stage, part), term = within(first);
    UNROLLED for (int half = 0; half < 2; half++) {
      Four made;
      LeftHooks::make(a, block.batch, rows[half], block.low + term, count_at(term), raw[part][half], &made);
      UNROLLED for (int n = 0; n < 4; n++) {
        const bool counts = (!$is_bounded || first + n >= lows[half]) &&
                            (($has_whole_stages && !$is_bounded) || first + n < highs[half]);
        const float x = counts ? made.values[n] * SPLIT_SCALE : 0, leading = leading_part(x);
        fragments.leading[n / 2][n % 2 * 2 + half] = __float_as_uint(leading);
        fragments.rest[n / 2][n % 2 * 2 + half] = __float_as_uint(x - leading);
      }
    }
  }
};

// One result as written, for a sum that is not finite.
COLD_FUNCTION float sum_as_written(const Arguments &a, const Block block, whole row, whole column) {
  whole low = block.low, high = block.high;
  if ($is_bounded) range_of_row(a, block.batch, row, &low, &high);
  double total = 0;
  COLD_LOOP for (whole depth = low; depth < high; depth++) {
    Four raw[LeftHooks::READS + RightHooks::READS + 1], left, right;
    LeftHooks::read(a, block.batch, row, depth, 1, raw);
    LeftHooks::make(a, block.batch, row, depth, 1, raw, &left);
    RightHooks::read(a, block.batch, column, depth, 1, raw);
    RightHooks::make(a, block.batch, column, depth, 1, raw, &right);
    total += step(a, block.batch, left.values, right.values, nullptr, 0);
  }
  return (float)total;
}

COLD_FUNCTION void finish_as_written(const Arguments a, const Block block, unsigned doubts) {
  for (; doubts; doubts &= doubts - 1) {
    const int bit = __ffs(doubts) - 1, first = bit / 2 * 16 + threadIdx.x % 4 * 4;
    const whole row = block.top + row_in_block(bit % 2);
    for (int column = first; column < min(first + 4, block.columns); column++) {
      const float sum = sum_as_written(a, block, row, block.side + column);
      finish(a, block.batch, row, block.side + column, 1, Four{{sum, sum, sum, sum}});
    }
  }
}

FUNCTION void finish_block(const Arguments &a, const Block &block, const float (&sums)[SUMS]) {
  unsigned doubts = 0;
  UNROLLED for (int half = 0; half < 2; half++) UNROLLED for (int group = 0; group < COLUMNS / 16; group++) {
    const int row = row_in_block(half), column = 16 * group + threadIdx.x % 4 * 4;
    if (row >= block.rows || column >= block.columns) continue;
    Four results;
    float poison = 0;
    UNROLLED for (int n = 0; n < 4; n++) {
      results.values[n] = sums[8 * group + n / 2 * 4 + 2 * half + n % 2] * (1 / SPLIT_SCALE / SPLIT_SCALE);
      poison = fmaf(results.values[n], 0, poison);
    }
    if (poison == 0)
      finish(a, block.batch, block.top + row, block.side + column, min(4, block.columns - column), results);
    else
      doubts |= 1 << (2 * group + half);
  }
  if (RARELY(doubts)) finish_as_written(a, block, doubts);
}

FUNCTION const Panel *first_panel(const Arguments &a, const Block &block) {
  const whole *batch = block.batch;
  $find_panels;
  const whole stages = ($box_high - $box_low + STAGE_TERMS - 1) / STAGE_TERMS;
  return (const Panel *)($panels) + block.side / COLUMNS * stages + (block.low - $box_low) / STAGE_TERMS;
}
}

extern "C" __global__ void __launch_bounds__(256, $resident_blocks) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  if (is_spare(a)) return;
  const Block block = find_block(a);
  if (!is_needed(a, block)) return;
  const int stages = (int)((block.high - block.low + STAGE_TERMS - 1) / STAGE_TERMS);
  LeftShare left(a, block);
  UNROLLED for (int part = 0; part < 2; part++) if (stages > 0) left.fetch(a, block, 0, part);
  Pipeline pipeline(memory, first_panel(a, block), stages);
  float sums[SUMS] = {};
#if $has_runs
  float totals[SUMS] = {};
#endif
#if $has_wide_totals
  double room[SUMS + 1], *wide_totals = outside_registers(room);
  UNROLLED for (int n = 0; n < SUMS; n++) wide_totals[n] = 0;
#endif
  COLD_LOOP for (int stage = 0; stage < stages; stage++) {
    Fragments fragments[2];
    UNROLLED for (int part = 0; part < 2; part++) {
      left.split(a, block, stage, part, fragments[part]);
      if (stage + 1 < stages) left.fetch(a, block, stage + 1, part);
      if (part == 0) pipeline.await(stage);
      pipeline.multiply(sums, fragments[part], stage, part, part || stage % RUN_STAGES);
      // With two blocks, there are other warps to keep the cores busy, but no registers for both parts.
      if (part || $resident_blocks > 1) pipeline.await_sums(sums);
    }
    pipeline.release(stage);
#if $has_runs
    if (stage % RUN_STAGES == RUN_STAGES - 1 || stage + 1 == stages)
      UNROLLED for (int n = 0; n < SUMS; n++) totals[n] += sums[n];
#endif
#if $has_wide_totals
    if ((stage + 1) % (RUN_STAGES * NARROW_RUNS) == 0)
      UNROLLED for (int n = 0; n < SUMS; n++) wide_totals[n] += totals[n], totals[n] = 0;
#endif
  }
#if $has_wide_totals
  UNROLLED for (int n = 0; n < SUMS; n++) totals[n] = (float)(wide_totals[n] + totals[n]);
#endif
#if $has_runs
  finish_block(a, block, totals);
#else
  finish_block(a, block, sums);
#endif
}
