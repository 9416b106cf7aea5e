// The results of a plain product.
namespace K(pair) {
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
      results.values[n] = sums[sum_at(half, group, n)] * UNSCALE;
      poison = fmaf(results.values[n], 0, poison);
    }
    if (poison == 0)
      finish(a, block.batch, block.top + row, block.side + column, min(4, block.columns - column), results);
    else
      doubts |= 1 << (2 * group + half);
  }
  if (RARELY(doubts)) finish_as_written(a, block, doubts);
}
}
