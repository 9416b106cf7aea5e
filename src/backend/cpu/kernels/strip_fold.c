// A pass with one result for each row.
FUNCTION void K(store_$pass)(const K(Arguments) a, const whole *batch, whole row, int count, vreal total) {
  $store;
}

COLD_FUNCTION void K(pass_$pass)(STRIP_PARAMETERS) {
  K(Block) block;
  K(Line) totals, terms;
  EACH_VECTOR totals[v] = v_splat($start);
  EACH_BLOCK {
    $products;
    K(take_terms_$pass)(arguments, strip, scratch, &block, terms);
    EACH_VECTOR totals[v] = $is_sum ? v_add_to(scratch->totals + v * LANES, sizeof(double), terms[v], !number)
                                    : $join(totals[v], terms[v]);
  }
  for (int v = 0; v * LANES < strip->rows; v++)
    K(store_$pass)(*arguments, strip->batch, FIRST_ROW, ROW_COUNT, totals[v]);
}
