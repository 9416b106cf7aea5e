// A product keeps a tile of its result in registers: a few rows, by a few vectors of columns. Its right operand
// is first copied so that those columns lie side by side. All is compiled once for each width of vector.
#include "solve/panel_algebra.h"

enum { TILE_ROWS = 6, MOST_VECTORS = 4, MOST_TILE_COLUMNS = 32, STRIP_COLUMNS = 8 };
#define UNROLLED PRAGMA(GCC unroll 8)

typedef double Tile[TILE_ROWS][MOST_TILE_COLUMNS];

#define DEFINE_MULTIPLY(lanes)                                                                                 \
  INLINE void multiply_by_##lanes(Tile tile, const double *const *left, int64_t step, const double *right,     \
                                  const double *ahead, int32_t depth, int vectors) {                           \
    typedef double Vector __attribute__((vector_size(8 * lanes), aligned(8), may_alias));                      \
    Vector sums[TILE_ROWS][MOST_VECTORS];                                                                      \
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) {                                                             \
      UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (Vector){0};                                     \
    }                                                                                                          \
    for (int64_t k = 0; k < depth; k++) {                                                                      \
      __builtin_prefetch(ahead + k * TILE_ROWS);                                                               \
      const Vector *terms = (const Vector *)right + k * vectors;                                               \
      UNROLLED for (int i = 0; i < TILE_ROWS; i++) {                                                           \
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += left[i][k * step] * terms[j];                 \
      }                                                                                                        \
    }                                                                                                          \
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) {                                                             \
      UNROLLED for (int j = 0; j < vectors; j++)((Vector *)tile[i])[j] = sums[i][j];                           \
    }                                                                                                          \
  }
DEFINE_MULTIPLY(2)
DEFINE_MULTIPLY(4)
DEFINE_MULTIPLY(8)

// The columns of the product from `first`, as many as fit the vectors.
INLINE void subtract_columns(const PanelProduct *product, int32_t first, int lanes, int vectors) {
  const PanelProduct p = *product;
  const int32_t padded = lanes * vectors, count = (int32_t)smaller(padded, p.width - first);
  const int32_t *columns = p.columns ? p.columns + first : NULL, leftmost = columns ? *columns : first;
  const bool has_gaps = columns && columns[count - 1] - leftmost >= count;
  _Alignas(64) double right[MAX_PANEL_WIDTH * MOST_TILE_COLUMNS];
  _Alignas(64) Tile tile;
  for (int64_t k = 0; k < p.depth; k++) {
    const double *terms = p.right.elements + first * p.right.step + k * p.right.depth_step;
    for (int64_t j = 0; j < padded; j++) right[k * padded + j] = terms[smaller(j, count - 1) * p.right.step];
  }
  for (int32_t top = 0; top < p.height; top += TILE_ROWS) {
    const double *left[TILE_ROWS];
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) left[i] =
        p.left.elements + smaller(top + i, p.height - 1) * p.left.step;
    // The rows of the next tile are fetched from memory meanwhile.
    bool has_next = p.left.step >= p.depth && top + 2 * TILE_ROWS <= p.height;
    const double *ahead = has_next ? left[0] + TILE_ROWS * p.left.step : right;
    if (lanes == 2) multiply_by_2(tile, left, p.left.depth_step, right, ahead, p.depth, vectors);
    if (lanes == 4) multiply_by_4(tile, left, p.left.depth_step, right, ahead, p.depth, vectors);
    if (lanes == 8) multiply_by_8(tile, left, p.left.depth_step, right, ahead, p.depth, vectors);
    for (int32_t i = 0; i < smaller(TILE_ROWS, p.height - top); i++) {
      double *target = p.target + (p.rows ? p.rows[top + i] : top + i) * p.target_step;
      if (has_gaps) {
        for (int32_t j = 0; j < count; j++) target[columns[j]] -= tile[i][j];
      } else if (count == padded) {
        FOR_LANES (j, 0, padded) target[leftmost + j] -= tile[i][j];
      } else {
        FOR_LANES (j, 0, count) target[leftmost + j] -= tile[i][j];
      }
    }
  }
}

