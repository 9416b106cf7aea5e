// Each thread of a warp keeps a few rows, and 32 columns go round the warp with their operands and sums. Whole
// sums are added atomically, in float64.
namespace K(sweep) {
constexpr int ROWS = $tile_rows, BY_ROW = $plain_by_row;
constexpr unsigned ALL = 0xffffffff;

struct Sums {
  real rows[ROWS][BY_ROW], columns[PLAIN - BY_ROW];
};

FUNCTION void plain_members(const Arguments &a, real *factors, double **sums) { $plain_members; }

// The columns from `first` on. Only a quick attempt needs all rows and columns to be there.
template <bool QUICK>
FUNCTION Sums take_columns(const Arguments &a, whole top, whole first, whole end,
                           const real (&row_operands)[ROWS][$row_operand_count + 1]) {
  const int lane = threadIdx.x % 32;
  Sums sums = {};
  real column_operands[$column_operand_count + 1];
  if (QUICK) find_column_operands(a, first + lane, column_operands);
  _Pragma("unroll (QUICK ? 4 : 1)") for (int turn = 0; turn < 32; turn++) {
    const whole column = first + (lane + turn) % 32;
    real of_turn[PLAIN - BY_ROW];
    UNROLLED for (int r = 0; r < ROWS; r++) {
      real values[PLAIN] = {};
      const whole row = top + 32 * r + lane;
      if (QUICK) quick_values(a, row, column, row_operands[r], column_operands, 0, nullptr, values);
      if (!QUICK && row < $rows && column < end) written_values(a, row, column, 0, values);
      UNROLLED for (int n = 0; n < BY_ROW; n++) sums.rows[r][n] += values[n];
      UNROLLED for (int n = BY_ROW; n < PLAIN; n++) of_turn[n - BY_ROW] =
          r ? of_turn[n - BY_ROW] + values[n] : values[n];
    }
    UNROLLED for (int n = 0; n < PLAIN - BY_ROW; n++) sums.columns[n] =
        __shfl_sync(ALL, sums.columns[n] + of_turn[n], lane + 1);
    UNROLLED for (int n = 0; QUICK && n < $column_operand_count; n++) column_operands[n] =
        __shfl_sync(ALL, column_operands[n], lane + 1);
  }
  return sums;
}

// Returns whether the sums of the whole warp are finite.
FUNCTION bool scale(Sums &sums, const real *factors) {
  real poison = 0;
  UNROLLED for (int n = 0; n < PLAIN; n++) UNROLLED for (int r = 0; r < (n < BY_ROW ? ROWS : 1); r++) {
    real &sum = n < BY_ROW ? sums.rows[r][n] : sums.columns[n - BY_ROW];
    sum *= factors[n];
    poison += sum * 0;
  }
  return __all_sync(ALL, poison == 0);
}
}

extern "C" __global__ void __launch_bounds__(128) K(kernel)(const K(Arguments) given) {
  using namespace K(sweep);
  const Arguments a(given);
  const whole down = ($rows + 32 * ROWS - 1) / (32 * ROWS),
              across = ($columns + $task_columns - 1) / $task_columns;
  const whole warp = (whole)blockIdx.x * 4 + threadIdx.x / 32;
  if (warp >= down * across) return;
  // The last rows may be the slow ones, so they start first.
  const whole top = (down - 1 - warp / across) * 32 * ROWS, side = warp % across * $task_columns;
  const whole end = s_min_int(side + $task_columns, $columns);
  const int lane = threadIdx.x % 32;
  real factors[PLAIN], row_operands[ROWS][$row_operand_count + 1], totals[ROWS][BY_ROW] = {};
  double *results[PLAIN];
  plain_members(a, factors, results);
  UNROLLED for (int r = 0; r < ROWS; r++)
      find_row_operands(a, s_min_int(top + 32 * r + lane, $rows - 1), row_operands[r]);
  for (whole first = side; first < end; first += 32) {
    Sums sums;
    bool is_done = top + 32 * ROWS <= $rows && first + 32 <= end;
    if (is_done) is_done = scale(sums = take_columns<true>(a, top, first, end, row_operands), factors);
    if (RARELY(!is_done)) sums = take_columns<false>(a, top, first, end, row_operands);
    UNROLLED for (int n = BY_ROW; n < PLAIN; n++) if (first + lane < end)
        add_atomically(results[n] + first + lane, (double)sums.columns[n - BY_ROW]);
    UNROLLED for (int r = 0; r < ROWS; r++) UNROLLED for (int n = 0; n < BY_ROW; n++) totals[r][n] +=
        sums.rows[r][n];
  }
  UNROLLED for (int r = 0; r < ROWS; r++)
      UNROLLED for (int n = 0; n < BY_ROW; n++) if (top + 32 * r + lane < $rows)
          add_atomically(results[n] + top + 32 * r + lane, (double)totals[r][n]);
}
