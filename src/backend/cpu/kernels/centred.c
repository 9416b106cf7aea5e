// Distances about the centre of a block's columns, with an operation less for each term: (l - r)^2 as
// l^2 + r^2 - 2 l r, and |l - r| as 2 max(l, r) - l - r. A tile that may have lost digits is left to the direct
// form.
typedef struct {
  real *left, *right; // laid out like the packed operands
  int credit;         // falls with each tile that is lost; at 0, the rest of the panel is not tried
  real centre[BLOCK_TERMS] __attribute__((aligned(VECTOR_BYTES)));
  // For each line, the sum of the squares or sizes of its elements, and that of the elements themselves.
  real left_norms[$panel_rows] __attribute__((aligned(VECTOR_BYTES)));
  real left_totals[$panel_rows] __attribute__((aligned(VECTOR_BYTES)));
  vreal right_norms[$block_vectors], right_totals[$block_vectors];
} K(Trial);

FUNCTION vreal K(norm_of)(vreal x) { return $is_squares ? x * x : v_abs(x); }

COLD_FUNCTION void K(prepare_right)(K(Trial) * centred, const real *right, int columns, int depths) {
  enum { SAMPLES = 4, TILE_SIZE = BLOCK_TERMS * $tile_columns };
  const int tiles = (columns + $tile_columns - 1) / $tile_columns;
  for (int k = 0; k < depths; k += LANES) {
    vreal totals[LANES] = {0};
    for (int sample = 0; sample < SAMPLES; sample++)
      UNROLLED for (int l = 0; l < LANES; l++) totals[l] += *(
          const vreal *)(right + sample * tiles / SAMPLES * TILE_SIZE + (k + LANE(depths - k)) * $tile_columns);
    v_transpose(totals, 1);
    UNROLLED for (int l = 1; l < LANES; l++) totals[0] += totals[l];
    *(vreal *)(centred->centre + k) = totals[0] * ((real)1 / (SAMPLES * LANES));
  }
  for (int tile = 0; tile < tiles; tile++) {
    const vreal *from = (const vreal *)(right + tile * TILE_SIZE);
    vreal *to = (vreal *)(centred->right + tile * TILE_SIZE), norms[K(VECTORS)] = {0}, totals[K(VECTORS)] = {0};
    for (int k = 0; k < depths; k++) UNROLLED for (int v = 0; v < K(VECTORS); v++) {
        const vreal x = to[k * K(VECTORS) + v] = from[k * K(VECTORS) + v] - centred->centre[k];
        norms[v] += K(norm_of)(x);
        totals[v] += x;
      }
    UNROLLED for (int v = 0; v < K(VECTORS); v++) {
      centred->right_norms[tile * K(VECTORS) + v] = norms[v];
      if (!$is_squares) centred->right_totals[tile * K(VECTORS) + v] = totals[v];
    }
  }
}

COLD_FUNCTION void K(prepare_left)(K(Trial) * centred, const real *left, int rows, int depths) {
  const int padded = (rows + $tile_rows - 1) / $tile_rows * $tile_rows;
  real *to = centred->left;
  centred->credit = depths < $least_depth ? 0 : 12;
  for (int r = 0; r < padded; r += $left_along_depth ? 1 : LANES) {
    vreal norms = {0}, totals = {0};
    for (int k = 0; k < depths; k += $left_along_depth ? LANES : 1) {
      const int at = r * K(ROW_STEP) + k * K(LEFT_STEP), count = (int)s_min_int(LANES, depths - k);
      vreal x = *(const vreal *)(left + at) -
                ($left_along_depth ? *(const vreal *)(centred->centre + k) : v_splat(centred->centre[k]));
      if ($left_along_depth) x = v_pad(x, count, 0);
      *(vreal *)(to + at) = x;
      norms += K(norm_of)(x);
      totals += x;
    }
    if ($left_along_depth) {
      centred->left_norms[r] = v_total(norms);
      if (!$is_squares) centred->left_totals[r] = v_total(totals);
    } else {
      *(vreal *)(centred->left_norms + r) = norms;
      if (!$is_squares) *(vreal *)(centred->left_totals + r) = totals;
    }
  }
}

// Returns whether the sums can be trusted. The share of the norms that they must reach grows with their length.
COLD_FUNCTION int K(try_tile)(K(Trial) * centred, int row, int column, int depths, K(Tile) result) {
  if (centred->credit <= 0) return 0;
  const real *left = centred->left + row * K(ROW_STEP), least_norms = REAL_BITS == 32 ? 0x1p-100 : 0x1p-900;
  const real least_share = (real)0.1 + (real)($is_squares ? 0.5 : 0.4) * depths / BLOCK_TERMS;
  const vreal *right = (const vreal *)(centred->right + column * BLOCK_TERMS);
  // A maximum takes the adders, so it is added by the multipliers.
  vreal one = v_splat(1);
  OPAQUE(one);
  K(Tile) sums;
  EACH_IN_TILE sums[r][v] = v_splat(0);
  _Pragma("GCC unroll 4") for (; depths > 0; depths--, left += K(LEFT_STEP), right += K(VECTORS))
      EACH_IN_TILE sums[r][v] += $is_squares ? left[r * K(ROW_STEP)] * right[v]
                                             : v_greater(v_splat(left[r * K(ROW_STEP)]), right[v]) * one;
  vbool sure = v_splat_bool(1);
  EACH_IN_TILE {
    const vreal norms = centred->left_norms[row + r] + centred->right_norms[column / LANES + v];
    const vreal total = result[r][v] =
        $is_squares
            ? norms - 2 * sums[r][v]
            : 2 * sums[r][v] - (centred->left_totals[row + r] + centred->right_totals[column / LANES + v]);
    sure &= v_gt(total, least_share * norms + least_norms) & v_lt(total, v_splat(INFINITE));
  }
  const int trusted = !v_any(~sure);
  centred->credit += trusted ? 1 : -3;
  return trusted;
}
