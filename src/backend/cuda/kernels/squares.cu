// A block of squared differences as |l|^2 + |r|^2 - 2 l.r, about the centre that comes with the panels. A
// result that may have lost digits is computed again as written. If there are many, the block is left to the
// next kernel.
namespace K(pair) {
  // A sampled pair at less than this share of the mean tells of clusters.
  constexpr float CLOSE_SHARE = 0.2f;

  // Eight threads take 32 terms of one pair. Its column runs against its row, so that no point meets itself.
  FUNCTION float sampled_distance(const Arguments &a, const Block &block) {
    const int sample = threadIdx.x / 8;
    float total = 0;
    UNROLLED for (int n = 0; n < 4; n++) {
      const whole at = block.low + (block.high - block.low) * (threadIdx.x % 8 * 4 + n) / 32;
      const float difference = operand_at<LeftHooks>(a, block, sample * block.rows / 32, at) -
                               operand_at<RightHooks>(a, block, (31 - sample) * block.columns / 32, at);
      total += difference * difference;
    }
    UNROLLED for (int apart = 1; apart < 8; apart *= 2) total += exchange(total, apart);
    return total;
  }

  struct Terms {
    double row_norms[2] = {}, column_norm = 0; // each thread has a share of them

    // Returns false for clusters.
    FUNCTION bool begin(const Arguments &a, const Block &block) {
      __shared__ float samples[32];
      const float sample = sampled_distance(a, block);
      if (threadIdx.x % 8 == 0) samples[threadIdx.x / 8] = sample;
      __syncthreads();
      const float own = samples[threadIdx.x % 32];
      float total = own;
      UNROLLED for (int apart = 1; apart < 32; apart *= 2) total += exchange(total, apart);
      const bool has_clusters = __any_sync(0xffffffff, own < CLOSE_SHARE / 32 * total);
      if (has_clusters && threadIdx.x == 0) *mark_of(a, block) = true;
      return !has_clusters;
    }

    __device__ __forceinline__ Operands prepare(Operands operands, Pipeline<Stream> &pipeline, int part) {
      if (part == 0) pipeline.await();
      const Panel<COLUMNS> &panel = *(const Panel<COLUMNS> *)pipeline.shared.slots[pipeline.slot];
      if (part == 0) column_norm += panel.norms[threadIdx.x / COLUMNS][threadIdx.x % COLUMNS];
      const Four centre = panel.centre[4 * part + threadIdx.x % 4];
      UNROLLED for (int half = 0; half < 2; half++) {
        float squares = 0;
        UNROLLED for (int n = 0; n < 4; n++) {
          const float x = operands.fours[half].values[n] -= centre.values[n] * SCALE;
          squares += x * x;
        }
        row_norms[half] += squares;
      }
      return operands;
    }

    // The share of the norms that a result must reach grows with the sums of the cores.
    __device__ __forceinline__ void finish_block(const Arguments &a, const Block &block,
                                                 const float (&sums)[SUMS]) const {
      __shared__ Doubts doubts;
      __shared__ Four norms[PARTS][COLUMNS / 4];
      ((float *)norms)[threadIdx.x] = (float)column_norm;
      if (threadIdx.x == 0) doubts.count = 0;
      __syncthreads();
      const float least_share =
          0.1f + 0.5f * (float)s_min_int(block.high - block.low, $run_terms) / BLOCK_TERMS;
      UNROLLED for (int half = 0; half < 2; half++) {
        const int row = row_in_block(half);
        const float row_norm = (float)sum_of_line(row_norms[half]) * UNSCALE;
        UNROLLED for (int group = 0; group < COLUMNS / 16; group++) {
          const int column = 16 * group + threadIdx.x % 4 * 4, count = min(4, block.columns - column);
          if (row >= block.rows || count <= 0) continue;
          const Four first = norms[0][column / 4], second = norms[1][column / 4];
          Four results;
          bool is_sure = true;
          UNROLLED for (int n = 0; n < 4; n++) {
            const float both = row_norm + (first.values[n] + second.values[n]);
            const float result = results.values[n] = fmaf(-2 * UNSCALE, sums[sum_at(half, group, n)], both);
            is_sure &= result > fmaf(least_share, both, LEAST_PLAIN_OPERAND) && s_is_finite(result);
          }
          finish(a, block.batch, block.top + row, block.side + column, count, results);
          if (RARELY(!is_sure)) doubts.add(row, column);
        }
      }
      __syncthreads();
      const bool is_undone = doubts.count > MAX_REPAIRS;
      if (threadIdx.x == 0) *mark_of(a, block) = is_undone;
      if (!is_undone && doubts.count) repair(a, doubts);
    }
  };
  static_assert(PARTS * COLUMNS == THREADS, "each thread takes one part of a column's norm");
}
