// How the operands of a product reach the tensor cores.
namespace K(pair) {
constexpr int COLUMNS = $panel_columns, SUMS = COLUMNS / 2, STAGE_TERMS = 32;
// For results of 16 bits, the leading parts of the operands are enough.
constexpr bool IS_SPLIT = $is_split;
// Scaled by this, a subnormal number loses no bit when it is cut to TF32.
constexpr float SPLIT_SCALE = 0x1p13f;

// One product takes two runs. Run 4 * p + e holds the terms 16 * p + e + {0, 4, 8, 12}, so that a thread's left
// operands are neighbours.
template <int WIDTH> struct Panel {
  Four leading[STAGE_TERMS / 4][WIDTH], rest[STAGE_TERMS / 4][WIDTH];
  static constexpr unsigned USED_BYTES = (1 + IS_SPLIT) * sizeof leading;
};
// Columns are shuffled, so that each thread's sums are four neighbours.
FUNCTION int place_of(int column) { return (column & ~14) | (column & 2) << 2 | (column & 12) >> 1; }
}
