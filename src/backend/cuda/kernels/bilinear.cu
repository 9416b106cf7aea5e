// A block of a pair tile on the float64 tensor cores, for terms that are products once they are multiplied out:
//
//   sum[k](l * r)
//   sum[k]((l - r)^2)     = |l|^2 + |r|^2 - 2 l.r
//   sum[k](l * (f - r))   = f * sum(l) - l.r
//
// Differences are taken about a point of the block's own data. The 29 bits that float64 has beyond float32
// absorb nearly all cancellation, so clusters cost nothing. A result that may still have lost digits is
// computed again as written: alone, or with the whole block.
namespace K(pair) {
// Of the parts that cancel, a result must keep this share.
constexpr double LEAST_SHARE = REAL_BITS == 64 ? 0x1p-6
                               : SQUARES       ? 0x1p-24
                                               : 0x1p-28,
                 LEAST_RESULT = REAL_BITS == 64 ? 0x1p-900 : 0;

static_assert(sizeof(Shared) <= SLOTS * SLOT_BYTES, "shared memory is too small");

struct Sums {
  static constexpr int OWN_EIGHTS = COLUMNS / 64; // of columns, whose norms this warp takes
  double products[SUMS] = {}, column_norms[OWN_EIGHTS] = {};
  double rows[2] = {}; // the norm of each, or the sum of its weights
  float sizes[2] = {}; // of the weights

  FUNCTION int line_of(int eight) { return 8 * eight + threadIdx.x % 32 / 4; }

  __device__ __forceinline__ void take_left(const Operands &operands, const Four &centre,
                                            double (&left)[2][4]) {
    UNROLLED for (int half = 0; half < 2; half++) UNROLLED for (int n = 0; n < 4; n++) {
      const real x = operands.fours[half].values[n];
      left[half][n] = SQUARES ? about_centre(x, centre.values[n]) : x;
      if (SQUARES) rows[half] += left[half][n] * left[half][n];
      if (SIGN) rows[half] += left[half][n], sizes[half] += s_abs(x);
    }
  }

  __device__ __forceinline__ void add(const double (&left)[2][4], const Panel<COLUMNS> &panel, int part,
                                      int columns) {
    const auto &low = panel.pairs[2 * part], &high = panel.pairs[2 * part + 1];
    const int own = threadIdx.x % 4;
    UNROLLED for (int eight = 0; eight < COLUMNS / 8; eight++) {
      if (eight >= COLUMNS / 16 && eight % 2 == 0 && 8 * eight >= columns) break;
      add_wide_product(products + 4 * eight, left, low[line_of(eight)][own], high[line_of(eight)][own]);
    }
    UNROLLED for (int n = 0; SQUARES && n < OWN_EIGHTS; n++) {
      const double2 x = low[line_of(8 * n + threadIdx.x / 32)][own],
                    y = high[line_of(8 * n + threadIdx.x / 32)][own];
      column_norms[n] += (x.x * x.x + x.y * x.y) + (y.x * y.x + y.y * y.y);
    }
  }

  // Leaves what each column's results need at its place: its norm, or its centre.
  __device__ __forceinline__ void share(const Arguments &a, const Block &block, double *by_column) {
    UNROLLED for (int half = 0; half < 2; half++) rows[half] = sum_of_line(rows[half]),
                                                  sizes[half] = (float)sum_of_line(sizes[half]);
    UNROLLED for (int n = 0; SQUARES && n < OWN_EIGHTS; n++) {
      const double norm = sum_of_line(column_norms[n]);
      if (threadIdx.x % 4 == 0) by_column[line_of(8 * n + threadIdx.x / 32)] = norm;
    }
    if (SIGN && threadIdx.x < COLUMNS)
      by_column[place_of(threadIdx.x)] = -about_centre(
          0, operand_at<RightHooks>(a, block, min((int)threadIdx.x, block.columns - 1), $box_low));
    __syncthreads();
  }

