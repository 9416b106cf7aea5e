// Up to 16 x 16 threads make one block of the result, each a tile of it in registers. Operands pass through two
// stages of shared memory: while one is used, the next is on its way from global memory.
namespace K(pair) {
constexpr int DEPTH = $stage_depth, TILE_ROWS = $tile_rows, TILE_COLUMNS = $tile_columns;
typedef real Tile[TILE_ROWS][TILE_COLUMNS];

FUNCTION bool is_unfit(real operand) {
  return $checks_operands &&
         (!(s_abs(operand) <= OPERAND_LIMIT) || (operand != 0 && s_abs(operand) < LEAST_PLAIN_OPERAND));
}

template <typename Hooks> struct Side {
  static constexpr int COUNT = Hooks::COUNT, TILE = Hooks::TILE, ALONG = Hooks::WIDTH / TILE,
                       FOURS = Hooks::WIDTH * DEPTH / 4;
  static constexpr int SHARE = (FOURS + THREADS - 1) / THREADS,
                       RUN = (Hooks::ALONG_DEPTH ? DEPTH : Hooks::WIDTH) / 4;
  struct Stage {
    Four fours[COUNT][DEPTH][Hooks::WIDTH / 4 | 1];
  };
  Transit<Hooks> transits[SHARE];

  // A thread's rows or columns come in runs of four, and those of the other threads lie between them.
  FUNCTION int line_in_block(int thread, int n) { return 4 * (thread + n / 4 * ALONG) + n % 4; }

  // With fewer fours than threads, some threads repeat the work of others.
  FUNCTION int number(int n) { return (threadIdx.x + n * THREADS) % FOURS; }
  FUNCTION int line_of(int n) { return Hooks::ALONG_DEPTH ? number(n) / RUN : number(n) % RUN * 4; }
  FUNCTION int depth_of(int n) { return Hooks::ALONG_DEPTH ? number(n) % RUN * 4 : number(n) / RUN; }

  __device__ __forceinline__ void fetch(const Arguments &a, const Block &block, whole first) {
    UNROLLED for (int n = 0; n < SHARE; n++) transits[n].start(a, block, line_of(n), first, depth_of(n));
  }

  // Returns whether the quick term cannot take one of the operands.
  __device__ __forceinline__ bool put(const Arguments &a, const Block &block, whole first, Stage &stage) {
    bool unfit = false;
    UNROLLED for (int n = 0; n < SHARE; n++) {
      if ((n + 1) * THREADS > FOURS && threadIdx.x + n * THREADS >= FOURS) break;
      const int line = line_of(n), depth = depth_of(n);
      Four made[COUNT];
      transits[n].end(a, block, line, first, depth, made);
      UNROLLED for (int operand = 0; operand < COUNT; operand++) {
        if (!Hooks::ALONG_DEPTH) stage.fours[operand][depth][line / 4] = made[operand];
        UNROLLED for (int i = 0; i < 4; i++) {
          if (Hooks::ALONG_DEPTH)
            stage.fours[operand][depth + i][line / 4].values[line % 4] = made[operand].values[i];
          unfit |= is_unfit(made[operand].values[i]);
        }
      }
    }
    return unfit;
  }

  template <int TERMS>
  FUNCTION void take(const Stage &stage, int depth, int thread, real (&values)[TILE][TERMS * COUNT]) {
    UNROLLED for (int run = 0; run < TILE / 4; run++)
        UNROLLED for (int operand = 0; operand < TERMS * COUNT; operand++) {
      const Four four = stage.fours[operand % COUNT][depth + operand / COUNT][thread + ALONG * run];
      UNROLLED for (int n = 0; n < 4; n++) values[4 * run + n][operand] = four.values[n];
    }
  }
};
typedef Side<LeftHooks> Left;
typedef Side<RightHooks> Right;

// The threads past the last tile only load operands.
constexpr int TILES = Left::ALONG * Right::ALONG;
FUNCTION bool has_tile() { return TILES == THREADS || threadIdx.x < TILES; }

struct Shared {
  Left::Stage left[2];
  Right::Stage right[2];
};

struct Ranges {
  whole lows[TILE_ROWS], highs[TILE_ROWS];
};

#define EACH_IN_TILE                                                                                           \
  UNROLLED for (int r = 0; r < TILE_ROWS; r++) UNROLLED for (int c = 0; c < TILE_COLUMNS; c++)

template <bool QUICK, int TERMS>
FUNCTION void take_terms(const Arguments &a, const Block &block, const Shared &shared, int stage, int depth,
                         const real (&fixed)[TILE_ROWS][TILE_COLUMNS][$fixed_count + 1], const Ranges &ranges,
                         whole first, Tile &sums) {
  real left[TILE_ROWS][TERMS * Left::COUNT], right[TILE_COLUMNS][TERMS * Right::COUNT];
  Left::take<TERMS>(shared.left[stage], depth, threadIdx.x / Right::ALONG, left);
  Right::take<TERMS>(shared.right[stage], depth, threadIdx.x % Right::ALONG, right);
  EACH_IN_TILE if (!$is_bounded || (first + depth >= ranges.lows[r] && first + depth < ranges.highs[r]))
      sums[r][c] = TERMS == 2 ? double_step(a, block.batch, left[r], right[c], fixed[r][c], sums[r][c])
                   : QUICK    ? quick_step(a, block.batch, left[r], right[c], fixed[r][c], sums[r][c])
                              : step(a, block.batch, left[r], right[c], fixed[r][c], sums[r][c]);
}

// Returns whether the block is done; a quick attempt stores nothing unless all its sums can be trusted.
template <bool QUICK> FUNCTION bool make_block(const Arguments &a, const Block &block, Shared &shared) {
  const int my_row = threadIdx.x / Right::ALONG, my_column = threadIdx.x % Right::ALONG;
  bool unfit = false;
  real fixed[TILE_ROWS][TILE_COLUMNS][$fixed_count + 1];
  EACH_IN_TILE {
    fixed_at(a, block.batch, block.top + min(Left::line_in_block(my_row, r), block.rows - 1),
             block.side + min(Right::line_in_block(my_column, c), block.columns - 1), fixed[r][c]);
    UNROLLED for (int operand = 0; operand < $fixed_count; operand++) unfit |= is_unfit(fixed[r][c][operand]);
  }
  Tile sums;
  EACH_IN_TILE sums[r][c] = $start;
#if $has_blocks
  $total_type room[TILE_ROWS * TILE_COLUMNS + 1], *totals = outside_registers(room);
  EACH_IN_TILE totals[r * TILE_COLUMNS + c] = $start;
#endif

  Left left;
  Right right;
  Ranges ranges;
  UNROLLED for (int r = 0; $is_bounded && r < TILE_ROWS; r++)
      range_of_row(a, block.batch, block.top + min(Left::line_in_block(my_row, r), block.rows - 1),
                   &ranges.lows[r], &ranges.highs[r]);
  if (!$is_bounded || block.low < block.high) {
    left.fetch(a, block, block.low);
    right.fetch(a, block, block.low);
  }
  int pass = 0;
  for (whole depth = block.low; depth < block.high; depth += DEPTH) {
    const int stage = pass % 2;
    unfit |= left.put(a, block, depth, shared.left[stage]);
    unfit |= right.put(a, block, depth, shared.right[stage]);
    __syncthreads();
    if (depth + DEPTH < block.high) {
      left.fetch(a, block, depth + DEPTH);
      right.fetch(a, block, depth + DEPTH);
    }
    if (has_tile() && (QUICK || !$is_quick) && ($has_whole_stages || depth + DEPTH <= block.high)) {
      constexpr int TERMS = QUICK && $shares_division && !$is_bounded && REAL_BITS == 32 ? 2 : 1;
      _Pragma("unroll $unrolled_terms") for (int k = 0; k < DEPTH; k += TERMS)
          take_terms<QUICK, TERMS>(a, block, shared, stage, k, fixed, ranges, depth, sums);
    } else if (has_tile()) {
      COLD_LOOP for (int k = 0; k < s_min_int(DEPTH, block.high - depth); k++)
          take_terms<QUICK, 1>(a, block, shared, stage, k, fixed, ranges, depth, sums);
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
  UNROLLED for (int r = 0; r < TILE_ROWS; r++) UNROLLED for (int c = 0; c < TILE_COLUMNS; c += 4) {
    const int row = Left::line_in_block(my_row, r), column = Right::line_in_block(my_column, c);
    if (has_tile() && row < block.rows && column < block.columns)
      finish(a, block.batch, block.top + row, block.side + column, min(4, block.columns - column),
             Four{{sums[r][c], sums[r][c + 1], sums[r][c + 2], sums[r][c + 3]}});
  }
  return true;
}
#undef EACH_IN_TILE

COLD_FUNCTION void make_block_as_written(const Arguments a, Shared &shared) {
  make_block<false>(a, find_block(a), shared);
}
}

#if !$has_tensor_cores
extern "C" __global__ void __launch_bounds__($tile_threads, $resident_tiles) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  __shared__ Shared shared;
  if (is_spare(a)) return;
  const Block block = find_block(a);
  if (is_needed(a, block) && !make_block<true>(a, block, shared)) make_block_as_written(a, shared);
}
#endif
