// The terms of one pass in a block. Those of a sum with lanes are left as weights.
FUNCTION vreal K(fold_terms_$pass)(const K(Arguments) a, const whole *batch, whole row, int count, int v,
                                   const K(Block) * block, K(Line) * weights, const int quick,
                                   const int is_whole) {
  K(Plane) *const planes = block->planes;
  const vbool lows = block->lows[v], highs = block->highs[v];
  const whole first = block->first, columns = block->columns;
  vreal total = v_splat($start);
  vbool position = {0};
  $row_values;
  for (whole c = 0; c < columns; c++, position += 1) {
    $pair_values;
    vreal term = quick ? $quick_term : $term;
    if (!is_whole) term = v_select((lows <= position) & (highs > position), term, v_splat($start));
    if ($has_lanes) weights[c][v] = term;
    total = $is_sum ? total + term : $join(total, term);
  }
  return total;
}

COLD_FUNCTION void K(take_terms_$pass)(STRIP_PARAMETERS, const K(Block) * block, K(Line) totals) {
  const K(Arguments) a = *arguments;
#define FOLD(quick, is_whole)                                                                                  \
  K(fold_terms_$pass)(a, strip->batch, FIRST_ROW, ROW_COUNT, v, block, scratch->weights, quick, is_whole)
  EACH_VECTOR {
    const int tries = block->is_kept || !$is_sum;
    if (tries) totals[v] = block->is_whole ? FOLD(1, 1) : FOLD(1, 0);
    if ($is_sum && RARELY(!tries || !v_is_finite(totals[v]))) totals[v] = FOLD(0, 0);
  }
#undef FOLD
}