  // Turns a product into its result, and returns whether that has kept its digits.
  __device__ __forceinline__ bool conclude(const Arguments &a, const Block &block, int half, int column,
                                           double of_column, double &sum) const {
    double cancelled = 0;
    if (SQUARES) {
      cancelled = rows[half] + of_column;
      sum = fma(-2.0, sum, cancelled);
    }
    if (SIGN) {
      real fixed[$fixed_count + 1];
      fixed_at(a, block.batch, block.top + row_in_block(half), block.side + min(column, block.columns - 1),
               fixed);
      const double apart = s_sub((double)fixed[0], of_column);
      cancelled = sizes[half] * fabs(apart);
      sum = SIGN * (apart * rows[half] - sum);
    }
    return s_is_finite((real)sum) &&
           (!(SQUARES || SIGN) || (SQUARES ? sum : fabs(sum)) >= fma(LEAST_SHARE, cancelled, LEAST_RESULT));
  }
};

// The first column's terms, on their way from global memory.
struct Centre {
  Four raw[PARTS][RightHooks::READS + 1];

  __device__ __forceinline__ void fetch(const Arguments &a, const Block &block, const LeftShare &left,
                                        int stage, int part) {
    const int term = left.within(term_of(stage, part));
    if (SQUARES) RightHooks::read(a, block.batch, block.side, block.low + term, left.count_at(term), raw[part]);
  }
  __device__ __forceinline__ Four make(const Arguments &a, const Block &block, const LeftShare &left, int stage,
                                       int part) const {
    const int first = term_of(stage, part), term = left.within(first);
    Four made = {};
    if (SQUARES)
      RightHooks::make(a, block.batch, block.side, block.low + term, left.count_at(term), raw[part], &made);
    UNROLLED for (int n = 0; n < 4; n++) if (!left.takes(0, first + n)) made.values[n] = 0;
    return made;
  }
};

FUNCTION void multiply(const Arguments &a, const Block &block, char *memory, Sums &sums) {
  const int stages = (int)((block.high - block.low + STAGE_TERMS - 1) / STAGE_TERMS);
  LeftShare left(a, block);
  Centre centre;
  UNROLLED for (int part = 0; part < PARTS; part++) if (!$is_bounded || stages > 0)
      left.fetch(a, block, 0, part),
      centre.fetch(a, block, left, 0, part);
  Copies<Stream> copies(memory, Stream(a, block), stages);
  COLD_LOOP for (int stage = 0; stage < stages; stage++) {
    UNROLLED for (int part = 0; part < PARTS; part++) {
      if (part && !$has_whole_stages && stage * STAGE_TERMS + 16 * part >= left.end) break;
      double operands[2][4];
      sums.take_left(left.make(a, block, stage, part), centre.make(a, block, left, stage, part), operands);
      if (stage + 1 < stages)
        left.fetch(a, block, stage + 1, part), centre.fetch(a, block, left, stage + 1, part);
      if (part == 0) copies.await();
      sums.add(operands, *(const Panel<COLUMNS> *)copies.shared.slots[copies.slot], part, block.columns);
    }
    __syncwarp();
    copies.leave();
    copies.release(1);
  }
}

// Stores all results, and lists those in doubt.
FUNCTION void finish_block(const Arguments &a, const Block &block, const Sums &sums, const double *by_column,
                           Doubts &doubts) {
  UNROLLED for (int group = 0; group < COLUMNS / 16; group++) UNROLLED for (int half = 0; half < 2; half++) {
    const int row = row_in_block(half), column = 16 * group + threadIdx.x % 4 * 4,
              count = min(4, block.columns - column);
    if (row >= block.rows || count <= 0) continue;
    Four results;
    bool is_sure = true;
    UNROLLED for (int n = 0; n < 4; n++) {
      double sum = sums.products[sum_at(half, group, n)];
      is_sure &= sums.conclude(a, block, half, column + n,
                               by_column[16 * group + place_of(threadIdx.x % 4 * 4 + n)], sum);
      results.values[n] = (real)sum;
    }
    finish(a, block.batch, block.top + row, block.side + column, count, results);
    if (RARELY(!is_sure)) doubts.add(row, column);
  }
}

}

extern "C" __global__ void __launch_bounds__(256, $resident_blocks) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  __shared__ Doubts doubts;
  __shared__ double by_column[COLUMNS];
  if (is_spare(a)) return;
  const Block block = find_block(a);
  if ((mark_of(a, block) && !*mark_of(a, block)) || !is_needed(a, block)) return;
  if (threadIdx.x == 0) doubts.count = 0;
  Sums sums;
  multiply(a, block, memory, sums);
  sums.share(a, block, by_column);
  finish_block(a, block, sums, by_column, doubts);
  __syncthreads();
  if (doubts.count > MAX_REPAIRS)
    make_block_as_written(a, *(Shared *)memory);
  else if (doubts.count)
    repair(a, doubts);
}
