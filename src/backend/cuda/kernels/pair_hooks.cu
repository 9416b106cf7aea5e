// The formula's share of a pair kernel. Operands and results go four at a time, along the index that is
// contiguous.
namespace K(pair) {
constexpr int THREADS = 256;
typedef K(Arguments) Arguments;

struct Block {
  whole batch[$batch_rank], top, side, low, high;
  int rows, columns;
};

// `read` only starts the loads, so that they are under way while other work is done; `make` needs their
// results.
struct LeftHooks {
  static constexpr int COUNT = $left_count, READS = $left_reads, WIDTH = 16 * $tile_rows;
  static constexpr bool ALONG_DEPTH = $left_along_depth;
  FUNCTION whole first(const Block &block) { return block.top; }
  FUNCTION int lines(const Block &block) { return block.rows; }
  FUNCTION void read(const Arguments &a, const whole *batch, whole line, whole depth, int count, Four *raw) {
    $left_read;
  }
  FUNCTION void make(const Arguments &a, const whole *batch, whole line, whole depth, int count,
                     const Four *raw, Four *made) {
    $left_make;
  }
};

struct RightHooks {
  static constexpr int COUNT = $right_count, READS = $right_reads, WIDTH = 16 * $tile_columns;
  static constexpr bool ALONG_DEPTH = $right_along_depth;
  FUNCTION whole first(const Block &block) { return block.side; }
  FUNCTION int lines(const Block &block) { return block.columns; }
  FUNCTION void read(const Arguments &a, const whole *batch, whole line, whole depth, int count, Four *raw) {
    $right_read;
  }
  FUNCTION void make(const Arguments &a, const whole *batch, whole line, whole depth, int count,
                     const Four *raw, Four *made) {
    $right_make;
  }
};

#if $has_rough_roots
// Their sums are not exact, so the root need not be rounded exactly either.
FUNCTION float s_sqrt(float x) { return approximate_root(x); }
#endif

FUNCTION void range_of_row(const Arguments &a, const whole *batch, whole line, whole *low, whole *high) {
  $row_range;
}
FUNCTION void needed_range(const Arguments &a, const whole *batch, whole line, whole *low, whole *high) {
  $needed_range;
}
FUNCTION void fixed_at(const Arguments &a, const whole *batch, whole row, whole column, real *values) {
  $fixed_operands;
}
FUNCTION void finish(const Arguments &a, const whole *batch, whole row, whole column, int count, Four sums) {
  $epilogue;
}
FUNCTION real step(const Arguments &a, const whole *batch, const real *left, const real *right,
                   const real *fixed, real sum) {
  $step;
}
FUNCTION real quick_step(const Arguments &a, const whole *batch, const real *left, const real *right,
                         const real *fixed, real sum) {
  $quick_step;
}
FUNCTION real double_step(const Arguments &a, const whole *batch, const real *left, const real *right,
                          const real *fixed, real sum) {
  $double_step;
}
FUNCTION real quick_scale(const Arguments &a, const whole *batch, real sum) { $quick_scale; }

// Four operands on their way from global memory. Past the block's last line or term, they repeat that one.
template <typename Hooks> struct Transit {
  Four raw[Hooks::READS + 1];

  template <bool MAKES>
  __device__ __forceinline__ void advance(const Arguments &a, const Block &block, int line, whole first,
                                          int depth, Four *made) {
    const int depths = $has_whole_stages ? BLOCK_TERMS : (int)s_min_int(BLOCK_TERMS, block.high - first);
    line = min(line, Hooks::lines(block) - 1);
    depth = min(depth, depths - 1);
    const int count = min(4, Hooks::ALONG_DEPTH ? depths - depth : Hooks::lines(block) - line);
    if (MAKES)
      Hooks::make(a, block.batch, Hooks::first(block) + line, first + depth, count, raw, made);
    else
      Hooks::read(a, block.batch, Hooks::first(block) + line, first + depth, count, raw);
  }
  __device__ __forceinline__ void start(const Arguments &a, const Block &block, int line, whole first,
                                        int depth) {
    advance<false>(a, block, line, first, depth, nullptr);
  }
  __device__ __forceinline__ void end(const Arguments &a, const Block &block, int line, whole first, int depth,
                                      Four *made) {
    advance<true>(a, block, line, first, depth, made);
  }
};

FUNCTION unsigned blocks_across(const Arguments &a) {
  return ($columns + RightHooks::WIDTH - 1) / RightHooks::WIDTH;
}
FUNCTION unsigned blocks_down(const Arguments &a) { return ($rows + LeftHooks::WIDTH - 1) / LeftHooks::WIDTH; }
// The launch is for the capacity of a packed axis.
FUNCTION bool is_spare(const Arguments &a) {
  return blockIdx.x >= blocks_across(a) * blocks_down(a) * $batch_count;
}

// Keeps the stages of 32 terms that any row of the block takes. All threads must call it.
FUNCTION void narrow_to_rows(const Arguments &a, Block &block) {
  __shared__ unsigned long long bounds[2];
  __syncthreads();
  if (threadIdx.x == 0) bounds[0] = block.high, bounds[1] = 0;
  __syncthreads();
  whole low = 0, high = 0;
  if (threadIdx.x < block.rows) range_of_row(a, block.batch, block.top + threadIdx.x, &low, &high);
  unsigned long long first = low < high ? low : block.high, end = low < high ? high : 0;
  UNROLLED for (int apart = 16; apart > 0; apart /= 2) first = min(first, exchange(first, apart)),
                                                       end = max(end, exchange(end, apart));
  if (threadIdx.x % 32 == 0 && end) atomicMin(&bounds[0], first), atomicMax(&bounds[1], end);
  __syncthreads();
  block.low = bounds[1] ? bounds[0] / 32 * 32 : 0;
  block.high = s_min_int(block.high, (bounds[1] + 31) / 32 * 32);
}

// Whether any result of the block will be read. All threads must call it.
FUNCTION bool is_needed(const Arguments &a, const Block &block) {
  if (!$is_partial) return true;
  const whole first = $is_needed_by_row ? block.side : block.top;
  whole low = 0, high = 0;
  if (threadIdx.x < ($is_needed_by_row ? block.rows : block.columns))
    needed_range(a, block.batch, ($is_needed_by_row ? block.top : block.side) + threadIdx.x, &low, &high);
  return __syncthreads_or(s_max_int(low, first) <
                          s_min_int(high, first + ($is_needed_by_row ? block.columns : block.rows)));
}

FUNCTION Block find_block(const Arguments &a) {
  const unsigned across = blocks_across(a), down = blocks_down(a);
  // The shorter side runs fastest, so that the longer one is read from memory once.
  const unsigned within = blockIdx.x % (across * down);
  const unsigned batch_number = blockIdx.x / (across * down);
  Block block;
  whole *batch = block.batch;
  $find_batch;
  block.top = (whole)(down < across ? within % down : within / across) * LeftHooks::WIDTH;
  block.side = (whole)(down < across ? within / down : within % across) * RightHooks::WIDTH;
  block.rows = (int)s_min_int(LeftHooks::WIDTH, $rows - block.top);
  block.columns = (int)s_min_int(RightHooks::WIDTH, $columns - block.side);
  block.low = $low;
  block.high = $high;
  if ($is_bounded) narrow_to_rows(a, block);
  return block;
}
}
