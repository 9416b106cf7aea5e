// What a kernel of nested products computes, and where its panels come from.
namespace K(pair) {
constexpr int TILE = 64, INNERS = $inner_count, PLAIN = $plain_count, WIDES = $wide_count,
              BY_COLUMN = $column_count;
constexpr int FIRST_PARTS = $first_parts, SECOND_PARTS = $second_parts;
constexpr int FIRST_STAGES = (FIRST_PARTS + PARTS - 1) / PARTS,
              SECOND_STAGES = (SECOND_PARTS + PARTS - 1) / PARTS, INNER_STAGES = FIRST_STAGES + SECOND_STAGES,
              WIDE_STAGES = TILE / STAGE_TERMS,
              TILE_STAGES = INNER_STAGES + ($borrows_panels ? 0 : WIDES * WIDE_STAGES);

template <int INNER>
FUNCTION Four inner_left(const Arguments &a, const whole *batch, whole row, whole depth, int count) {
  if (INNER == 0) {
    $first_left;
  }
  $second_left;
}
// The parts of the terms that all rows share.
FUNCTION void column_at(const Arguments &a, const whole *batch, whole column, float *values) { $column_values; }
FUNCTION float key_at(const Arguments &a, const whole *batch, whole row, whole column, const float *inner,
                      const float *values) {
  $key;
}
// The plain terms, and after them the left operands of the wide sums. Each leaves out a factor of its sum.
FUNCTION void terms_at(const Arguments &a, const whole *batch, whole row, whole column, const float *inner,
                       const float *values, float peak, float *terms) {
  $terms;
}
FUNCTION void factors_at(const Arguments &a, const whole *batch, whole row, float *factors) { $factors; }
FUNCTION void finish_row(const Arguments &a, const whole *batch, whole row, float peak, const float *totals) {
  $row_results;
}
FUNCTION void finish(const Arguments &a, const whole *batch, whole row, whole column, int count, float peak,
                     const float *totals, const Four *sums) {
  $wide_results;
}
// Each of the four threads of a row takes every fourth column.
COLD_FUNCTION void finish_as_written(const Arguments a, const Block block, whole row) {
  const whole *batch = block.batch;
  $row_as_written;
  for (whole column = block.side + threadIdx.x % 4; column < block.side + block.columns; column += 4) {
    $wide_as_written;
  }
}

// The panels in the order of their use: for each tile, those of the inner products and then those of each wide
// sum.
struct Stream {
  const Panel<TILE> *first, *second;
  const Panel<COLUMNS> *first_wide, *second_wide;
  int last_wide; // stands in for a panel past the last term, whose left operands are 0

  __device__ __forceinline__ Stream(const Arguments &a, const Block &block) {
    const whole *batch = block.batch;
    $find_panels;
    const whole tile = (block.low - $box_low) / TILE,
                stages = ($box_high - $box_low + STAGE_TERMS - 1) / STAGE_TERMS,
                wide = block.side / COLUMNS * stages + tile * WIDE_STAGES;
    first = (const Panel<TILE> *)($first_panels) + tile * FIRST_STAGES;
    second = (const Panel<TILE> *)($second_panels) + tile * SECOND_STAGES;
    first_wide = (const Panel<COLUMNS> *)($first_wide_panels) + wide;
    second_wide = (const Panel<COLUMNS> *)($second_wide_panels) + wide;
    last_wide = (int)(stages - tile * WIDE_STAGES) - 1;
  }
  __device__ __forceinline__ Source at(unsigned stage) const {
    const int tile = stage / TILE_STAGES, within = stage % TILE_STAGES, wide = within - INNER_STAGES;
    if (within < FIRST_STAGES) return {first + tile * FIRST_STAGES + within, sizeof *first};
    if (within < INNER_STAGES) return {second + tile * SECOND_STAGES + within - FIRST_STAGES, sizeof *first};
    const int panel = tile * WIDE_STAGES + wide % WIDE_STAGES;
    return {(WIDES < 2 || wide < WIDE_STAGES ? first_wide : second_wide) +
                (WIDE_STAGES > 1 ? min(panel, last_wide) : panel),
            sizeof *first_wide};
  }
};

template <int INNER>
FUNCTION Operands make_left(const Arguments &a, const Block &block, const Rows &rows, int part) {
  constexpr bool IS_WHOLE = INNER ? $second_is_whole : $first_is_whole;
  const whole low = INNER ? $second_low : $first_low;
  const int end = (int)((INNER ? $second_high : $first_high) - low), first = term_of(0, part),
            term = IS_WHOLE ? first : min(first, end - 1);
  Four made[2];
  UNROLLED for (int half = 0; half < 2; half++) {
    made[half] =
        inner_left<INNER>(a, block.batch, rows.rows[half], low + term, IS_WHOLE ? 4 : min(4, end - term));
    UNROLLED for (int n = 0; n < 4; n++) if (!IS_WHOLE && first + n >= end) made[half].values[n] = 0;
  }
  return as_operands(made);
}
}
