// A block of squared differences as |l|^2 + |r|^2 - 2 l.r, on tensor cores. Each operand is
// split in two TF32 numbers, and three of their four products are added. Differences are taken about a centre
// near the block's data. A result that may have lost digits is computed again as written. If there are many,
// the block is left to the next kernel.
namespace K(pair) {
// Tensor cores cut off digits as they add, so their sums are short.
constexpr int RUN_TERMS = BLOCK_TERMS, STAGE_TERMS = 16, STAGES = 3;
constexpr int CENTRE_SAMPLES = 8;
// A sampled pair at less than this share of the mean tells of clusters.
constexpr float CLOSE_SHARE = 0.3f;

struct Matrix {
  Four runs[STAGE_TERMS / 4][128 + 2]; // padded, so that the runs fall into different banks
};
struct Split {
  Matrix leading, rest;
};

struct TensorShared {
  Split left[STAGES], right[STAGES];
  Four centre[BLOCK_TERMS / 4];
  alignas(16) float norms[2][128];
  float samples[32];
  Doubts doubts;
};
static_assert(sizeof(TensorShared) <= $shared_bytes, "shared memory is too small");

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

FUNCTION bool has_close_sample(const TensorShared &shared) {
  const float own = shared.samples[threadIdx.x % 32];
  float total = own;
  UNROLLED for (int apart = 1; apart < 32; apart *= 2) total += exchange(total, apart);
  return __any_sync(0xffffffff, own < CLOSE_SHARE / 32 * total);
}

// The mean of a few lines of each side.
FUNCTION void find_centre(const Arguments &a, const Block &block, whole first, TensorShared &shared) {
  const int depth = threadIdx.x / 2;
  const whole at = s_min_int(first + depth, block.high - 1);
  float total = 0;
  UNROLLED for (int n = 0; n < CENTRE_SAMPLES / 2; n++) {
    const int sample = 2 * n + threadIdx.x % 2;
    total += operand_at<LeftHooks>(a, block, sample * block.rows / CENTRE_SAMPLES, at);
    total += operand_at<RightHooks>(a, block, sample * block.columns / CENTRE_SAMPLES, at);
  }
  total += exchange(total, 1);
  if (threadIdx.x % 2 == 0) shared.centre[depth / 4].values[depth % 4] = total / (2 * CENTRE_SAMPLES);
}

template <typename Hooks, bool IS_RIGHT> struct Splitter {
  static constexpr bool ALONG_DEPTH = Hooks::ALONG_DEPTH;
  Transit<Hooks> transits[2];
  $norm_type norms[ALONG_DEPTH ? 2 : 4] = {};

  FUNCTION int line_of(int n) { return ALONG_DEPTH ? threadIdx.x / 4 + 64 * n : threadIdx.x / 8 * 4; }
  FUNCTION int depth_of(int n) { return ALONG_DEPTH ? threadIdx.x % 4 * 4 : threadIdx.x % 8 + 8 * n; }
  // Columns are shuffled, so that each thread's sums are four neighbours.
  FUNCTION int place_of(int line) {
    return IS_RIGHT ? (line & ~14) | (line & 2) << 2 | (line & 12) >> 1 : line;
  }

  __device__ __forceinline__ void fetch(const Arguments &a, const Block &block, whole first) {
    UNROLLED for (int n = 0; n < 2; n++) transits[n].start(a, block, line_of(n), first, depth_of(n));
  }

  __device__ __forceinline__ void put(const Arguments &a, const Block &block, whole first, const Four *centre,
                                      Split &split) {
    const int depths = $has_whole_stages ? STAGE_TERMS : (int)s_min_int(STAGE_TERMS, block.high - first);
    UNROLLED for (int n = 0; n < 2; n++) {
      const int line = line_of(n), depth = depth_of(n);
      Four made, leading, rest;
      transits[n].end(a, block, line, first, depth, &made);
      const Four middle = centre[depth / 4];
      const float own_middle = centre[depth / 4].values[depth % 4];
      float squares = 0;
      UNROLLED for (int i = 0; i < 4; i++) {
        float x = s_sub(made.values[i], ALONG_DEPTH ? middle.values[i] : own_middle);
        if (depth + (ALONG_DEPTH ? i : 0) >= depths) x = 0;
        leading.values[i] = leading_part(x);
        rest.values[i] = x - leading.values[i];
        squares += x * x;
        if (ALONG_DEPTH) continue;
        norms[i % (ALONG_DEPTH ? 2 : 4)] += x * x;
        split.leading.runs[depth / 4][place_of(line + i)].values[depth % 4] = leading.values[i];
        split.rest.runs[depth / 4][place_of(line + i)].values[depth % 4] = rest.values[i];
      }
      if (!ALONG_DEPTH) continue;
      norms[n] += squares;
      split.leading.runs[depth / 4][place_of(line)] = leading;
      split.rest.runs[depth / 4][place_of(line)] = rest;
    }
  }

  __device__ __forceinline__ void share_norms(float *all) {
    constexpr int SHARERS = ALONG_DEPTH ? 4 : 8;
    UNROLLED for (int n = 0; n < (ALONG_DEPTH ? 2 : 4); n++) {
      UNROLLED for (int apart = 1; apart < SHARERS; apart *= 2) norms[n] += exchange(norms[n], apart);
      if (threadIdx.x % SHARERS == 0) all[ALONG_DEPTH ? line_of(n) : line_of(0) + n] = (float)norms[n];
    }
  }
};

FUNCTION void multiply_stage(const Split &left, const Split &right, float (&sums)[64]) {
  constexpr unsigned RUN_BYTES = sizeof left.leading.runs[0];
  const int top = threadIdx.x / 128 * 64;
  begin_products(sums);
  UNROLLED for (int run = 0; run < STAGE_TERMS / 4; run += 2) {
    const auto left_leading = describe_matrix(&left.leading.runs[run][top], RUN_BYTES);
    const auto right_leading = describe_matrix(right.leading.runs[run], RUN_BYTES);
    add_product(sums, describe_matrix(&left.rest.runs[run][top], RUN_BYTES), right_leading);
    add_product(sums, left_leading, describe_matrix(right.rest.runs[run], RUN_BYTES));
    add_product(sums, left_leading, right_leading);
  }
  end_products();
}

// Leaves the products in `sums` and the norms in shared memory. Returns false at once for clusters.
FUNCTION bool multiply(const Arguments &a, const Block &block, TensorShared &shared, float (&sums)[64]) {
  Splitter<LeftHooks, false> left;
  Splitter<RightHooks, true> right;
#if $has_runs
  $run_total_type room[64 + 1], *totals = outside_registers(room);
#endif
  left.fetch(a, block, block.low);
  right.fetch(a, block, block.low);
  int stage = 0;
  for (whole run = block.low; run < block.high; run += RUN_TERMS) {
    const float sample = run == block.low ? sampled_distance(a, block) : 0;
    find_centre(a, block, run, shared);
    if (run == block.low && threadIdx.x % 8 == 0) shared.samples[threadIdx.x / 8] = sample;
    __syncthreads();
    if (run == block.low && has_close_sample(shared)) return false;
    UNROLLED for (int n = 0; n < 64; n++) sums[n] = 0;
    const int terms = (int)s_min_int(RUN_TERMS, block.high - run);
    COLD_LOOP for (int term = 0; term < terms; term += STAGE_TERMS, stage = (stage + 1) % STAGES) {
      left.put(a, block, run + term, shared.centre + term / 4, shared.left[stage]);
      right.put(a, block, run + term, shared.centre + term / 4, shared.right[stage]);
      publish_to_tensor_cores();
      if (run + term + STAGE_TERMS < block.high) {
        left.fetch(a, block, run + term + STAGE_TERMS);
        right.fetch(a, block, run + term + STAGE_TERMS);
      }
      __syncthreads();
      multiply_stage(shared.left[stage], shared.right[stage], sums);
      await_all_but_the_last_products();
    }
    await_products(sums);
#if $has_runs
    UNROLLED for (int n = 0; n < 64; n++) sums[n] =
        (float)(totals[n] = run == block.low ? sums[n] : totals[n] + sums[n]);
#endif
    if (!$has_runs) break;
  }
  left.share_norms(shared.norms[0]);
  right.share_norms(shared.norms[1]);
  __syncthreads();
  return true;
}

// Stores all results, and lists those in doubt. The share of the norms that a result must reach grows with the
// sums.
FUNCTION void finish_block(const Arguments &a, const Block &block, TensorShared &shared,
                           const float (&sums)[64]) {
  const float least_share = 0.1f + 0.5f * (float)s_min_int(block.high - block.low, RUN_TERMS) / BLOCK_TERMS;
  UNROLLED for (int half = 0; half < 2; half++) {
    const int row = threadIdx.x / 32 * 16 + 8 * half + threadIdx.x % 32 / 4;
    const float row_norm = shared.norms[0][row] + LEAST_PLAIN_OPERAND;
    UNROLLED for (int group = 0; group < 8; group++) {
      const int column = 16 * group + threadIdx.x % 4 * 4, count = min(4, block.columns - column);
      if (row >= block.rows || count <= 0) continue;
      const Four column_norms = *(const Four *)&shared.norms[1][column];
      Four results;
      bool sure[4];
      UNROLLED for (int n = 0; n < 4; n++) {
        const float product = sums[8 * group + n / 2 * 4 + 2 * half + n % 2],
                    norms = row_norm + column_norms.values[n];
        results.values[n] = fmaf(-2, product, s_sub(norms, LEAST_PLAIN_OPERAND));
        sure[n] = results.values[n] > least_share * norms && s_is_finite(results.values[n]);
      }
      finish(a, block.batch, block.top + row, block.side + column, count, results);
      if (RARELY(!(sure[0] && sure[1] && sure[2] && sure[3]))) shared.doubts.add(row, column);
    }
  }
}
}

extern "C" __global__ void __launch_bounds__(256, 2) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  TensorShared &shared = *(TensorShared *)memory;
  if (is_spare(a)) return;
  const Block block = find_block(a);
  if (threadIdx.x == 0) shared.doubts.count = 0;
  float sums[64];
  const bool has_sums = multiply(a, block, shared, sums);
  if (has_sums) finish_block(a, block, shared, sums);
  __syncthreads();
  const bool is_undone = !has_sums || shared.doubts.count > MAX_REPAIRS;
  if (threadIdx.x == 0) *mark_of(a, block) = is_undone;
  if (!is_undone && shared.doubts.count) repair(a, shared.doubts);
}
