// Columns of the inverse Hessian.
#include "solve/minimize/quadratic.h"

#include "solve/kernels/minimize_error_routines.h"

enum { MOST_ITERATIVE_COLUMNS = 1000 };

typedef struct {
  ricci_model *model;
  const ricci_params *params;
  const DLTensor *inputs;
  const ricci_minimize_options *options;
  int64_t first, count;
  double *standard_errors, *covariance;

  Descent *descent;
  Quadratic quadratic;
  double ridge; // NaN at a saddle
  double *vectors;
} Request;

typedef enum { HELD, UNDETERMINED, FOUND } Outcome;

// Beside the minimum, a curved gauge such as a * b has about this curvature, of either sign.
static double curvature_of_gauge(const Quadratic *model) {
  double slope = 0, size = 0;
  for (int64_t i = 0; i < model->count; i++)
    if (model->is_free[i])
      slope = hypot(slope, model->gradient[i]), size = hypot(size, model->sizes[i] / model->scales[i]);
  return size > 0 ? slope / size : 0;
}

// A loose tolerance may leave a gauge with a negative curvature, for which the ridge grows.
static void factor_hessian(Request *request) {
  Descent *descent = request->descent;
  open_quadratic(&request->quadratic, descent);
  form_quadratic(&request->quadratic, descent, false);
  request->ridge = 4 * descent->epsilon * sqrt((double)descent->count);
  request->ridge =
      fmax(request->ridge, fmin(4 * curvature_of_gauge(&request->quadratic), pow(descent->epsilon, 2.0 / 3)));
  bool is_exact = descent->model->formula;
  if (!is_exact) request->ridge /= cbrt(descent->epsilon);
  double most = fmax(1e-5, 16 * request->ridge);
  while (request->ridge <= most && !factor_shifted(&request->quadratic, request->ridge / 4))
    request->ridge *= 16;
  if (request->ridge > most || !factor_shifted(&request->quadratic, request->ridge)) request->ridge = NAN;
}

// With C the inverse under the ridge r, the true one is C + r C^2 + r^2 C^3 + ... The terms shrink unless the
// unknown has a part in a direction without curvature.
static Outcome solve_directly(Request *request, int64_t unknown, double *column) {
  enum { TERMS = 6 };
  Quadratic *model = &request->quadratic;
  int64_t n = model->count;
  if (!model->is_free[unknown]) return HELD;
  if (isnan(request->ridge)) return UNDETERMINED;
  double *term = model->spare[0];
  for (int64_t i = 0; i < n; i++) column[i] = 0, term[i] = i == unknown;
  for (int k = 0; k < TERMS; k++) {
    solve_shifted(model, term);
    for (int64_t i = 0; i < n; i++) column[i] += term[i], term[i] *= request->ridge;
    if (term[unknown] <= 1e-9 * request->ridge * column[unknown]) break;
  }
  if (term[unknown] > 0.01 * request->ridge * column[unknown]) return UNDETERMINED;
  for (int64_t i = 0; i < n; i++)
    column[i] *= model->scales[i] * model->scales[unknown] * request->descent->unit;
  return FOUND;
}

static void prepare_iterations(Request *request) {
  Descent *descent = request->descent;
  Context *context = &descent->model->context;
  if (!descent->model->formula)
    fail(context, RICCI_ERROR_ARGUMENT, "errors of more than %d unknowns need a formula as the loss",
         MOST_DENSE_UNKNOWNS);
  if (request->count > MOST_ITERATIVE_COLUMNS)
    fail(context, RICCI_ERROR_ARGUMENT,
         "with over %d unknowns each error takes a solve of its own, so at most %d are computed at once, not "
         "%lld: ask for a smaller block",
         MOST_DENSE_UNKNOWNS, MOST_ITERATIVE_COLUMNS, (long long)request->count);
  request->vectors = ON_DEVICE(descent->machine, &descent->model->scratch, double, 4 * descent->count);
  RUN(descent->machine, mark_unbound, descent->count, request->vectors, descent->point.unknowns,
      descent->point.gradient, descent->lower, descent->upper);
}

