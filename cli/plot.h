// The picture of a fit: the data with the curve, and the residuals below.
#pragma once

#include "fit_quantities.h"

typedef struct {
  double *x, *y;
  int64_t count;
  const char *color;
  bool is_line;
  double *low, *high; // the band of a line, or the bars of points; may be NULL
} Series;

// A series with no points is left out, and so is the upper panel if there is no data.
typedef struct {
  Series data, curve, residuals;
  const char *x_name, *y_name, *residual_name;
  bool is_log_x, is_log_y;
} Figure;

// Into an SVG file, or with no path as text on standard error. Returns 0, or the exit status after complaining.
int draw_figure(const Figure *figure, const char *path);
int plot_fit(const Problem *problem, const ricci_fit_result *result);
