// The formula's share of a pair kernel. Operands and results go four at a time, along the index that is
// contiguous.
namespace K(pair) {
// `read` only starts the loads, so that they are under way while other work is done; `make` needs their
// results.
struct LeftHooks {
  static constexpr int COUNT = $left_count, READS = $left_reads, WIDTH = BLOCK_ROWS, TILE = $tile_rows;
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
  static constexpr int COUNT = $right_count, READS = $right_reads, WIDTH = BLOCK_COLUMNS, TILE = $tile_columns;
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

FUNCTION void fixed_at(const Arguments &a, const whole *batch, whole row, whole column, real *values) {
  $fixed_operands;
}
FUNCTION void finish(const Arguments &a, const whole *batch, whole row, whole column, int count, Four four) {
  const Four sums[] = {four};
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
}