static Outcome solve_iteratively(Request *request, int64_t unknown, double *found) {
  enum { MOST_STEPS = 5000 };
  Descent *descent = request->descent;
  Machine *machine = descent->machine;
  int64_t n = descent->count;
  double *is_free = request->vectors, *column = is_free + n, *remainder = column + n, *image = remainder + n;
  double *direction = descent->direction, left = 0;
  copy_memory(machine, HOST, &left, machine->device, is_free + unknown, sizeof left);
  if (left == 0) return HELD;
  clear_memory(machine, column, sizeof *column * (size_t)n);
  set_unit_vector(machine, remainder, unknown, n);
  copy_vector(machine, direction, remainder, n);
  for (int step = 0; left > descent->epsilon; step++) {
    stop_if_cancelled(machine);
    hessian_times(&descent->loss, descent->point.unknowns, direction, image);
    dot_product(machine, SLOT_CURVATURE, direction, image, n);
    double curvature = fetch_sums(machine, SLOT_CURVATURE).of[0], before = left;
    if (!(curvature > 0) || step == MOST_STEPS) return UNDETERMINED;
    RUN_SUMMING(machine, advance_column, n, SLOT_OTHER, column, remainder, direction, image, is_free,
                left / curvature);
    left = fetch_sums(machine, SLOT_OTHER).of[0];
    RUN(machine, turn_to_remainder, n, direction, remainder, left / before);
  }
  download(descent, found, column);
  return FOUND;
}

// For each element that was asked for, its unknown, or -1.
static int64_t *find_unknowns(Request *request) {
  ricci_model *model = request->model;
  int64_t *unknowns = ON_HOST(&model->machine, &model->scratch, int64_t, request->count);
  for (int64_t k = 0; k < request->count; k++) {
    unknowns[k] = -1;
    FOR_EACH (stretch, model->stretches) {
      int64_t within = request->first + k - stretch->flat;
      if (within >= 0 && within < stretch->size) unknowns[k] = stretch->unknown + within;
    }
  }
  return unknowns;
}

static void invert(Context *context, void *argument) {
  Request *request = argument;
  ricci_model *model = request->model;
  int64_t count = request->count;
  if (request->first < 0 || count < 0 || request->first > model->layout->size - count)
    fail(context, RICCI_ERROR_ARGUMENT, "the elements lie outside the parameters");
  request->descent = begin_descent(model, request->params, request->inputs, request->options);
  bool is_dense = model->unknowns <= MOST_DENSE_UNKNOWNS;
  (is_dense ? factor_hessian : prepare_iterations)(request);
  int64_t *unknowns = find_unknowns(request);
  double *column = ON_HOST(&model->machine, &model->scratch, double, model->unknowns),
         *matrix = request->covariance;
  Outcome *outcomes = ON_HOST(&model->machine, &model->scratch, Outcome, count);
  for (int64_t j = 0; j < count; j++) {
    stop_if_cancelled(&model->machine);
    outcomes[j] =
        unknowns[j] < 0 ? HELD : (is_dense ? solve_directly : solve_iteratively)(request, unknowns[j], column);
    double otherwise = outcomes[j] == HELD ? 0 : NAN;
    if (request->standard_errors)
      request->standard_errors[j] = outcomes[j] == FOUND ? sqrt(column[unknowns[j]]) : otherwise;
    for (int64_t i = 0; matrix && i <= j; i++)
      matrix[i * count + j] = matrix[j * count + i] = outcomes[i] == HELD           ? 0
                                                      : outcomes[j] != FOUND        ? otherwise
                                                      : outcomes[i] == UNDETERMINED ? NAN
                                                                                    : column[unknowns[i]];
  }
}

ricci_status ricci_minimize_covariance(ricci_model *model, const ricci_params *params, const DLTensor *inputs,
                                       const ricci_minimize_options *options, int64_t first, int64_t count,
                                       double *standard_errors, double *covariance, ricci_error *error) {
  Request request = {model, params,          inputs,     options,        first,
                     count, standard_errors, covariance, .descent = NULL};
  return try_descent(model, invert, &request, options, error);
}
