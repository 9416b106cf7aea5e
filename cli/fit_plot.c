// What to plot. A formula names neither its data nor its curve, so the curve is found as the values of one
// vector, the ordinate, that would make the residuals zero.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plot.h"

enum { CURVE_POINTS = 400, SECANT_STEPS = 30 };

typedef struct Vector {
  struct Vector *next;
  double values[];
} Vector;

typedef struct {
  const Problem *problem;
  DLTensor *tensors, *trial; // the inputs with the fitted parameters, and room for a changed copy
  int64_t count;             // of the residuals in the first output
  int x, y;                  // positions among the inputs, or -1
  Vector *vectors;
  ricci_error error; // the latest
  bool lacks_memory; // so that a part of the figure is missing
} Plot;

static bool succeeds(Plot *plot, ricci_status status) {
  plot->lacks_memory |= status == RICCI_ERROR_MEMORY;
  return !status;
}

static double *new_vector(Plot *plot, int64_t count) {
  Vector *vector = calloc(1, sizeof *vector + (size_t)count * sizeof(double));
  if (!succeeds(plot, vector ? RICCI_OK : RICCI_ERROR_MEMORY)) return NULL;
  vector->next = plot->vectors;
  return (plot->vectors = vector)->values;
}

static bool read_reals(Plot *plot, const DLTensor *tensor, double *values, int64_t count) {
  ricci_ragged *given, *wide = NULL;
  ricci_ragged_options options = {.size = sizeof options, .dtype = {kDLFloat, 64, 1}};
  bool is_read = succeeds(plot, ricci_ragged_create(tensor, NULL, &given, &plot->error)) &&
                 succeeds(plot, ricci_ragged_copy(given, &options, &wide, &plot->error));
  if (is_read) memcpy(values, ricci_ragged_values(wide)->data, (size_t)count * sizeof *values);
  ricci_ragged_destroy(given);
  ricci_ragged_destroy(wide);
  return is_read;
}

