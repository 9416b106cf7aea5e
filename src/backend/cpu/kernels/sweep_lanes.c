// The wide members of a two-sided sweep, with vectors along their lanes. A few rows keep their operands and
// sums in registers, while the columns of the block pass by with theirs.
enum { K(BY_COLUMN) = $wide_count - $wide_by_row, K(LINES) = BLOCK_TERMS + 2, K(CHUNK) = 128 / sizeof(real) };

typedef struct {
  vreal operands[$fixed_count], sums[$wide_by_row];
} K(Row);
typedef struct {
  vreal operands[$right_count], sums[K(BY_COLUMN)];
} K(Column);
typedef struct {
  K(Row) rows[K(CHUNK) / LANES][K(LINES)];
  K(Column) columns[K(CHUNK) / LANES][K(LINES)];
} K(Lanes);

#define LANE_PARAMETERS                                                                                        \
  const K(Arguments) a, const whole *batch, const real *weights, const vreal *right, const vreal *fixed,       \
      vreal *row_sums, vreal *column_sums
FUNCTION void K(quick_lane_step)(LANE_PARAMETERS) { $quick_step; }
FUNCTION void K(lane_step)(LANE_PARAMETERS) { $step; }
FUNCTION void K(row_lanes)(const K(Arguments) a, const whole *batch, whole line, whole lane, int count,
                           vreal *values) {
  $fixed_operands;
}
FUNCTION void K(column_lanes)(const K(Arguments) a, const whole *batch, whole line, whole lane, int count,
                              vreal *values) {
  $right_operands;
}
FUNCTION void K(prefetch_lanes)(const K(Arguments) a, const whole *batch, whole row, whole column, whole lane) {
  $prefetch_lanes;
}
FUNCTION void K(wide_members)(const K(Arguments) a, const whole *batch, real *factors, K(Total) * *sums) {
  $wide_members;
}

#define EACH_VECTOR for (int v = 0, count; count = (int)s_min_int(LANES, lanes - v * LANES), count > 0; v++)

// Returns whether a quick term cannot take one of the operands.
COLD_FUNCTION int K(pack_lanes)(const K(Arguments) * arguments, const K(Block) block, whole first, int lanes,
                                K(Lanes) * packed) {
  const K(Arguments) a = *arguments;
  vreal values[$fixed_count + $right_count + 1];
  vbool unfit = {0};
  for (int r = 0; r < block.rows; r++) EACH_VECTOR {
      K(row_lanes)(a, block.batch, block.top + r, first + v * LANES, count, values);
      unfit |= put_operands((real *)packed->rows[v][r].operands, LANES, values, $fixed_count, $checks_operands);
    }
  for (int c = 0; c < block.columns; c++) EACH_VECTOR {
      K(column_lanes)(a, block.batch, block.side + c, first + v * LANES, count, values);
      unfit |=
          put_operands((real *)packed->columns[v][c].operands, LANES, values, $right_count, $checks_operands);
    }
  return v_any(unfit);
}

FUNCTION void K(take_columns)(const K(Arguments) a, const whole *batch, const real *weights,
                              vreal (*fixed)[$fixed_count + 1], vreal (*row_sums)[$wide_by_row + 1],
                              K(Column) * columns, const int width, const int height, const int quick) {
  vreal sums[2][K(BY_COLUMN) + 1];
  UNROLLED for (int c = 0; c < width; c++) UNROLLED for (int n = 0; n < K(BY_COLUMN); n++) sums[c][n] =
      columns[c].sums[n];
  UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int c = 0; c < width; c++) {
    const real *own = weights + r * K(PITCH) + c;
    if (quick) K(quick_lane_step)(a, batch, own, columns[c].operands, fixed[r], row_sums[r], sums[c]);
    if (!quick) K(lane_step)(a, batch, own, columns[c].operands, fixed[r], row_sums[r], sums[c]);
  }
  UNROLLED for (int c = 0; c < width; c++) UNROLLED for (int n = 0; n < K(BY_COLUMN); n++) columns[c].sums[n] =
      sums[c][n];
}

