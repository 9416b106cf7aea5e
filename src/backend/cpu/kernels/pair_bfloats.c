// A trial with operands that are rounded to bfloat16, two terms in each lane. The instruction that multiplies
// them takes subnormal numbers for 0, so operands that could lead to one, or that are not finite, are left to
// the direct form.
typedef struct {
  real *left, *right; // laid out like the packed operands, with half as many terms
  int left_unfit, right_unfit;
} K(Trial);

FUNCTION vword K(rounded)(vreal x, vbool *unfit) {
  const vreal size = v_abs(x);
  *unfit |= ~v_lt(size, v_splat(0x1p55)) | (v_lt(size, v_splat(0x1p-55)) & v_gt(size, v_splat(0)));
  return (vword)x + 0x7fff + ((vword)x >> 16 & 1);
}
FUNCTION vreal K(two_terms)(vreal first, vreal second, vbool *unfit) {
  return (vreal)(K(rounded)(first, unfit) >> 16 | (K(rounded)(second, unfit) & 0xffff0000));
}

// For a panel that has all its lines together for each term, and so many vectors of them in use.
FUNCTION void K(join_terms)(const real *from, real *to, int step, int vectors, int depths, vbool *unfit) {
  for (; depths > 0; depths -= 2, from += 2 * step, to += step)
    for (int v = 0; v < vectors; v++)
      ((vreal *)to)[v] = K(two_terms)(((const vreal *)from)[v],
                                      depths > 1 ? ((const vreal *)(from + step))[v] : v_splat(0), unfit);
}

COLD_FUNCTION void K(prepare_right)(K(Trial) * trial, const real *right, int columns, int depths) {
  vbool unfit = {0};
  for (int c = 0; c < columns; c += $tile_columns)
    K(join_terms)(right + c * BLOCK_TERMS, trial->right + c * BLOCK_TERMS, $tile_columns, K(VECTORS), depths,
                  &unfit);
  trial->right_unfit = v_any(unfit);
}

COLD_FUNCTION void K(prepare_left)(K(Trial) * trial, const real *left, int rows, int depths) {
  const int padded = (rows + $tile_rows - 1) / $tile_rows * $tile_rows;
  vbool unfit = {0};
  if (!$left_along_depth)
    K(join_terms)(left, trial->left, K(LEFT_STEP), (padded + LANES - 1) / LANES, depths, &unfit);
  for (int r = 0; $left_along_depth && r < padded; r++)
    for (int k = 0; k < depths; k += 2 * LANES) {
      const vreal *from = (const vreal *)(left + r * K(ROW_STEP) + k);
      const vreal low = v_pad(from[0], (int)s_min_int(LANES, depths - k), 0),
                  high = k + LANES < depths ? v_pad(from[1], (int)s_min_int(LANES, depths - k - LANES), 0)
                                            : v_splat(0);
      *(vreal *)(trial->left + r * K(ROW_STEP) + k / 2) =
          K(two_terms)(SHUFFLED(low, high, 2 * l), SHUFFLED(low, high, 2 * l + 1), &unfit);
    }
  trial->left_unfit = v_any(unfit);
}

COLD_FUNCTION int K(try_tile)(K(Trial) * trial, int row, int column, int depths, K(Tile) result) {
  if (trial->left_unfit || trial->right_unfit) return 0;
  const bits *left = (const bits *)(trial->left + row * K(ROW_STEP));
  const vreal *right = (const vreal *)(trial->right + column * BLOCK_TERMS);
  K(Tile) sums;
  EACH_IN_TILE sums[r][v] = v_splat(0);
  for (; depths > 0; depths -= 2, left += K(LEFT_STEP), right += K(VECTORS)) EACH_IN_TILE {
      vreal sum = sums[r][v];
      __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"((vbool){0} + left[r * K(ROW_STEP)]), "v"(right[v]));
      sums[r][v] = sum;
    }
  EACH_IN_TILE result[r][v] = sums[r][v];
  return 1;
}
