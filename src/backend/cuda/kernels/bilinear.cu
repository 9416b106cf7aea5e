// A block of a pair tile on the float64 tensor cores, for terms that are products once they are multiplied out:
//
//   sum[k](l * r)
//   sum[k]((l - r)^2)     = |l|^2 + |r|^2 - 2 l.r
//   sum[k](l * (f - r))   = f * sum(l) - l.r
//
// Differences are taken about a point of the block's own data. The 29 bits that float64 has beyond float32 absorb
// nearly all cancellation, so clusters cost nothing. A result that may still have lost digits is computed again as
// written: alone, or with the whole block.
namespace K(pair) {
constexpr bool SQUARES = $is_squares;
constexpr int SIGN = $difference_sign;
constexpr int STAGE_TERMS = 16, MAX_REPAIRS = 256;
constexpr int WARPS_ACROSS = BLOCK_COLUMNS / 32, WARP_ROWS = BLOCK_ROWS * WARPS_ACROSS / (THREADS / 32);
// Of the parts that cancel, a result must keep this share.
constexpr double LEAST_SHARE = REAL_BITS == 64 ? 0x1p-6 : SQUARES ? 0x1p-24 : 0x1p-28, LEAST_RESULT = REAL_BITS == 32 ? 0 : 0x1p-900;

// The terms of a stage lie in the order of `turned`, and are padded. Both spread accesses over the banks.
template <typename Hooks> using Terms = double[STAGE_TERMS][Hooks::WIDTH + 4];
FUNCTION int turned(int term) { return term % 4 * 4 + term / 4; }

struct WideShared {
  Terms<LeftHooks> left[2];
  Terms<RightHooks> right[2];
  double centre[THREADS]; // of so many terms for squares, and of each column for differences
  double totals[2][128];  // of each line: its norm, or the sum of its weights
  float sizes[128];       // of the weights
  unsigned short repairs[MAX_REPAIRS];
  int repair_count;
};
static_assert(sizeof(WideShared) <= $shared_bytes && sizeof(Shared) <= $shared_bytes, "shared memory is too small");

template <typename Hooks> FUNCTION real operand_at(const Arguments &a, const Block &block, int line, whole depth) {
  Four raw[Hooks::READS + 1], made;
  Hooks::read(a, block.batch, Hooks::first(block) + line, depth, 1, raw);
  Hooks::make(a, block.batch, Hooks::first(block) + line, depth, 1, raw, &made);
  return made.values[0];
}

FUNCTION void find_centre(const Arguments &a, const Block &block, whole first, WideShared &shared) {
  const real own = SQUARES ? operand_at<RightHooks>(a, block, 0, s_min_int(first + threadIdx.x, block.high - 1))
                           : operand_at<RightHooks>(a, block, min((int)threadIdx.x, block.columns - 1), first);
  shared.centre[threadIdx.x] = s_is_finite(own) ? own : 0;
  __syncthreads();
}

// Brings one side's operands into shared memory, and adds up their totals on the way.
template <typename Hooks, bool IS_RIGHT> struct Widener {
  static constexpr bool ALONG_DEPTH = Hooks::ALONG_DEPTH, HAS_WEIGHTS = SIGN && !IS_RIGHT;
  static constexpr int SHARE = Hooks::WIDTH / 64, SHARERS = ALONG_DEPTH ? 4 : STAGE_TERMS / SHARE, LINES = ALONG_DEPTH ? SHARE : 4;
  Transit<Hooks> transits[SHARE];
  double totals[LINES] = {};
  float sizes[LINES] = {};

  FUNCTION int line_of(int n) { return ALONG_DEPTH ? threadIdx.x / 4 + 64 * n : threadIdx.x / SHARERS * 4; }
  FUNCTION int term_of(int n) { return ALONG_DEPTH ? threadIdx.x % 4 * 4 : turned(threadIdx.x % SHARERS + SHARERS * n); }

  __device__ __forceinline__ void fetch(const Arguments &a, const Block &block, whole first) {
    UNROLLED for (int n = 0; n < SHARE; n++) transits[n].start(a, block, line_of(n), first, term_of(n));
  }

  __device__ __forceinline__ void put(const Arguments &a, const Block &block, whole first, const double *centre, Terms<Hooks> &terms) {
    const int count = $has_whole_stages ? STAGE_TERMS : (int)s_min_int(STAGE_TERMS, block.high - first);
    UNROLLED for (int n = 0; n < SHARE; n++) {
      Four made;
      transits[n].end(a, block, line_of(n), first, term_of(n), &made);
      UNROLLED for (int i = 0; i < 4; i++) {
        const int line = line_of(n) + !ALONG_DEPTH * i, term = term_of(n) + ALONG_DEPTH * i, own = ALONG_DEPTH ? n : i;
        double x = made.values[i];
        if (SQUARES || (SIGN && IS_RIGHT)) x = s_sub(x, centre[SQUARES ? term : line]);
        if (term >= count) x = 0;
        if (SQUARES || HAS_WEIGHTS) totals[own] += SQUARES ? x * x : x;
        if (HAS_WEIGHTS && term < count) sizes[own] += s_abs(made.values[i]);
        terms[turned(term)][line] = x;
      }
    }
  }

  __device__ __forceinline__ void share_totals(WideShared &shared) {
    UNROLLED for (int n = 0; (SQUARES || HAS_WEIGHTS) && n < LINES; n++) {
      UNROLLED for (int apart = 1; apart < SHARERS; apart *= 2) {
        totals[n] += exchange(totals[n], apart);
        if (HAS_WEIGHTS) sizes[n] += exchange(sizes[n], apart);
      }
      const int line = ALONG_DEPTH ? line_of(n) : line_of(0) + n;
      if (threadIdx.x % SHARERS == 0) shared.totals[IS_RIGHT][line] = totals[n];
      if (threadIdx.x % SHARERS == 0 && HAS_WEIGHTS) shared.sizes[line] = sizes[n];
    }
  }
};

// The four threads of a quad each take one term of its lines: two neighbours in every 16 of the warp's.
FUNCTION int quad() { return threadIdx.x % 32 / 4; }
FUNCTION int first_row() { return threadIdx.x / 32 / WARPS_ACROSS * WARP_ROWS; }
FUNCTION int first_column() { return threadIdx.x / 32 % WARPS_ACROSS * 32; }
// By left line and right line, for two of the warp's quads.
typedef double Products[WARP_ROWS / 8][4][2];

template <int COUNT> FUNCTION void take_lines(const double *term, double (&lines)[COUNT]) {
  UNROLLED for (int n = 0; n < COUNT; n += 2) {
    const double2 two = ((const double2 *)term)[4 * n + quad()];
    lines[n] = two.x;
    lines[n + 1] = two.y;
  }
}

FUNCTION void multiply_stage(const WideShared &shared, int stage, Products &products) {
  UNROLLED for (int first = 0; first < STAGE_TERMS; first += 4) {
    double left[WARP_ROWS / 8], right[4];
    take_lines(&shared.left[stage][first + threadIdx.x % 4][first_row()], left);
    take_lines(&shared.right[stage][first + threadIdx.x % 4][first_column()], right);
    UNROLLED for (int r = 0; r < WARP_ROWS / 8; r += 2) UNROLLED for (int c = 0; c < 4; c++) {
      double(&upper)[2] = products[r][c], (&lower)[2] = products[r + 1][c];
      asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
          : "d"(left[r]), "d"(left[r + 1]), "d"(right[c]));
    }
  }
}

