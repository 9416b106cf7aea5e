// 16 x 16 threads make one block of the result, each a tile of it in registers. Operands pass through two stages of
// shared memory: while one is used, the next is on its way from global memory.
namespace K(pair) {
constexpr int THREADS = 256, DEPTH = $stage_depth, TILE_ROWS = $tile_rows, TILE_COLUMNS = $tile_columns;
typedef K(Arguments) Arguments;
typedef real Tile[TILE_ROWS][TILE_COLUMNS];

FUNCTION void left_at(const Arguments &a, const whole *batch, whole row, whole depth, real *values) { $left_operands; }
FUNCTION void right_at(const Arguments &a, const whole *batch, whole column, whole depth, real *values) { $right_operands; }
FUNCTION void fixed_at(const Arguments &a, const whole *batch, whole row, whole column, real *values) { $fixed_operands; }
FUNCTION void finish(const Arguments &a, const whole *batch, whole row, whole column, real sum) { $epilogue; }
FUNCTION real step(const Arguments &a, const whole *batch, const real *left, const real *right, const real *fixed, real sum) { $step; }
FUNCTION real quick_step(const Arguments &a, const whole *batch, const real *left, const real *right, const real *fixed, real sum) { $quick_step; }
FUNCTION real quick_scale(const Arguments &a, const whole *batch, real sum) { $quick_scale; }

FUNCTION bool is_unfit(real operand) { return $checks_operands && !(s_abs(operand) <= $operand_limit); }

// The operands of one side. A thread's rows or columns are 16 apart, so that its neighbours store next to it; in
// shared memory they lie in runs of four, for wide reads.
template <bool IS_LEFT, int TILE, int COUNT, bool ALONG_DEPTH> struct Side {
  static constexpr int WIDTH = 16 * TILE, SHARE = WIDTH * DEPTH / THREADS;
  struct alignas(16) Four {
    real values[4];
  };
  struct Stage {
    Four runs[COUNT][DEPTH][WIDTH / 4 + 1];
  };
  real carried[SHARE][COUNT];

  FUNCTION int line_of(int n) { return ALONG_DEPTH ? threadIdx.x / DEPTH + n * (THREADS / DEPTH) : threadIdx.x % WIDTH; }
  FUNCTION int depth_of(int n) { return ALONG_DEPTH ? threadIdx.x % DEPTH : threadIdx.x / WIDTH + n * (THREADS / WIDTH); }

  // Past the last line or term, it repeats that one.
  __device__ __forceinline__ void fetch(const Arguments &a, const whole *batch, whole first, int lines, whole depth, int depths) {
    UNROLLED for (int n = 0; n < SHARE; n++) {
      const whole line = first + min(line_of(n), lines - 1), at = depth + min(depth_of(n), depths - 1);
      if (IS_LEFT)
        left_at(a, batch, line, at, carried[n]);
      else
        right_at(a, batch, line, at, carried[n]);
    }
  }

  __device__ __forceinline__ bool put(Stage &stage) const {
    bool unfit = false;
    UNROLLED for (int n = 0; n < SHARE; n++) UNROLLED for (int operand = 0; operand < COUNT; operand++) {
      const int line = line_of(n);
      stage.runs[operand][depth_of(n)][line % 16 + line / 64 * 16].values[line / 16 % 4] = carried[n][operand];
      unfit |= is_unfit(carried[n][operand]);
    }
    return unfit;
  }

  FUNCTION void take(const Stage &stage, int depth, int thread, real (&values)[TILE][COUNT]) {
    UNROLLED for (int run = 0; run < TILE / 4; run++) UNROLLED for (int operand = 0; operand < COUNT; operand++) {
      const Four four = stage.runs[operand][depth][thread + 16 * run];
      UNROLLED for (int n = 0; n < 4; n++) values[4 * run + n][operand] = four.values[n];
    }
  }
};
typedef Side<true, TILE_ROWS, $left_count, $left_along_depth> Left;
typedef Side<false, TILE_COLUMNS, $right_count, $right_along_depth> Right;

struct Shared {
  Left::Stage left[2];
  Right::Stage right[2];
};

struct Block {
  whole batch[$batch_rank], top, side, low, high;
  int rows, columns;
};

#define EACH_IN_TILE UNROLLED for (int r = 0; r < TILE_ROWS; r++) UNROLLED for (int c = 0; c < TILE_COLUMNS; c++)

template <bool QUICK>
FUNCTION void take_term(const Arguments &a, const Block &block, const Shared &shared, int stage, int depth,
                        const real (&fixed)[TILE_ROWS][TILE_COLUMNS][$fixed_count + 1], Tile &sums) {
  real left[TILE_ROWS][$left_count], right[TILE_COLUMNS][$right_count];
  Left::take(shared.left[stage], depth, threadIdx.x / 16, left);
  Right::take(shared.right[stage], depth, threadIdx.x % 16, right);
  EACH_IN_TILE sums[r][c] = QUICK ? quick_step(a, block.batch, left[r], right[c], fixed[r][c], sums[r][c])
                                  : step(a, block.batch, left[r], right[c], fixed[r][c], sums[r][c]);
}

// Returns whether the block is done; a quick attempt stores nothing unless all its sums can be trusted.
template <bool QUICK> FUNCTION bool make_block(const Arguments &a, const Block &block, Shared &shared) {
  const int my_row = threadIdx.x / 16, my_column = threadIdx.x % 16;
  bool unfit = false;
  real fixed[TILE_ROWS][TILE_COLUMNS][$fixed_count + 1];
  EACH_IN_TILE {
    fixed_at(a, block.batch, block.top + min(my_row + 16 * r, block.rows - 1), block.side + min(my_column + 16 * c, block.columns - 1), fixed[r][c]);
    UNROLLED for (int operand = 0; operand < $fixed_count; operand++) unfit |= is_unfit(fixed[r][c][operand]);
  }
  Tile sums;
  EACH_IN_TILE sums[r][c] = $start;
#if $has_blocks
  // Indexed by a value that the compiler cannot know, they stay out of the registers.
  $total_type room[TILE_ROWS * TILE_COLUMNS + 1], *totals = room + (block.rows < 0);
  EACH_IN_TILE totals[r * TILE_COLUMNS + c] = $start;
#endif

  Left left;
  Right right;
  left.fetch(a, block.batch, block.top, block.rows, block.low, (int)s_min_int(DEPTH, block.high - block.low));
  right.fetch(a, block.batch, block.side, block.columns, block.low, (int)s_min_int(DEPTH, block.high - block.low));
  int pass = 0;
  for (whole depth = block.low; depth < block.high; depth += DEPTH) {
    const int stage = pass % 2;
    unfit |= left.put(shared.left[stage]);
    unfit |= right.put(shared.right[stage]);
    __syncthreads();
    if (depth + DEPTH < block.high) {
      const int depths = (int)s_min_int(DEPTH, block.high - depth - DEPTH);
      left.fetch(a, block.batch, block.top, block.rows, depth + DEPTH, depths);
      right.fetch(a, block.batch, block.side, block.columns, depth + DEPTH, depths);
    }
    if (QUICK && depth + DEPTH <= block.high) {
      _Pragma("unroll $unrolled_terms") for (int k = 0; k < DEPTH; k++) take_term<QUICK>(a, block, shared, stage, k, fixed, sums);
    } else {
      COLD_LOOP for (int k = 0; k < s_min_int(DEPTH, block.high - depth); k++) take_term<QUICK>(a, block, shared, stage, k, fixed, sums);
    }
    pass = (pass + 1) % (BLOCK_TERMS / DEPTH);
#if $has_blocks
    if (pass == 0) EACH_IN_TILE {
        totals[r * TILE_COLUMNS + c] = $join(totals[r * TILE_COLUMNS + c], sums[r][c]);
        sums[r][c] = $start;
      }
#endif
  }

#if $has_blocks
  EACH_IN_TILE sums[r][c] = (real)$join(totals[r * TILE_COLUMNS + c], sums[r][c]);
#endif
  if (QUICK && $is_quick) {
    EACH_IN_TILE {
      sums[r][c] = quick_scale(a, block.batch, sums[r][c]);
      unfit |= !s_is_finite(sums[r][c]);
    }
    if (__syncthreads_or(unfit)) return false;
  }
  EACH_IN_TILE {
    if (my_row + 16 * r < block.rows && my_column + 16 * c < block.columns)
      finish(a, block.batch, block.top + my_row + 16 * r, block.side + my_column + 16 * c, sums[r][c]);
  }
  return true;
}
#undef EACH_IN_TILE

FUNCTION Block find_block(const Arguments &a) {
  const unsigned across = (unsigned)(($columns + Right::WIDTH - 1) / Right::WIDTH), down = (unsigned)(($rows + Left::WIDTH - 1) / Left::WIDTH);
  const whole batch_number = blockIdx.x / across / down;
  Block block;
  whole *batch = block.batch;
  $find_batch;
  block.top = (whole)(blockIdx.x / across % down) * Left::WIDTH;
  block.side = (whole)(blockIdx.x % across) * Right::WIDTH;
  block.rows = (int)s_min_int(Left::WIDTH, $rows - block.top);
  block.columns = (int)s_min_int(Right::WIDTH, $columns - block.side);
  block.low = $low;
  block.high = $high;
  return block;
}

COLD_FUNCTION void make_block_as_written(const Arguments a, Shared &shared) { make_block<false>(a, find_block(a), shared); }
} // namespace K(pair)

extern "C" __global__ void __launch_bounds__(256, 2) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  __shared__ Shared shared;
  if (!make_block<true>(a, find_block(a), shared)) make_block_as_written(a, shared);
}
