// One product of a strip's rows and a block's columns.
FUNCTION vreal K(left_$product)(const K(Arguments) a, const whole *batch, whole row, int count, whole depth) {
  $left;
}
FUNCTION const real *K(right_$product)(const K(Arguments) a, const whole *batch, whole column) { $line; }

COLD_FUNCTION void K(pack_rows_$product)(STRIP_PARAMETERS) {
  const K(Arguments) a = *arguments;
  EACH_VECTOR for (int depth = 0; depth < $depth; depth++) scratch->left[$product][depth][v] =
      K(left_$product)(a, strip->batch, FIRST_ROW, ROW_COUNT, depth);
}

COLD_FUNCTION void K(make_product_$product)(const K(Arguments) * arguments, const K(Strip) * strip,
                                            const K(Block) * block, K(Scratch) * scratch) {
  const K(Arguments) a = *arguments;
  const real *right = K(right_$product)(a, strip->batch, block->first);
  K(Line) *left = scratch->left[$product], *sums = block->planes[$product];
  const int is_finite =
      multiply_small(&(SmallProduct){right, $pitch, 1, *left, *sums, block->columns, (int)$depth, K(VECTORS)});
  for (int c = 0; !$is_plain && RARELY(!is_finite) && c < block->columns; c++) EACH_VECTOR {
      sums[c][v] = v_splat(0);
      for (int depth = 0; depth < $depth; depth++)
        sums[c][v] += $times(left[depth][v], v_splat(right[c * $pitch + depth]));
    }
}
