// A pass with a sum for each column and lane: the weights times the factors of the rows. The task's first strip
// clears its sums.
FUNCTION vreal K(factor_$pass)(const K(Arguments) a, const whole *batch, whole row, whole lane, int count) {
  $factor;
}
FUNCTION $total_type *K(totals_$pass)(const K(Arguments) a, const whole *batch, whole copy, whole column) {
  $line;
}

COLD_FUNCTION void K(pass_$pass)(STRIP_PARAMETERS) {
  const K(Arguments) a = *arguments;
  const int lanes = (int)$lanes, width = (int)s_max_int(2, (lanes + LANES - 1) / LANES);
  K(Block) block;
  K(Line) terms;
  vreal *sums = *scratch->sums, *factors = *scratch->factors;
  $total_type *totals = K(totals_$pass)(a, strip->batch, strip->copy, 0);
  for (whole column = strip->uncleared_low; column < strip->uncleared_high; column++)
    for (int lane = 0; lane < lanes; lane += LANES)
      v_store(totals + column * $pitch + lane, 1, (int)s_min_int(LANES, lanes - lane), v_splat(0));
  for (int r = 0; r < strip->rows; r++)
    for (int v = 0; v < width; v++) {
      const int lane = (int)s_min_int(v * LANES, lanes - 1);
      factors[r * width + v] =
          K(factor_$pass)(a, strip->batch, strip->top + r, lane, (int)s_min_int(LANES, lanes - lane));
    }
  EACH_BLOCK {
    $products;
    K(take_terms_$pass)(arguments, strip, scratch, &block, terms);
    const real *weights = (const real *)scratch->weights;
    const int is_finite =
        multiply_small(&(SmallProduct){weights, K(ROWS), 1, factors, sums, block.columns, strip->rows, width});
    for (int c = 0; RARELY(!is_finite) && c < block.columns; c++)
      for (int v = 0; v < width; v++) {
        sums[c * width + v] = v_splat(0);
        for (int r = 0; r < strip->rows; r++) {
          const vreal weight = v_splat(weights[c * K(ROWS) + r]), factor = factors[r * width + v];
          if (block.first + c >= strip->lows[r] && block.first + c < strip->highs[r])
            sums[c * width + v] += $is_plain ? weight * factor : $times(weight, factor);
        }
      }
    for (int c = 0; c < block.columns; c++) {
      $total_type *line = totals + (block.first + c) * $pitch;
      const vreal *own = sums + c * width;
      int lane = 0;
      for (; lane + LANES <= lanes; lane += LANES) v_add_to(line + lane, sizeof *line, *own++, 0);
      for (int l = 0; lane + l < lanes; l++) line[lane + l] += (*own)[l];
    }
  }
}