FUNCTION void multiply(const Arguments &a, const Block &block, WideShared &shared, Products &products) {
  Widener<LeftHooks, false> left;
  Widener<RightHooks, true> right;
  left.fetch(a, block, block.low);
  right.fetch(a, block, block.low);
  if (SIGN) find_centre(a, block, block.low, shared);
  const int stages = (int)((block.high - block.low + STAGE_TERMS - 1) / STAGE_TERMS);
  // Half of the warps fill the next stage before they multiply and half after, so that the cores always have work.
  const bool fills_first = $xstag || threadIdx.x < THREADS / 2, has_results = first_column() < block.columns && first_row() < block.rows;
  COLD_LOOP for (int next = 0; next <= stages; next++) {
    const whole first = block.low + (whole)next * STAGE_TERMS;
    const int within = SQUARES ? next % (THREADS / STAGE_TERMS) * STAGE_TERMS : 0;
    if (SQUARES && within == 0 && next < stages) find_centre(a, block, first, shared);
    if (!fills_first && next > 0 && has_results) multiply_stage(shared, ~next & 1, products);
    if (next < stages) {
      left.put(a, block, first, shared.centre + within, shared.left[next & 1]);
      right.put(a, block, first, shared.centre + within, shared.right[next & 1]);
    }
    if (next + 1 < stages) {
      left.fetch(a, block, first + STAGE_TERMS);
      right.fetch(a, block, first + STAGE_TERMS);
    }
    if (fills_first && next > 0 && has_results) multiply_stage(shared, ~next & 1, products);
    __syncthreads();
  }
  left.share_totals(shared);
  right.share_totals(shared);
  __syncthreads();
}

