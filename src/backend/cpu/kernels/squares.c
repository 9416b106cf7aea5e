// Squared differences as |l|^2 + |r|^2 - 2 l.r about the centre of a block's columns, with one multiply-add for
// each term. A tile that may have lost digits is left to the direct form.
typedef struct {
  real *left, *right; // laid out like the packed operands
  int credit;         // falls with each tile that is lost; at 0, the rest of the panel is not tried
  real centre[BLOCK_TERMS] __attribute__((aligned(VECTOR_BYTES)));
  real left_norms[$panel_rows] __attribute__((aligned(VECTOR_BYTES)));
  vreal right_norms[$block_vectors];
} K(Squares);

COLD_FUNCTION void K(centre_right)(K(Squares) * squares, const real *right, int columns, int depths) {
  enum { SAMPLES = 4, TILE_SIZE = BLOCK_TERMS * $tile_columns };
  const int tiles = (columns + $tile_columns - 1) / $tile_columns;
  for (int k = 0; k < depths; k += LANES) {
    vreal totals[LANES] = {0};
    for (int sample = 0; sample < SAMPLES; sample++)
      UNROLLED for (int l = 0; l < LANES; l++) totals[l] += *(
          const vreal *)(right + sample * tiles / SAMPLES * TILE_SIZE + (k + LANE(depths - k)) * $tile_columns);
    v_transpose(totals, 1);
    UNROLLED for (int l = 1; l < LANES; l++) totals[0] += totals[l];
    *(vreal *)(squares->centre + k) = totals[0] * ((real)1 / (SAMPLES * LANES));
  }
  for (int tile = 0; tile < tiles; tile++) {
    const vreal *from = (const vreal *)(right + tile * TILE_SIZE);
    vreal *to = (vreal *)(squares->right + tile * TILE_SIZE), norms[K(VECTORS)] = {0};
    for (int k = 0; k < depths; k++) UNROLLED for (int v = 0; v < K(VECTORS); v++) {
        const vreal centred = to[k * K(VECTORS) + v] = from[k * K(VECTORS) + v] - squares->centre[k];
        norms[v] += centred * centred;
      }
    UNROLLED for (int v = 0; v < K(VECTORS); v++) squares->right_norms[tile * K(VECTORS) + v] = norms[v];
  }
}

COLD_FUNCTION void K(centre_left)(K(Squares) * squares, const real *left, int rows, int depths) {
  const int padded = (rows + $tile_rows - 1) / $tile_rows * $tile_rows;
  real *to = squares->left;
  squares->credit = depths < $least_depth ? 0 : 12;
  for (int r = 0; r < padded; r += $left_along_depth ? 1 : LANES) {
    vreal norms = {0};
    for (int k = 0; k < depths; k += $left_along_depth ? LANES : 1) {
      const int at = r * K(ROW_STEP) + k * K(LEFT_STEP), count = (int)s_min_int(LANES, depths - k);
      vreal centred = *(const vreal *)(left + at) -
                      ($left_along_depth ? *(const vreal *)(squares->centre + k) : v_splat(squares->centre[k]));
      if ($left_along_depth) centred = v_pad(centred, count, 0);
      *(vreal *)(to + at) = centred;
      norms += centred * centred;
    }
    if ($left_along_depth)
      squares->left_norms[r] = v_total(norms);
    else
      *(vreal *)(squares->left_norms + r) = norms;
  }
}

// Returns whether the sums can be trusted. The share of the norms that they must reach grows with their length.
COLD_FUNCTION int K(sweep_products)(K(Squares) * squares, int row, int column, int depths, K(Tile) result) {
  if (squares->credit <= 0) return 0;
  const real *left = squares->left + row * K(ROW_STEP), least_norms = REAL_BITS == 32 ? 0x1p-100 : 0x1p-900;
  const real least_share = (real)0.1 + (real)0.5 * depths / BLOCK_TERMS;
  const vreal *right = (const vreal *)(squares->right + column * BLOCK_TERMS);
  K(Tile) sums;
  EACH_IN_TILE sums[r][v] = v_splat(0);
  _Pragma("GCC unroll 4") for (; depths > 0; depths--, left += K(LEFT_STEP), right += K(VECTORS))
      EACH_IN_TILE sums[r][v] += left[r * K(ROW_STEP)] * right[v];
  vbool sure = v_splat_bool(1);
  EACH_IN_TILE {
    const vreal norms = squares->left_norms[row + r] + squares->right_norms[column / LANES + v];
    const vreal total = result[r][v] = norms - 2 * sums[r][v];
    sure &= v_gt(total, least_share * norms + least_norms) & v_lt(total, v_splat(INFINITE));
  }
  const int trusted = !v_any(~sure);
  squares->credit += trusted ? 1 : -3;
  return trusted;
}
