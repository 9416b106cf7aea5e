// A block of products, or of squared differences as |l|^2 + |r|^2 - 2 l.r, on the float64 tensor cores.
// Operands pass through the stages of the plain tile, and each warp makes 32 x 32 results. Differences are
// taken about the block's first column. If a result may have lost digits, the block is computed again as
// written.
namespace K(pair) {
constexpr bool SQUARES = $is_squares;
constexpr int WARPS_ACROSS = RightHooks::WIDTH / 32;
constexpr double LEAST_SHARE_OF_NORMS = 1.0 / 64, LEAST_NORMS = 0x1p-900;
static_assert(LeftHooks::WIDTH / 32 * WARPS_ACROSS == THREADS / 32 && DEPTH % 4 == 0, "the tile does not fit");

// The four threads of a quad each take one term of four lines: two neighbours in each half of the warp's 32.
FUNCTION int quad() { return threadIdx.x % 32 / 4; }
FUNCTION int place_in_quad() { return threadIdx.x % 4; }
FUNCTION int first_row() { return threadIdx.x / 32 / WARPS_ACROSS * 32; }
FUNCTION int first_column() { return threadIdx.x / 32 % WARPS_ACROSS * 32; }

struct Sums {
  double products[4][4][2]; // by left line and right line, for two of the warp's quads
  double left_norms[4], right_norms[4];
};

FUNCTION void take_lines(const Four *term, int first, double centre, bool counts, double (&lines)[4],
                         double (&norms)[4]) {
  UNROLLED for (int half = 0; half < 2; half++) {
    const double2 two = ((const double2 *)term)[first / 2 + 8 * half + quad()];
    lines[2 * half] = two.x;
    lines[2 * half + 1] = two.y;
  }
  UNROLLED for (int n = 0; n < 4; n++) {
    lines[n] = !counts ? 0 : SQUARES ? s_sub(lines[n], centre) : lines[n];
    if (SQUARES) norms[n] += lines[n] * lines[n];
  }
}

FUNCTION void multiply_stage(const Shared &shared, int stage, int depths, Sums &sums) {
  UNROLLED for (int first = 0; first < DEPTH; first += 4) {
    const int depth = first + place_in_quad();
    const Four *right_term = shared.right[stage].fours[0][depth];
    const double centre = right_term->values[0];
    double left[4], right[4];
    take_lines(shared.left[stage].fours[0][depth], first_row(), centre, depth < depths, left, sums.left_norms);
    take_lines(right_term, first_column(), centre, depth < depths, right, sums.right_norms);
    UNROLLED for (int r = 0; r < 4; r += 2) UNROLLED for (int c = 0; c < 4; c++) {
      double(&upper)[2] = sums.products[r][c], (&lower)[2] = sums.products[r + 1][c];
      asm volatile(
          "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
          : "d"(left[r]), "d"(left[r + 1]), "d"(right[c]));
    }
  }
}

FUNCTION void multiply(const Arguments &a, const Block &block, Shared &shared, Sums &sums) {
  Left left;
  Right right;
  left.fetch(a, block, block.low);
  right.fetch(a, block, block.low);
  int stage = 0;
  COLD_LOOP for (whole depth = block.low; depth < block.high; depth += DEPTH, stage ^= 1) {
    left.put(a, block, depth, shared.left[stage]);
    right.put(a, block, depth, shared.right[stage]);
    __syncthreads();
    if (depth + DEPTH < block.high) {
      left.fetch(a, block, depth + DEPTH);
      right.fetch(a, block, depth + DEPTH);
    }
    multiply_stage(shared, stage, $has_whole_stages ? DEPTH : (int)s_min_int(DEPTH, block.high - depth), sums);
  }
}

// Turns the products into results, and returns whether one of them is in doubt.
FUNCTION bool join_norms(Sums &sums) {
  UNROLLED for (int n = 0; SQUARES && n < 4; n++) UNROLLED for (int apart = 1; apart < 4; apart *= 2) {
    sums.left_norms[n] += exchange(sums.left_norms[n], apart);
    sums.right_norms[n] += exchange(sums.right_norms[n], apart);
  }
  bool doubts = false;
  UNROLLED for (int c = 0; c < 4; c++) UNROLLED for (int other = 0; other < 2; other++) {
    const double right_norm =
        SQUARES ? __shfl_sync(0xffffffff, sums.right_norms[c], 4 * (2 * place_in_quad() + other)) : 0;
    UNROLLED for (int r = 0; r < 4; r++) {
      double &result = sums.products[r][c][other];
      const double norms = sums.left_norms[r] + right_norm;
      if (SQUARES) result = fma(-2.0, result, norms);
      doubts |= !s_is_finite(result) || (SQUARES && !(result > fma(LEAST_SHARE_OF_NORMS, norms, LEAST_NORMS)));
    }
  }
  return doubts;
}

FUNCTION void finish_block(const Arguments &a, const Block &block, const Sums &sums) {
  UNROLLED for (int r = 0; r < 4; r++) UNROLLED for (int c = 0; c < 4; c += 2) {
    const int row = first_row() + r / 2 * 16 + 2 * quad() + r % 2,
              column = first_column() + 8 * c + 4 * place_in_quad();
    const double(&even)[2] = sums.products[r][c], (&odd)[2] = sums.products[r][c + 1];
    if (row < block.rows && column < block.columns)
      finish(a, block.batch, block.top + row, block.side + column, min(4, block.columns - column),
             Four{{even[0], odd[0], even[1], odd[1]}});
  }
}
}

extern "C" __global__ void __launch_bounds__(256, 2) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  __shared__ Shared shared;
  if (is_spare(a)) return;
  const Block block = find_block(a);
  Sums sums = {};
  multiply(a, block, shared, sums);
  if (__syncthreads_or(join_norms(sums)))
    make_block_as_written(a, shared);
  else
    finish_block(a, block, sums);
}
