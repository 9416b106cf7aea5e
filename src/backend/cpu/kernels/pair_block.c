// One block of the result. For each run of terms it packs the right operands of all its columns, then the left
// ones of a panel of rows at a time, and sweeps a register tile over them. The kernel defines `finish`.
enum {
  K(VECTORS) = $tile_columns / LANES,
  K(DEPTH_ROOM) = BLOCK_TERMS + 16, // not a power of two, so that rows fall into different cache sets
  K(LEFT_SIZE) = $panel_rows * K(DEPTH_ROOM),
  K(ROW_STEP) = $left_along_depth ? K(DEPTH_ROOM) : 1,
  K(LEFT_STEP) = $left_along_depth ? 1 : $panel_rows,
  K(RIGHT_STEP) = $right_count * $tile_columns,
  K(SHARES_DIVISION) = $shares_division && REPORTS_RANGE_ERRORS
};
typedef vreal K(Tile)[$tile_rows][K(VECTORS)];
typedef vreal K(Fixed)[$tile_rows][K(VECTORS)][$fixed_count + 1];

// The left operands of a tile: in a panel, or where they lie, at the start of each row plus an offset.
typedef struct {
  const real *panel, *const *starts;
  const whole *offsets;
} K(Left);
FUNCTION K(Left) K(later)(K(Left) left, int terms) {
  return (K(Left)){left.panel + terms * K(LEFT_STEP), left.starts, left.offsets + $reads_in_place * terms};
}
FUNCTION const real *K(left_of)(K(Left) left, int r) {
  return $reads_in_place ? left.starts[r] + *left.offsets : left.panel + r * K(ROW_STEP);
}

FUNCTION const real *K(left_place)(const K(Arguments) a, const whole *batch, whole row, whole depth) {
  $left_place;
}
FUNCTION vreal K(left_exponent)(const K(Arguments) a, const whole *batch, whole row, whole depth, int count) {
  $left_exponent;
}
FUNCTION void K(left_at)(const K(Arguments) a, const whole *batch, whole row, whole depth, int count,
                         vreal exponent, vreal *values) {
  $left_operands;
}
FUNCTION void K(right_at)(const K(Arguments) a, const whole *batch, whole column, whole depth, int count,
                          vreal *values) {
  $right_operands;
}
FUNCTION void K(fixed_at)(const K(Arguments) a, const whole *batch, whole row, whole column, int count,
                          vreal *values) {
  $fixed_operands;
}
FUNCTION void K(range_of_row)(const K(Arguments) a, const whole *batch, whole line, whole *low, whole *high) {
  $row_range;
}
FUNCTION void K(finish)(const K(Arguments) a, const whole *batch, void *sink, whole row, whole column,
                        int count, vreal sum);

#define STEP_PARAMETERS                                                                                        \
  const K(Arguments) a, const whole *batch, const real *left, const real *right, const vreal *fixed,           \
      vreal one, vreal sum
FUNCTION vreal K(step)(STEP_PARAMETERS) { $step; }
FUNCTION vreal K(quick_step)(STEP_PARAMETERS) { $quick_step; }
FUNCTION vreal K(double_step)(STEP_PARAMETERS) { $double_step; }
FUNCTION vreal K(quick_scale)(const K(Arguments) a, const whole *batch, vreal sum) { $quick_scale; }

FUNCTION vbool K(put)(real *place, int step, const vreal *values, int count) {
  return put_operands(place, step, values, count, $checks_operands);
}

FUNCTION vbool K(pack_vector)(const K(Arguments) a, const whole *batch, whole top, int rows, whole depth,
                              int line, int along, int count, real *panel, int is_exponent) {
  const int r = $left_along_depth ? line : along, k = $left_along_depth ? along : line;
  const whole row = top + s_min_int(r, rows - 1);
  vreal *place = (vreal *)(panel + r * K(ROW_STEP) + k * K(LEFT_STEP)), values[$left_count];
  if (is_exponent) return *place = K(left_exponent)(a, batch, row, depth + k, count), (vbool){0};
  K(left_at)(a, batch, row, depth + k, count, *place, values);
  return K(put)((real *)place, K(LEFT_SIZE), values, $left_count);
}

