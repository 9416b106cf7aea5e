// What a two-sided sweep computes once for each pair of a block, with vectors along the columns: the terms of
// its plain members, and the weights of its wide ones.
enum {
  K(ACROSS) = BLOCK_TERMS / LANES,
  K(PITCH) = BLOCK_TERMS + 16, // not a power of two, so that rows fall into different cache sets
  K(PLANE) = BLOCK_TERMS * K(PITCH),
  K(VALUES) = $plain_count + $weight_count,
  K(ROWS_AHEAD) = 6
};
typedef $total_type K(Total);

typedef struct {
  const whole *batch;
  whole top, side;
  whole row_place, column_place; // in the sums, with their copies
  int rows, columns;
} K(Block);

typedef struct {
  vreal inner[$has_inner * BLOCK_TERMS][K(ACROSS)];
  vreal weights[$weight_count][BLOCK_TERMS][K(PITCH) / LANES];
  vreal operands[K(ACROSS)][$column_operand_count];
  vreal row_sums[$plain_by_row][BLOCK_TERMS], column_sums[$plain_count - $plain_by_row][K(ACROSS)];
} K(Pairs);

#define PAIR_PARAMETERS                                                                                        \
  const K(Arguments) a, const whole *batch, whole row, whole column, int count, const real *row_operands,      \
      const vreal *column_operands, vreal inner, const vreal *given, vreal *values
FUNCTION void K(exponents)(PAIR_PARAMETERS) { $exponents; }
FUNCTION void K(quick_values)(PAIR_PARAMETERS) { $quick_values; }
FUNCTION void K(written_values)(PAIR_PARAMETERS) { $written_values; }
FUNCTION void K(row_operands)(const K(Arguments) a, const whole *batch, whole row, real *values) {
  $row_operands;
}
FUNCTION void K(column_operands)(const K(Arguments) a, const whole *batch, whole column, int count,
                                 vreal *values) {
  $column_operands;
}
FUNCTION void K(prefetch)(const K(Arguments) a, const whole *batch, whole row, whole column) { $prefetch; }
FUNCTION void K(plain_members)(const K(Arguments) a, const whole *batch, real *factors, K(Total) * *sums) {
  $plain_members;
}

FUNCTION void K(add_to_sums)(K(Total) * sums, vreal values, int count) {
  if (RARELY(count < LANES))
    for (int l = 0; l < count; l++) sums[l] += values[l];
  else
    v_add_to(sums, sizeof *sums, values, 0);
}

#define EACH_VECTOR for (int v = 0, count; count = (int)s_min_int(LANES, columns - v * LANES), count > 0; v++)
#define EACH_WHOLE_VECTOR for (int v = 0, count = LANES; v < K(ACROSS); v++)
#define TAKE(function, values)                                                                                 \
  K(function)(a, block.batch, block.top + r, block.side + v * LANES, count, row_operands, pairs->operands[v],  \
              $has_inner ? pairs->inner[r][v] : v_splat(0), exponents[v], values)

// Sums that are not finite show in `poison`, and weights that a quick term cannot take in the result.
FUNCTION vbool K(keep_values)(K(Pairs) * pairs, int r, int v, int count, const vreal *values, vreal *row_sums,
                              vreal *poison) {
  UNROLLED for (int n = 0; n < $plain_count; n++) {
    if (n < $plain_by_row)
      row_sums[n] += v_pad(values[n], count, 0);
    else
      pairs->column_sums[n - $plain_by_row][v] += values[n];
  }
  UNROLLED for (int n = $plain_count; n < K(VALUES); n++) *poison += values[n] * 0;
  return put_operands((real *)&pairs->weights[0][r][v], K(PLANE), values + $plain_count, $weight_count,
                      $checks_operands);
}

