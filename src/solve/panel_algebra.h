// Dense algebra on the panels of a sparse factor, on one thread. They are too small for a library to pay, and
// its sums could depend on its threads.
#pragma once

#include "solve/panels.h"

typedef struct {
  const double *elements;
  int64_t step, depth_step; // to the next row or column of the product, and to the next term
} Operand;

// target[rows[i], columns[j]] -= sum[k](left[i,k] * right[j,k]). Without a list, i or j stands for itself.
// Neither `width` nor `depth` is over MAX_PANEL_WIDTH, and `columns` rise.
typedef struct {
  double *target;
  int64_t target_step;
  const int32_t *rows, *columns;
  Operand left, right;
  int32_t height, width, depth;
} PanelProduct;

typedef struct {
  void (*subtract)(const PanelProduct *);
  // Turns rows `from` to `to` of an updated panel into those of the factor, but with the reciprocals on the
  // diagonal. They start at 0 and hold the whole triangle, or lie below the finished one. A pivot that is not
  // positive leaves NaN.
  void (*factor_rows)(double *panel, int32_t width, int32_t from, int32_t to);
} PanelAlgebra;

const PanelAlgebra *panel_algebra(const Machine *machine);