// Both packing functions repeat the last row or column to fill their tiles, and tell whether any operand is
// unfit.
COLD_FUNCTION int K(pack_left)(const K(Arguments) * arguments, const whole *batch, whole row, int rows,
                               whole depth, int depths, real *restrict panel) {
  const K(Arguments) a = *arguments;
  const int padded = (rows + $tile_rows - 1) / $tile_rows * $tile_rows;
  const int lines = $left_along_depth ? padded : depths, end = $left_along_depth ? depths : padded,
            length = $left_along_depth ? depths : rows;
#define PACK(count, is_exponent)                                                                               \
  K(pack_vector)(a, batch, row, rows, depth, line, along, count, panel, is_exponent)
#define REST (int)s_max_int(1, length - along)
  // A long exponent comes first, since a CPU cannot look far enough ahead to overlap whole values. What its
  // lines share stays in registers.
  for (int along = 0; $holds_exponent && along < end; along += LANES) {
    if (along + LANES <= length)
      for (int line = 0; line < lines; line++) PACK(LANES, 1);
    else
      for (int line = 0; line < lines; line++) PACK(REST, 1);
  }
  vbool unfit = {0};
  for (int line = 0; line < lines; line++) {
    int along = 0;
    for (; along + LANES <= length; along += LANES) unfit |= PACK(LANES, 0);
    for (; along < end; along += LANES) unfit |= PACK(REST, 0);
  }
#undef PACK
#undef REST
  return v_any(unfit);
}

// With all lanes, the compiler takes what the terms share out of the loop, such as the test of listed offsets.
FUNCTION vbool K(pack_terms)(const K(Arguments) a, const whole *batch, whole column, int count, whole depth,
                             int terms, real *place) {
  vreal values[$right_count];
  vbool unfit = {0};
  for (int k = 0; k < terms; k++) {
    K(right_at)(a, batch, column, depth + k, count, values);
    unfit |= K(put)(place + k * K(RIGHT_STEP), $tile_columns, values, $right_count);
  }
  return unfit;
}

COLD_FUNCTION int K(pack_right)(const K(Arguments) * arguments, const whole *batch, whole column, int columns,
                                whole depth, int depths, real *restrict panel) {
  const K(Arguments) a = *arguments;
  vreal values[LANES][$right_count];
  vbool unfit = {0};
  const int padded = (columns + $tile_columns - 1) / $tile_columns * $tile_columns;
  // Memory is read in order, a square at a time: a few terms of all columns, or all terms of a few columns.
  for (int line = 0; line < ($right_along_depth ? padded : depths); line += LANES) {
    for (int along = 0; along < ($right_along_depth ? depths : padded); along += LANES) {
      const int c = $right_along_depth ? line : along, k = $right_along_depth ? along : line;
      const int first = c < columns ? c : columns - 1, count = (int)s_min_int(LANES, columns - first),
                terms = (int)s_min_int(LANES, depths - k);
      real *place = panel + (c / $tile_columns * BLOCK_TERMS + k) * K(RIGHT_STEP) + c % $tile_columns;
      if ($right_along_depth) {
        for (int l = 0; l < LANES; l++)
          K(right_at)(a, batch, column + first + LANE(count), depth + k, terms, values[l]);
        for (int n = 0; n < $right_count; n++) v_transpose(&values[0][n], $right_count);
        for (int l = 0; l < LANES; l++)
          unfit |= K(put)(place + l * K(RIGHT_STEP), $tile_columns, values[l], $right_count);
      } else if (count == LANES) {
        unfit |= K(pack_terms)(a, batch, column + first, LANES, depth + k, terms, place);
      } else {
        unfit |= K(pack_terms)(a, batch, column + first, count, depth + k, terms, place);
      }
    }
  }
  return v_any(unfit);
}

$requests;
$twos;

#define EACH_IN_TILE UNROLLED for (int r = 0; r < $tile_rows; r++) UNROLLED for (int v = 0; v < K(VECTORS); v++)
#define TAKE(step)                                                                                             \
  sums[r][v] = K(step)(a, batch, K(left_of)(left, r), right + v * LANES, fixed[r][v], one, sums[r][v])