// Returns whether all is finite. Exponents come first, since a CPU cannot overlap whole terms.
FUNCTION int K(take_pairs)(const K(Arguments) a, const K(Block) block, K(Pairs) * pairs, const int quick,
                           const int is_whole, int *unfit) {
  const int columns = block.columns;
  vreal poison = {0}, exponents[K(ACROSS)][$given_count + 1], values[K(VALUES)];
  vbool found = {0};
  __builtin_memset(pairs->column_sums, 0, sizeof pairs->column_sums);
  if (quick) EACH_VECTOR K(column_operands)(a, block.batch, block.side + v * LANES, count, pairs->operands[v]);
  for (int r = 0; r < block.rows; r++) {
    real row_operands[$row_operand_count + 1];
    vreal row_sums[$plain_by_row + 1] = {0};
    if (quick) K(row_operands)(a, block.batch, block.top + r, row_operands);
    for (int c = 0; c < BLOCK_TERMS; c += 64 / sizeof(real))
      K(prefetch)(a, block.batch, block.top + r + K(ROWS_AHEAD), block.side + c);
    if (is_whole) {
      if ($given_count) EACH_WHOLE_VECTOR TAKE(exponents, exponents[v]);
      EACH_WHOLE_VECTOR {
        TAKE(quick_values, values);
        found |= K(keep_values)(pairs, r, v, count, values, row_sums, &poison);
      }
    } else {
      EACH_VECTOR {
        if (quick) TAKE(exponents, exponents[v]);
        if (quick) TAKE(quick_values, values);
        if (!quick) TAKE(written_values, values);
        found |= K(keep_values)(pairs, r, v, count, values, row_sums, &poison);
      }
    }
    UNROLLED for (int n = 0; n < $plain_by_row; n++) pairs->row_sums[n][r] = row_sums[n];
  }
  *unfit = v_any(found);
  return v_is_finite(poison);
}

// Leaves the sums of each member in its first vectors, scaled, and returns whether they are finite.
FUNCTION int K(gather_sums)(const K(Block) block, K(Pairs) * pairs, const real *factors, int quick) {
  vreal poison = {0};
  for (int n = 0; n < $plain_count; n++) {
    vreal *sums = n < $plain_by_row ? pairs->row_sums[n] : pairs->column_sums[n - $plain_by_row];
    const int columns = n < $plain_by_row ? block.rows : block.columns;
    EACH_VECTOR {
      vreal total = sums[v], lines[LANES];
      if (n < $plain_by_row) {
        for (int l = 0; l < LANES; l++) lines[l] = sums[v * LANES + LANE(count)];
        v_transpose(lines, 1);
        total = lines[0];
        UNROLLED for (int l = 1; l < LANES; l++) total += lines[l];
      }
      sums[v] = quick ? total * factors[n] : total;
      poison += sums[v] * 0;
    }
  }
  return v_is_finite(poison);
}

// Returns whether a quick term cannot take one of the weights.
COLD_FUNCTION int K(sweep_pairs)(const K(Arguments) * arguments, const K(Block) block, K(Pairs) * pairs) {
  const K(Arguments) a = *arguments;
  real factors[$plain_count + 1];
  K(Total) * totals[$plain_count + 1];
  K(plain_members)(a, block.batch, factors, totals);
  int unfit;
  const int finite = block.columns == BLOCK_TERMS ? K(take_pairs)(a, block, pairs, 1, 1, &unfit)
                                                  : K(take_pairs)(a, block, pairs, 1, 0, &unfit);
  if (RARELY(!finite || !K(gather_sums)(block, pairs, factors, 1))) {
    K(take_pairs)(a, block, pairs, 0, 0, &unfit);
    K(gather_sums)(block, pairs, factors, 0);
  }
  for (int n = 0; n < $plain_count; n++) {
    const int by_row = n < $plain_by_row, columns = by_row ? block.rows : block.columns;
    const vreal *sums = by_row ? pairs->row_sums[n] : pairs->column_sums[n - $plain_by_row];
    EACH_VECTOR K(add_to_sums)(totals[n] + (by_row ? block.row_place : block.column_place) + v * LANES, sums[v],
                               count);
  }
  return unfit;
}
#undef PAIR_PARAMETERS
#undef EACH_VECTOR
#undef EACH_WHOLE_VECTOR
#undef TAKE