// Turns a product into its result, and returns whether that has kept its digits.
FUNCTION bool conclude(const Arguments &a, const Block &block, const WideShared &shared, int row, int column, double &sum) {
  double cancelled = 0;
  if (SQUARES) {
    cancelled = shared.totals[0][row] + shared.totals[1][column];
    sum = fma(-2.0, sum, cancelled);
  }
  if (SIGN) {
    real fixed[$fixed_count + 1];
    fixed_at(a, block.batch, block.top + row, block.side + column, fixed);
    const double apart = s_sub((double)fixed[0], shared.centre[column]);
    cancelled = shared.sizes[row] * fabs(apart);
    sum = SIGN * (apart * shared.totals[0][row] - sum);
  }
  return s_is_finite((real)sum) && (!(SQUARES || SIGN) || (SQUARES ? sum : fabs(sum)) >= fma(LEAST_SHARE, cancelled, LEAST_RESULT));
}

// Stores all results, and lists those in doubt.
FUNCTION void finish_block(const Arguments &a, const Block &block, WideShared &shared, const Products &products) {
  UNROLLED for (int r = 0; r < WARP_ROWS / 8; r++) UNROLLED for (int c = 0; c < 4; c += 2) {
    const int row = first_row() + r / 2 * 16 + 2 * quad() + r % 2, column = first_column() + 8 * c + threadIdx.x % 4 * 4;
    const int count = min(4, block.columns - column);
    if (row >= block.rows || count <= 0) continue;
    Four results;
    bool is_sure = true;
    UNROLLED for (int n = 0; n < 4; n++) {
      double sum = products[r][c + n % 2][n / 2];
      is_sure &= conclude(a, block, shared, row, column + min(n, count - 1), sum);
      results.values[n] = (real)sum;
    }
    finish(a, block.batch, block.top + row, block.side + column, count, results);
    if (!RARELY(!is_sure)) continue;
    const int entry = atomicAdd(&shared.repair_count, 1);
    if (entry < MAX_REPAIRS) shared.repairs[entry] = (unsigned short)(row * 128 + column);
  }
}

// A warp for each listed four: eight threads share the terms of one result.
COLD_FUNCTION void repair(const Arguments a, const WideShared &shared) {
  const Block block = find_block(a);
  for (int entry = threadIdx.x / 32; entry < shared.repair_count; entry += THREADS / 32) {
    const int row = shared.repairs[entry] / 128, wanted = shared.repairs[entry] % 128 + threadIdx.x % 32 / 8;
    const int column = min(wanted, block.columns - 1);
    real fixed[$fixed_count + 1];
    fixed_at(a, block.batch, block.top + row, block.side + column, fixed);
    double total = 0;
    ROW_LOOP for (whole depth = block.low + threadIdx.x % 8; depth < block.high; depth += 8) {
      const real left = operand_at<LeftHooks>(a, block, row, depth), right = operand_at<RightHooks>(a, block, column, depth);
      total += step(a, block.batch, &left, &right, fixed, 0);
    }
    UNROLLED for (int apart = 1; apart < 8; apart *= 2) total += exchange(total, apart);
    const real sum = (real)total;
    if (threadIdx.x % 8 == 0 && column == wanted)
      finish(a, block.batch, block.top + row, block.side + column, 1, Four{{sum, sum, sum, sum}});
  }
}
}

extern "C" __global__ void __launch_bounds__(256, $xres) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  WideShared &shared = *(WideShared *)memory;
  if (is_spare(a)) return;
  const Block block = find_block(a);
  if (!is_needed(a, block)) return;
  if (threadIdx.x == 0) shared.repair_count = 0;
  Products products = {};
  multiply(a, block, shared, products);
  finish_block(a, block, shared, products);
  __syncthreads();
  const int doubts = shared.repair_count;
  __syncthreads();
  if (doubts > MAX_REPAIRS)
    make_block_as_written(a, *(Shared *)memory);
  else if (doubts)
    repair(a, shared);
}