// Returns whether the sums can be trusted.
COLD_FUNCTION int K(sweep_quickly)(const K(Arguments) * arguments, const whole *batch, K(Left) left,
                                   const real *right, K(Fixed) fixed, int depths, const K(Requests) * requests,
                                   K(Tile) result) {
  const K(Arguments) a = *arguments;
  vreal one = v_splat(1);
  OPAQUE(one);
  K(Tile) sums;
  EACH_IN_TILE sums[r][v] = v_splat($start);
  int sent = 0;
#if $half_vectors
  const int taken = K(take_twos)(left, right, depths, requests, &sent, sums);
  left = K(later)(left, taken), right += taken * K(RIGHT_STEP);
  // At most one term is left. Told so, the compiler drops the unrolled loops below.
  depths = (depths - taken) & 1;
#endif
  for (; K(SHARES_DIVISION) && depths >= 2; depths -= 2, left = K(later)(left, 2), right += 2 * K(RIGHT_STEP)) {
    sent = K(send)(requests, sent, 1);
    EACH_IN_TILE TAKE(double_step);
  }
  for (; $unrolled_terms > 1 && !K(SHARES_DIVISION) && depths >= $unrolled_terms; depths -= $unrolled_terms) {
    sent = K(send)(requests, sent, $unrolled_terms / 2);
    K(look_down)(left, depths, $unrolled_terms);
    UNROLLED for (int k = 0; k < $unrolled_terms; k++, left = K(later)(left, 1), right += K(RIGHT_STEP))
        EACH_IN_TILE TAKE(quick_step);
  }
  COLD_LOOP for (; depths > 0; depths--, left = K(later)(left, 1), right += K(RIGHT_STEP)) {
    sent = K(send)(requests, sent, 1);
    EACH_IN_TILE TAKE(quick_step);
  }
  K(send_rest)(requests, sent);
  vreal poison = {0};
  EACH_IN_TILE {
    result[r][v] = K(quick_scale)(a, batch, sums[r][v]);
    if ($is_quick) poison += result[r][v] * 0;
  }
  return v_is_finite(poison);
}

COLD_FUNCTION void K(sweep_as_written)(const K(Arguments) * arguments, const whole *batch, K(Left) left,
                                       const real *right, K(Fixed) fixed, int depths, K(Tile) sums) {
  const K(Arguments) a = *arguments;
  const vreal one = v_splat(1);
  EACH_IN_TILE sums[r][v] = v_splat($start);
  for (; depths > 0; depths--, left = K(later)(left, 1), right += K(RIGHT_STEP))
    for (int r = 0; r < $tile_rows; r++) UNROLLED for (int v = 0; v < K(VECTORS); v++) TAKE(step);
}

// The terms of a run that each row of a tile takes, and those that all of them take.
typedef struct {
  int lows[$tile_rows], highs[$tile_rows], low, high;
} K(Taken);

// Returns whether any row takes a term.
FUNCTION int K(find_taken)(const whole *lows, const whole *highs, whole depth, int depths, K(Taken) * taken) {
  int any = 0;
  taken->low = 0, taken->high = depths;
  for (int r = 0; r < $tile_rows; r++) {
    taken->lows[r] = (int)s_max_int(0, s_min_int(depths, lows[r] - depth));
    taken->highs[r] = (int)s_max_int(0, s_min_int(depths, highs[r] - depth));
    taken->low = (int)s_max_int(taken->low, taken->lows[r]);
    taken->high = (int)s_min_int(taken->high, taken->highs[r]);
    any |= taken->lows[r] < taken->highs[r];
  }
  if (taken->low >= taken->high) taken->low = taken->high = 0;
  return any;
}

COLD_FUNCTION void K(sweep_edges)(const K(Arguments) * arguments, const whole *batch, K(Left) first_left,
                                  const real *first_right, K(Fixed) fixed, const K(Taken) * taken,
                                  K(Tile) sums) {
  const K(Arguments) a = *arguments;
  const vreal one = v_splat(1);
  for (int r = 0; r < $tile_rows; r++)
    for (int k = taken->lows[r]; (k = k == taken->low ? taken->high : k) < taken->highs[r]; k++) {
      const K(Left) left = K(later)(first_left, k);
      const real *right = first_right + k * K(RIGHT_STEP);
      UNROLLED for (int v = 0; v < K(VECTORS); v++) TAKE(step);
    }
}