// Only vectors of 8 come with the 32 registers that a wider tile needs.
INLINE void subtract(const PanelProduct *product, int lanes) {
  for (int32_t first = 0; first < product->width; first += lanes * (lanes == 8 ? MOST_VECTORS : 2)) {
    int32_t rest = product->width - first;
    if (rest <= lanes)
      subtract_columns(product, first, lanes, 1);
    else if (rest <= 2 * lanes || lanes < 8)
      subtract_columns(product, first, lanes, 2);
    else if (rest <= 3 * lanes)
      subtract_columns(product, first, lanes, 3);
    else
      subtract_columns(product, first, lanes, MOST_VECTORS);
  }
}

INLINE void factor_triangle(double *triangle, int64_t step, int32_t size) {
  for (int32_t j = 0; j < size; j++) {
    double *pivot = &triangle[j * step + j];
    double reciprocal = *pivot > 0 ? 1 / sqrt(*pivot) : NAN;
    *pivot = reciprocal;
    for (int32_t i = j + 1; i < size; i++) {
      double element = triangle[i * step + j] *= reciprocal;
      for (int32_t k = j + 1; k <= i; k++) triangle[i * step + k] -= element * triangle[k * step + j];
    }
  }
}

INLINE void divide_rows(double *restrict rows, int32_t count, const double *restrict triangle, int64_t step,
                        int32_t size) {
  for (double *row = rows; count-- > 0; row += step) {
    UNROLLED for (int32_t j = 0; j < STRIP_COLUMNS; j++) {
      if (j == size) break;
      double element = row[j];
      UNROLLED for (int32_t k = 0; k < j; k++) element -= row[k] * triangle[j * step + k];
      row[j] = element * triangle[j * step + j];
    }
  }
}

// In narrow strips of columns, so that most of the work is a product with the strips before.
INLINE void factor_rows(double *panel, int64_t width, int32_t from, int32_t to,
                        void (*subtract_product)(const PanelProduct *)) {
  for (int32_t first = 0; first < width; first += STRIP_COLUMNS) {
    int32_t size = (int32_t)smaller(STRIP_COLUMNS, width - first), top = from ? from : first;
    double *triangle = panel + first * width + first;
    if (first)
      subtract_product(&(PanelProduct){.target = panel + top * width + first,
                                       .target_step = width,
                                       .left = {panel + top * width, width, 1},
                                       .right = {panel + first * width, width, 1},
                                       .height = to - top,
                                       .width = size,
                                       .depth = first});
    if (!from) {
      factor_triangle(triangle, width, size);
      top += size;
    }
    if (top < to) divide_rows(panel + top * width + first, to - top, triangle, width, size);
  }
}

#define DEFINE_ALGEBRA(name, attributes, lanes)                                                                \
  attributes static void name##_subtract(const PanelProduct *product) { subtract(product, lanes); }            \
  attributes static void name##_factor_rows(double *panel, int32_t width, int32_t from, int32_t to) {          \
    factor_rows(panel, width, from, to, name##_subtract);                                                      \
  }                                                                                                            \
  static const PanelAlgebra name = {name##_subtract, name##_factor_rows};

#ifdef __x86_64__
#define WIDEST __attribute__((target("avx512f,avx512vl,avx2,fma")))
#else
#define WIDEST
#endif

DEFINE_ALGEBRA(plain, , 2)
DEFINE_ALGEBRA(wide, WIDE, 4)
DEFINE_ALGEBRA(widest, WIDEST, 8)

const PanelAlgebra *panel_algebra(const Machine *machine) {
  return machine->vector_bytes >= 64 ? &widest : machine->vector_bytes >= 32 ? &wide : &plain;
}
