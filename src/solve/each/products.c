// J'J of one small fit, in tiles of 3 x 3 sums that stay in registers.
#include <string.h>

#include "solve/each/each.h"

enum { TILE = 3, WIDTH = 4 };
typedef double Four __attribute__((vector_size(8 * WIDTH), aligned(8), may_alias));
typedef int64_t FourMasks __attribute__((vector_size(8 * WIDTH), aligned(8), may_alias));
#define UNROLLED PRAGMA(GCC unroll 4)

// Rows past the last may hold anything, so the last vector is masked.
INLINE void multiply_tile(const double *table, int64_t stride, int64_t rows, int count, double *products,
                          int first_row, int first_column) {
  const double *left[TILE], *right[TILE];
  UNROLLED for (int n = 0; n < TILE; n++) {
    left[n] = table + smaller(first_row + n, count - 1) * stride;
    right[n] = table + smaller(first_column + n, count - 1) * stride;
  }
  const int64_t whole = rows / WIDTH * WIDTH;
  const FourMasks exists = (FourMasks){0, 1, 2, 3} < rows - whole;
  Four sums[TILE][TILE] = {0};
  for (int64_t i = 0; i < whole; i += WIDTH)
    UNROLLED for (int j = 0; j < TILE; j++) UNROLLED for (int k = 0; k < TILE; k++) sums[j][k] +=
        *(const Four *)(left[j] + i) * *(const Four *)(right[k] + i);
  UNROLLED for (int j = 0; j < TILE; j++) UNROLLED for (int k = 0; k < TILE; k++) sums[j][k] +=
      (Four)(*(const FourMasks *)(left[j] + whole) & exists) *
      (Four)(*(const FourMasks *)(right[k] + whole) & exists);
  UNROLLED for (int j = 0; j < TILE; j++) UNROLLED for (int k = 0; k < TILE; k++) {
    if (first_row + j < count && first_column + k <= first_row + j)
      products[(first_row + j) * count + first_column + k] =
          (sums[j][k][0] + sums[j][k][2]) + (sums[j][k][1] + sums[j][k][3]);
  }
}

INLINE void multiply_tiles(const double *table, int64_t stride, int64_t rows, int count, double *products) {
  for (int j = 0; j < count; j += TILE) {
    for (int k = 0; k < j; k += TILE) multiply_tile(table, stride, rows, count, products, j, k);
    multiply_tile(table, stride, rows, count, products, j, j);
  }
}

static void multiply_plainly(const double *table, int64_t stride, int64_t rows, int count, double *products) {
  multiply_tiles(table, stride, rows, count, products);
}

WIDE static void multiply_widely(const double *table, int64_t stride, int64_t rows, int count,
                                 double *products) {
  multiply_tiles(table, stride, rows, count, products);
}

ColumnProducts column_products_for(int vector_bytes) {
  return vector_bytes >= 32 ? multiply_widely : multiply_plainly;
}