// Columns go in twos, since the sum of one waits for each row in turn.
FUNCTION void K(pass_columns)(const K(Arguments) a, const whole *batch, const real *weights, K(Row) * rows,
                              K(Column) * columns, int count, const int height, const int quick) {
  vreal fixed[$tile_rows][$fixed_count + 1], sums[$tile_rows][$wide_by_row + 1];
  UNROLLED for (int r = 0; r < height; r++) {
    UNROLLED for (int n = 0; n < $fixed_count; n++) fixed[r][n] = rows[r].operands[n];
    UNROLLED for (int n = 0; n < $wide_by_row; n++) sums[r][n] = v_splat(0);
  }
  whole c = 0;
  for (; height > 1 && c + 2 <= count; c += 2)
    K(take_columns)(a, batch, weights + c, fixed, sums, columns + c, 2, height, quick);
  for (; c < count; c++) K(take_columns)(a, batch, weights + c, fixed, sums, columns + c, 1, height, quick);
  UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int n = 0; n < $wide_by_row; n++) rows[r].sums[n] =
      sums[r][n];
}

// Asks for the sums of a row and a column at a lane, and for their operands in the next chunk.
FUNCTION void K(prefetch_line)(const K(Arguments) a, const K(Block) block, int line, whole lane) {
  real factors[$wide_count];
  K(Total) * totals[$wide_count];
  K(wide_members)(a, block.batch, factors, totals);
  UNROLLED for (int n = 0; n < $wide_count; n++) __builtin_prefetch(
      totals[n] + ((n < $wide_by_row ? block.row_place : block.column_place) + line) * $lanes + lane, 1, 2);
  K(prefetch_lanes)(a, block.batch, block.top + line, block.side + line, lane + K(CHUNK));
}

// One vector of lanes. Returns whether its sums, which it scales by the factors of quick terms, are finite.
COLD_FUNCTION int K(sweep_vector)(const K(Arguments) * arguments, const K(Block) block, const real *weights,
                                  K(Row) * rows, K(Column) * columns, whole lane, const real *factors) {
  const K(Arguments) a = *arguments;
  for (int c = 0; c < block.columns; c++)
    UNROLLED for (int n = 0; n < K(BY_COLUMN); n++) columns[c].sums[n] = v_splat(0);
  int r = 0;
  for (; factors && r + $tile_rows <= block.rows; r += $tile_rows) {
    for (int line = r; line < r + $tile_rows; line++) K(prefetch_line)(a, block, line, lane);
    K(pass_columns)(a, block.batch, weights + r * K(PITCH), rows + r, columns, block.columns, $tile_rows, 1);
  }
  for (; factors && r < block.rows; r++)
    K(pass_columns)(a, block.batch, weights + r * K(PITCH), rows + r, columns, block.columns, 1, 1);
  for (; r < block.rows; r++)
    K(pass_columns)(a, block.batch, weights + r * K(PITCH), rows + r, columns, block.columns, 1, 0);
  vbool finite = v_splat_bool(1);
  UNROLLED for (int n = 0; n < $wide_count; n++) {
    const real factor = factors ? factors[n] : 1;
    for (int line = 0; line < (n < $wide_by_row ? block.rows : block.columns); line++) {
      vreal *sum = n < $wide_by_row ? &rows[line].sums[n] : &columns[line].sums[n - $wide_by_row];
      finite &= v_lt(v_abs(*sum *= factor), v_splat(INFINITE));
    }
  }
  return !v_any(~finite);
}

COLD_FUNCTION void K(sweep_lanes)(const K(Arguments) * arguments, const K(Block) block, const real *weights,
                                  int has_unfit_weight, K(Lanes) * packed) {
  const K(Arguments) a = *arguments;
  real factors[$wide_count];
  K(Total) * totals[$wide_count];
  K(wide_members)(a, block.batch, factors, totals);
  for (whole first = 0; first < $lanes; first += K(CHUNK)) {
    const int lanes = (int)s_min_int(K(CHUNK), $lanes - first);
    const int unfit = has_unfit_weight | K(pack_lanes)(arguments, block, first, lanes, packed);
    EACH_VECTOR {
      if (RARELY(unfit || !K(sweep_vector)(arguments, block, weights, packed->rows[v], packed->columns[v],
                                           first + v * LANES, factors)))
        K(sweep_vector)(arguments, block, weights, packed->rows[v], packed->columns[v], first + v * LANES, 0);
    }
    UNROLLED for (int n = 0; n < $wide_count; n++) {
      const int by_row = n < $wide_by_row;
      K(Total) *sums = totals[n] + (by_row ? block.row_place : block.column_place) * $lanes + first;
      for (int line = 0; line < (by_row ? block.rows : block.columns); line++, sums += $lanes) EACH_VECTOR {
          const vreal sum =
              by_row ? packed->rows[v][line].sums[n] : packed->columns[v][line].sums[n - $wide_by_row];
          K(add_to_sums)(sums + v * LANES, sum, count);
        }
    }
  }
}
#undef LANE_PARAMETERS
#undef EACH_VECTOR