// One tile over one run of terms; `rows` and `columns` are what is left of the block from its corner.
FUNCTION void K(sweep)(const K(Arguments) * arguments, const whole *batch, K(Left) left, const real *right,
                       whole row, int rows, whole column, int columns, const K(Taken) * taken, int unfit,
                       const K(Requests) * requests, K(Tile) sums) {
  const K(Left) common_left = K(later)(left, taken->low);
  const real *common_right = right + taken->low * K(RIGHT_STEP);
  const int depths = taken->high - taken->low;
  K(Fixed) fixed;
  if ($fixed_count && rows >= $tile_rows && columns >= $tile_columns) {
    vbool found = {0};
    EACH_IN_TILE {
      K(fixed_at)(*arguments, batch, row + r, column + v * LANES, LANES, fixed[r][v]);
      found |= K(put)((real *)fixed[r][v], LANES, fixed[r][v], $fixed_count);
    }
    unfit |= v_any(found);
  }
  for (int r = 0; $fixed_count && (rows < $tile_rows || columns < $tile_columns) && r < $tile_rows; r++) {
    for (int v = 0; v < K(VECTORS); v++) {
      const int c = (int)s_min_int(v * LANES, columns - 1);
      K(fixed_at)(*arguments, batch, row + s_min_int(r, rows - 1), column + c,
                  (int)s_min_int(LANES, columns - c), fixed[r][v]);
      unfit |= v_any(K(put)((real *)fixed[r][v], LANES, fixed[r][v], $fixed_count));
    }
  }
  if (K(SHARES_DIVISION)) had_range_error();
  const int trusted =
      !unfit && K(sweep_quickly)(arguments, batch, common_left, common_right, fixed, depths, requests, sums);
  if ($is_quick && RARELY(!trusted || (K(SHARES_DIVISION) && had_range_error())))
    K(sweep_as_written)(arguments, batch, common_left, common_right, fixed, depths, sums);
  if ($is_bounded) K(sweep_edges)(arguments, batch, left, right, fixed, taken, sums);
}

// A quicker form that is tried first, on copies of the packed operands.
$trial;

// The totals of each tile lie together, in the order in which the tiles are swept.
FUNCTION whole K(place_of_total)(int row, int column, int tiles_across) {
  const int tile = row / $tile_rows * tiles_across + column / $tile_columns;
  return ((whole)tile * $tile_rows + row % $tile_rows) * $tile_columns + column % $tile_columns;
}

FUNCTION vreal K(add_to_totals)($total_type *totals, vreal sum, int is_first) {
  if ($is_sum) return v_add_to(totals, sizeof *totals, sum, is_first);
  if (!is_first) sum = LANEWISE(vreal, $join(totals[l], sum[l]));
  for (int l = 0; l < LANES; l++) totals[l] = sum[l];
  return sum;
}

FUNCTION void K(finish_tile)(const K(Arguments) a, const whole *batch, void *sink, whole row, int rows,
                             whole column, int columns, K(Tile) sums) {
  for (int r = 0; r < $tile_rows && r < rows; r++) {
    if (columns >= $tile_columns)
      UNROLLED for (int v = 0; v < K(VECTORS); v++)
          K(finish)(a, batch, sink, row + r, column + v * LANES, LANES, sums[r][v]);
    else
      for (int c = 0; c < columns; c += LANES)
        K(finish)(a, batch, sink, row + r, column + c, (int)s_min_int(LANES, columns - c), sums[r][c / LANES]);
  }
}

