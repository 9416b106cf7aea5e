// What the three kernels of a sweep on tensor cores share: the operands, and the tiles that the columns are
// packed into. Four neighbouring threads share a line, of which each has four of every 16 elements.
namespace K(sweep) {
constexpr int TILE = 64, STEPS = $inner_steps, SIGN = $difference_sign;
constexpr bool SQUARES = $is_squares;
// Lines are scaled to this length. That for plain products lies near the top of the range of float16.
constexpr float LINE_LENGTH = SQUARES ? DIRECTION_LENGTH : 0x1p15f;

// It lies in global memory as tensor cores read it from shared memory, in runs of 16 bytes for each line.
struct Tile {
  unsigned leading[2 * STEPS][TILE][4], rest[2 * STEPS][TILE][4];
  Four lengths[TILE / 4], excesses[TILE / 4];
#if $column_operand_count
  Four operands[$column_operand_count][TILE / 4];
#endif
#if $has_lanes
  float lane_leading[TILE / 4][TILE][4], lane_rest[TILE / 4][TILE][4];
#endif
#if $difference_sign
  unsigned short signs[TILE / 8][TILE][8];
#endif
};
static_assert(sizeof(Tile) == $tile_bytes, "the scheduler has the wrong size for a tile");

// Each gives `count` elements from a position, along the terms of the inner sum or along the lanes.
FUNCTION Four inner_left(const Arguments &a, whole line, whole position, int count) { $inner_left; }
FUNCTION Four inner_right(const Arguments &a, whole line, whole position, int count) { $inner_right; }
FUNCTION Four lane_right(const Arguments &a, whole line, whole position, int count) { $lane_right; }
FUNCTION Four lane_fixed(const Arguments &a, whole line, whole position, int count) { $lane_fixed; }

// Past the end they repeat the last element.
template <bool IS_RIGHT> FUNCTION Four inner_four(const Arguments &a, whole line, int term) {
  const int terms = (int)($high - $low), at = min(term, terms - 1);
  return (IS_RIGHT ? inner_right : inner_left)(a, line, $low + at, min(4, terms - at));
}
template <bool IS_RIGHT> FUNCTION Four lane_four(const Arguments &a, whole line, whole lane) {
  const whole at = s_min_int(lane, $lanes - 1);
  return (IS_RIGHT ? lane_right : lane_fixed)(a, line, at, (int)s_min_int(4, $lanes - at));
}

FUNCTION float *inner_centres(const Arguments &a) { return $centres + a.batch_number * $centre_count; }
FUNCTION float *lane_centres(const Arguments &a) { return inner_centres(a) + 16 * STEPS; }
FUNCTION whole tile_count(const Arguments &a) { return ($columns + TILE - 1) / TILE; }
FUNCTION int chunk_count(const Arguments &a) { return (int)(($lanes + TILE - 1) / TILE); }
FUNCTION Tile *tiles_of(const Arguments &a) {
  return (Tile *)$tiles + a.batch_number * tile_count(a) * chunk_count(a);
}

// Which line of a matrix holds a column or a lane, so that a thread's sums are fours of neighbours.
FUNCTION int place_of(int n) { return (n & ~14) | (n & 2) << 2 | (n & 12) >> 1; }
// The first of the thread's four in a group of 16.
FUNCTION int four_at(int group) { return 16 * group + threadIdx.x % 4 * 4; }

struct SplitLine {
  unsigned leading[2 * STEPS], rest[2 * STEPS];
  float length; // negative if an element is too small beside it to keep its digits
  float excess;
};

// The direction of a line, as the sum of two float16 vectors. It is NaN if the length is out of range.
template <bool IS_RIGHT> FUNCTION SplitLine split_line(const Arguments &a, whole line) {
  float x[4 * STEPS];
  double squares = 0;
  UNROLLED for (int step = 0; step < STEPS; step++) {
    const Four four = inner_four<IS_RIGHT>(a, line, four_at(step));
    UNROLLED for (int n = 0; n < 4; n++) {
      const int term = four_at(step) + n;
      float &element = x[4 * step + n] = 0;
      if (term < $high - $low)
        element = SQUARES ? s_sub(four.values[n], inner_centres(a)[term]) : four.values[n];
      squares += (double)element * element;
    }
  }
  squares = sum_of_line(squares);
  SplitLine split = {};
  split.length = (float)sqrt(squares);
  const float scale = squares == 0 ? 0 : scale_to(LINE_LENGTH, split.length);
  if (SQUARES) {
    float square[2] = {};
    UNROLLED for (int n = 0; n < 2 * STEPS; n++)
        split_direction(x[2 * n], x[2 * n + 1], scale, split.leading[n], split.rest[n], square);
    split.excess = excess_of(sum_of_line((double)square[0] + square[1]));
    return split;
  }
  int has_tiny = 0;
  UNROLLED for (int n = 0; n < 2 * STEPS; n++) {
    const float low = __fmul_rn(x[2 * n], scale), high = __fmul_rn(x[2 * n + 1], scale);
    split.leading[n] = as_halves(leading_part(low), leading_part(high));
    split.rest[n] = as_halves(low - leading_part(low), high - leading_part(high));
    has_tiny |= (x[2 * n] != 0 && s_abs(low) < 0x1p-4f) | (x[2 * n + 1] != 0 && s_abs(high) < 0x1p-4f);
  }
  has_tiny |= exchange(has_tiny, 1);
  has_tiny |= exchange(has_tiny, 2);
  if (has_tiny) split.length = -split.length;
  return split;
}
}