static int64_t elements_of(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

// Gives the size of the first output, or -1. It is stored if there is room of just that size.
static int64_t evaluate(Plot *plot, const DLTensor *inputs, double *residuals, int64_t count) {
  const Problem *problem = plot->problem;
  ricci_plan_options options = plan_options(problem->arguments, &problem->inputs);
  ricci_plan *plan;
  if (!succeeds(plot, ricci_plan_create(problem->formula, inputs, NULL, &options, &plan, &plot->error)))
    return -1;
  int64_t size = elements_of(ricci_plan_outputs(plan));
  Outputs outputs = {0};
  if (residuals && size == count &&
      (!succeeds(plot, compute_outputs(problem->formula, plan, inputs, &outputs, &plot->error)) ||
       !read_reals(plot, outputs.tensors, residuals, count)))
    size = -1;
  free_outputs(&outputs);
  ricci_plan_destroy(plan);
  return size;
}

static bool is_data_vector(const Plot *plot, int input) {
  const Problem *problem = plot->problem;
  const DLTensor *tensor = &plot->tensors[input];
  return tensor->ndim == 1 && tensor->shape[0] == plot->count && !problem->inputs.rows[input] &&
         ricci_params_find(problem->params, ricci_formula_input_name(problem->formula, input)) < 0;
}

// With other values for the ordinate. If the abscissa gets some too, any further vector, such as one of
// weights, repeats its first element.
static bool evaluate_at(Plot *plot, double *x, double *y, double *residuals, int64_t count) {
  int64_t no_stride = 0;
  for (int i = 0; i < plot->problem->inputs.count; i++) {
    DLTensor *tensor = memcpy(&plot->trial[i], &plot->tensors[i], sizeof *tensor);
    if (i == plot->y || (x && i == plot->x)) {
      *tensor = (DLTensor){i == plot->y ? y : x, {kDLCPU, 0}, 1, {kDLFloat, 64, 1}, &count, NULL, 0};
    } else if (x && is_data_vector(plot, i)) {
      tensor->shape = &count;
      tensor->strides = &no_stride;
    }
  }
  return evaluate(plot, plot->trial, residuals, count) == count;
}

// Moves each y to where its residual vanishes, by secants; NaN where there is no such place.
static bool solve_for_curve(Plot *plot, double *x, double *y, int64_t count) {
  double *room = new_vector(plot, 4 * count);
  if (!room || !evaluate_at(plot, x, y, room, count)) return false;
  double *first = room, *last_y = first + count, *last = last_y + count, *now = last + count, largest = 0;
  for (int64_t i = 0; i < count; i++) {
    largest = fmax(largest, fabs(last[i] = first[i]));
    last_y[i] = y[i];
    y[i] += y[i] != 0 ? 1e-3 * y[i] : 1e-3;
  }
  for (int step = 0, moves = 1; moves && step < SECANT_STEPS; step++) {
    if (!evaluate_at(plot, x, y, now, count)) return false;
    moves = 0;
    for (int64_t i = 0; i < count; i++) {
      if (!isfinite(now[i])) { // outside the domain, as of a logarithm
        y[i] = (y[i] + last_y[i]) / 2;
        moves |= isfinite(last[i]);
        continue;
      }
      double change = now[i] != last[i] ? now[i] * (y[i] - last_y[i]) / (now[i] - last[i]) : 0;
      last_y[i] = y[i];
      last[i] = now[i];
      y[i] -= change;
      moves |= fabs(change) > 1e-9 * fabs(y[i]);
    }
  }
  for (int64_t i = 0; i < count; i++) y[i] = fabs(now[i]) <= 1e-3 * largest + 1e-6 * fabs(y[i]) ? y[i] : NAN;
  return true;
}

static int find_vector(const Plot *plot, const char *name, int other) {
  for (int i = 0; i < plot->problem->inputs.count; i++)
    if (i != other && is_data_vector(plot, i) &&
        (!name || !strcmp(name, ricci_formula_input_name(plot->problem->formula, i))))
      return i;
  return -1;
}

// The first vector that the residuals follow with a slope of 1 or -1, as in y - f(x) and f(x) - y.
static int find_ordinate(Plot *plot, const double *residuals) {
  double *moved = new_vector(plot, plot->count), *after = new_vector(plot, plot->count), step = 0;
  for (int64_t i = 0; i < plot->count; i++) step = fmax(step, fabs(residuals[i]));
  for (int input = 0; moved && after && input < plot->problem->inputs.count; input++) {
    if (!is_data_vector(plot, input) || !read_reals(plot, &plot->tensors[input], moved, plot->count)) continue;
    double shift = step;
    for (int64_t i = 0; i < plot->count; i++) shift = fmax(shift, fabs(moved[i]));
    for (int64_t i = 0; i < plot->count; i++) moved[i] += shift;
    plot->y = input;
    bool follows = evaluate_at(plot, NULL, moved, after, plot->count);
    for (int64_t i = 0; follows && i < plot->count; i++)
      follows = fabs(fabs(after[i] - residuals[i]) - shift) <= 1e-4 * shift;
    if (follows) return input;
  }
  return find_vector(plot, NULL, find_vector(plot, "x", -1));
}

static int choose_axes(Plot *plot, const double *residuals) {
  const Words *stated = &plot->problem->arguments->fit.axes;
  plot->y = find_vector(plot, stated->count ? stated->items[1] : "y", -1);
  if (plot->y < 0 && !stated->count) plot->y = find_ordinate(plot, residuals);
  plot->x = find_vector(plot, stated->count ? stated->items[0] : "x", plot->y);
  if (plot->x < 0 && !stated->count) plot->x = find_vector(plot, NULL, plot->y);
  if (!stated->count || (plot->x >= 0 && plot->y >= 0)) return 0;
  return complain(EXIT_FAILED, "--axes names '%s', which is not a vector of data as long as the residuals",
                  stated->items[plot->y < 0]);
}

// There is a curve between the points if it depends on x alone. Then a part of the data gives the same values.
static bool follows_x_alone(Plot *plot, const Series *data, const double *fitted) {
  int64_t half = data->count / 2, rest = data->count - half;
  double *part = half && plot->x >= 0 ? new_vector(plot, rest) : NULL;
  bool is_same = part && solve_for_curve(plot, data->x + half,
                                         memcpy(part, data->y + half, (size_t)rest * sizeof *part), rest);
  for (int64_t i = 0; is_same && i < rest; i++)
    is_same = fabs(part[i] - fitted[half + i]) <= 1e-4 * (fabs(part[i]) + fabs(data->y[half + i]));
  return is_same;
}

static void find_curve(Plot *plot, Figure *figure) {
  const Series *data = &figure->data;
  double *fitted = new_vector(plot, data->count), low = INFINITY, high = -INFINITY;
  double *x = new_vector(plot, CURVE_POINTS), *y = new_vector(plot, CURVE_POINTS);
  if (!fitted || !x || !y) return;
  if (!solve_for_curve(plot, NULL, memcpy(fitted, data->y, (size_t)data->count * sizeof *fitted), data->count))
    return;
  figure->curve = (Series){data->x, fitted, data->count, "#d55e00", false};
  if (!follows_x_alone(plot, data, fitted)) return;
  for (int64_t i = 0; i < data->count; i++) low = fmin(low, data->x[i]), high = fmax(high, data->x[i]);
  for (int i = 0; i < CURVE_POINTS; i++) {
    x[i] = low + (high - low) * i / (CURVE_POINTS - 1);
    y[i] = data->y[data->count / 2];
  }
  if (solve_for_curve(plot, x, y, CURVE_POINTS))
    figure->curve = (Series){x, y, CURVE_POINTS, figure->curve.color, true};
}

static int compose(Plot *plot, Figure *figure) {
  const ricci_formula *formula = plot->problem->formula;
  int64_t count = plot->count = evaluate(plot, plot->tensors, NULL, 0);
  double *residuals = count < 0 ? NULL : new_vector(plot, 3 * count);
  if (!residuals || evaluate(plot, plot->tensors, residuals, count) < 0)
    return complain(EXIT_FAILED, "the residuals could not be computed for the plot: %s",
                    plot->lacks_memory ? "out of memory" : plot->error.message);
  double *x = residuals + count, *y = x + count;
  if (choose_axes(plot, residuals)) return EXIT_FAILED;
  for (int64_t i = 0; i < count; i++) x[i] = (double)(i + plot->problem->arguments->base);
  plot->lacks_memory |= plot->x >= 0 && !read_reals(plot, &plot->tensors[plot->x], x, count);
  *figure = (Figure){.residuals = {x, residuals, count, "#0072b2", false},
                     .x_name = plot->x < 0 ? "position" : ricci_formula_input_name(formula, plot->x),
                     .residual_name = ricci_formula_output_name(formula, 0)};
  if (plot->y >= 0 && read_reals(plot, &plot->tensors[plot->y], y, count)) {
    figure->data = (Series){x, y, count, "#0072b2", false};
    figure->y_name = ricci_formula_input_name(formula, plot->y);
    find_curve(plot, figure);
  }
  return plot->lacks_memory ? complain(EXIT_FAILED, "out of memory for the plot") : 0;
}

int plot_fit(const Problem *problem) {
  DLTensor *tensors = calloc(2 * (size_t)problem->inputs.count + 1, sizeof *tensors);
  if (!tensors) return complain(EXIT_FAILED, "out of memory");
  Plot plot = {.problem = problem, .tensors = tensors, .trial = tensors + problem->inputs.count};
  for (int i = 0; i < problem->inputs.count; i++) {
    int block = ricci_params_find(problem->params, ricci_formula_input_name(problem->formula, i));
    plot.tensors[i] = block < 0 ? problem->inputs.tensors[i] : *ricci_params_block(problem->params, block);
  }
  Figure figure;
  int status = compose(&plot, &figure);
  if (!status) status = draw_figure(&figure, problem->arguments->fit.plot_path);
  for (Vector *next; plot.vectors; plot.vectors = next) {
    next = plot.vectors->next;
    free(plot.vectors);
  }
  free(tensors);
  return status;
}