// The block has at most the planned size. Its sums run from `low` to `high`.
FUNCTION void K(make_block)(const K(Arguments) * arguments, const whole *batch, whole top, int rows, whole side,
                            int columns, whole low, whole high, char *scratch, void *sink) {
  const K(Arguments) a = *arguments;
  const whole right_size = $right_count * $block_columns * BLOCK_TERMS;
  real *left = (real *)scratch, *right = left + $left_count * K(LEFT_SIZE), *rest = right + right_size;
  $total_type *totals = ($total_type *)(rest + $has_trial * (K(LEFT_SIZE) + right_size));
  const int tiles_across = (columns + $tile_columns - 1) / $tile_columns;
#if $has_trial
  K(Trial) trial = {.left = rest, .right = rest + K(LEFT_SIZE)};
#endif
#if $is_bounded
  whole lows[$bounded_rows], highs[$bounded_rows];
  low = high, high = 0;
  for (int r = 0; r < (rows + $tile_rows - 1) / $tile_rows * $tile_rows; r++) {
    K(range_of_row)(a, batch, top + s_min_int(r, rows - 1), &lows[r], &highs[r]);
    if (lows[r] < highs[r]) low = s_min_int(low, lows[r]), high = s_max_int(high, highs[r]);
    for (int c = 0; c < $tile_columns * tiles_across; c++)
      totals[r * $tile_columns * tiles_across + c] = $start;
  }
  // Runs start at the same terms whatever the size of the block, which depends on the number of threads.
  low -= low % BLOCK_TERMS;
#endif

  for (whole depth = low; depth < high && !is_cancelled(); depth += BLOCK_TERMS) {
    const int depths = (int)s_min_int(BLOCK_TERMS, high - depth);
    const int right_unfit = K(pack_right)(arguments, batch, side, columns, depth, depths, right);
#if $has_trial
    K(prepare_right)(&trial, right, columns, depths);
#endif
    const int later_depths = (int)s_min_int(BLOCK_TERMS, high - depth - depths);
    const real *starts[$panel_rows + $tile_rows];
    whole offsets[BLOCK_TERMS];
    for (int k = 0; $reads_in_place && k < depths; k++)
      offsets[k] = K(left_place)(a, batch, top, depth + k) - K(left_place)(a, batch, top, depth);
    K(Ahead) next_left = {0};
    const int tiles = (rows + $tile_rows - 1) / $tile_rows * tiles_across;
    K(Ahead) next_right = K(look_ahead)($right_along_depth, side, columns, depth + depths, later_depths, tiles);
    int unfit = 0, packed = -1;
    for (int r0 = 0; r0 < rows; r0 += $tile_rows) {
      const int in_panel = r0 % $panel_rows, next_panel = r0 - in_panel + $panel_rows;
      K(Taken) taken;
      taken.low = 0, taken.high = depths;
#if $is_bounded
      if (!K(find_taken)(lows + r0, highs + r0, depth, depths, &taken)) continue;
#endif
      if (packed != r0 - in_panel) {
        packed = r0 - in_panel;
        const int panel_rows = (int)s_min_int($panel_rows, rows - packed);
        for (int r = 0; $reads_in_place && r < $panel_rows + $looks_down * $tile_rows; r++)
          starts[r] = K(left_place)(a, batch, top + s_min_int(packed + r, rows - 1), depth);
        unfit = right_unfit | (!$reads_in_place &&
                               K(pack_left)(arguments, batch, top + packed, panel_rows, depth, depths, left));
        const int is_last = next_panel >= rows, next_row = is_last ? 0 : next_panel;
        next_left =
            K(look_ahead)($left_along_depth, top + next_row, (int)s_min_int($panel_rows, rows - next_row),
                          is_last ? depth + depths : depth, is_last ? later_depths : depths,
                          (panel_rows + $tile_rows - 1) / $tile_rows * tiles_across);
#if $has_trial
        K(prepare_left)(&trial, left, panel_rows, depths);
#endif
      }
      for (int c0 = 0; c0 < columns; c0 += $tile_columns) {
        K(Requests) requests;
        requests.count = 0;
        if ($streams_results && !$is_bounded && !later_depths)
          K(request_results)(a, batch, top + r0, rows - r0, side + c0, columns - c0, &requests);
        if ($streams_left) K(request_share)(a, batch, 0, &next_left, &requests);
        if ($streams_right) K(request_share)(a, batch, 1, &next_right, &requests);
        K(Tile) sums;
#if $has_trial
        K(send_rest)(&requests, 0);
        requests.count = 0;
        if (!K(try_tile)(&trial, in_panel, c0, depths, sums))
#endif
          K(sweep)(arguments, batch, (K(Left)){left + in_panel * K(ROW_STEP), starts + in_panel, offsets},
                   right + c0 * BLOCK_TERMS * $right_count, top + r0, rows - r0, side + c0, columns - c0,
                   &taken, unfit, &requests, sums);
        $total_type *own = totals + r0 * tiles_across * $tile_columns + c0 * $tile_rows;
#define ADDED(is_first) K(add_to_totals)(own + r * $tile_columns + v * LANES, sums[r][v], is_first)
        if (!$is_bounded && (!$has_blocks || !later_depths)) {
          if ($has_blocks && depth != low) EACH_IN_TILE sums[r][v] = ADDED(0);
          K(finish_tile)(a, batch, sink, top + r0, rows - r0, side + c0, columns - c0, sums);
        } else if (!$is_bounded && depth == low) {
          EACH_IN_TILE ADDED(1);
        } else {
          EACH_IN_TILE ADDED(0);
        }
#undef ADDED
      }
    }
  }
  for (int r = 0; $is_bounded && r < rows; r++)
    for (int c = 0; c < columns; c += LANES)
      K(finish)(a, batch, sink, top + r, side + c, (int)s_min_int(LANES, columns - c),
                v_load(vreal, totals + K(place_of_total)(r, c, tiles_across), 1, LANES));
}
#undef STEP_PARAMETERS
#undef EACH_IN_TILE
#undef TAKE
