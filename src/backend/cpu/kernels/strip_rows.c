// A pass with a sum for each row and lane: the weights times the factors of the columns.
FUNCTION const real *K(factors_$pass)(const K(Arguments) a, const whole *batch, whole column) { $line; }
FUNCTION void K(store_$pass)(const K(Arguments) a, const whole *batch, whole row, int count, whole lane,
                             vreal total) {
  $store;
}

COLD_FUNCTION void K(pass_$pass)(STRIP_PARAMETERS) {
  const K(Arguments) a = *arguments;
  const int is_long = strip->high - strip->low > K(NARROW_TERMS);
  K(Block) block;
  K(Line) terms, *sums = scratch->sums, *totals = scratch->factors;
  for (int lane = 0; lane < $lanes; lane++) EACH_VECTOR totals[lane][v] = v_splat(0);
  EACH_BLOCK {
    $products;
    K(take_terms_$pass)(arguments, strip, scratch, &block, terms);
    const real *factors = K(factors_$pass)(a, strip->batch, block.first);
    const int is_finite = multiply_small(
        &(SmallProduct){factors, 1, $pitch, *scratch->weights, *sums, (int)$lanes, block.columns, K(VECTORS)});
    for (int lane = 0; RARELY(!is_finite) && lane < $lanes; lane++) EACH_VECTOR {
        sums[lane][v] = v_splat(0);
        for (int c = 0; c < block.columns; c++) {
          const vreal weight = scratch->weights[c][v], factor = v_splat(factors[c * $pitch + lane]);
          sums[lane][v] += v_select(K(takes)(&block, c, v),
                                    $is_plain ? weight * factor : $times(weight, factor), v_splat(0));
        }
      }
    for (int lane = 0; lane < $lanes; lane++) UNROLLED EACH_VECTOR {
        double *wide = scratch->totals + lane * K(ROWS) + v * LANES;
        totals[lane][v] =
            is_long ? v_add_to(wide, sizeof *wide, sums[lane][v], !number) : totals[lane][v] + sums[lane][v];
      }
  }
  for (int v = 0; v * LANES < strip->rows; v++)
    for (int lane = 0; lane < $lanes; lane++)
      K(store_$pass)(a, strip->batch, FIRST_ROW, ROW_COUNT, lane, totals[lane][v]);
}
