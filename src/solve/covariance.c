// Columns of the inverse of J'J. A trace of damping keeps a singular matrix solvable, and a variance that owes
// much to that damping is one that the residuals do not determine.
#include "solve/covariance.h"

#include <string.h>

#include "runtime/options.h"
#include "solve/formula_model.h"
#include "solve/search.h"

static const double MOST_SHARE_OF_DAMPING = 0.01;

typedef struct {
  ricci_model *model;
  const ricci_params *params;
  const DLTensor *inputs;
  const ricci_fit_options *options;
  bool absolute_sigma;
  int64_t first, count;
  double *standard_errors, *covariance;
  const Functions *functions; // if given, the errors are theirs
  ricci_fit_options plain;    // in place of options with Poisson's loss
} Request;

// For each element that is asked for, its number among the unknowns; -1 if it is held fixed, and -2 if nothing
// reads it.
static const int64_t *find_unknowns(const Request *request, const double *held) {
  ricci_model *model = request->model;
  int64_t *unknowns = ON_HOST(&model->machine, &model->scratch, int64_t, request->count);
  for (int i = 0; i < model->layout->blocks.count; i++) {
    const ParamsBlock *block = &model->layout->blocks.items[i];
    int64_t end = smaller(block->offset + block->size, request->first + request->count);
    for (int64_t at = larger(block->offset, request->first); at < end; at++) {
      int64_t unknown = model->first_unknown[i] + at - block->offset;
      unknowns[at - request->first] = model->first_unknown[i] < 0 ? (block->frozen ? -1 : -2)
                                      : held[unknown] != 0        ? -1
                                                                  : unknown;
    }
  }
  return unknowns;
}

// Only equal bounds take an unknown out, as with SciPy's curve_fit.
static const double *hold_fixed(Search *search) {
  double *held = vector_on_host(search, search->lower, search->columns);
  const double *upper = vector_on_host(search, search->upper, search->columns);
  for (int64_t i = 0; i < search->columns; i++) held[i] = held[i] == upper[i];
  copy_memory(search->machine, search->machine->device, search->held, HOST, held,
              sizeof *held * (size_t)search->columns);
  return held;
}

static double trace_of_damping(const Search *search) {
  return fmax(10 * search->system->solver->least_damping, 1000 * search->epsilon * search->epsilon);
}

// The variance, or NaN. One step of refinement, to first order, takes the damping out of it again.
static double without_damping(double variance, double owed) {
  return fabs(owed) <= MOST_SHARE_OF_DAMPING * variance ? variance + owed : NAN;
}

// The factored system, and what turns its solutions into variances.
typedef struct {
  Search *search;
  const int64_t *unknowns;
  const double *damping;
  double scale, *column; // the latter receives each solution
} Inverse;

// For the right side in `spare`. Gives what the variance owes to the damping, or NaN without a solution.
static double solve_for_spare(const Inverse *inverse) {
  Search *search = inverse->search;
  System *system = search->system;
  if (!system->solver->solve(system, (Equations){NULL, search->spare, search->solution, true})) return NAN;
  copy_memory(search->machine, HOST, inverse->column, search->machine->device, search->solution,
              sizeof(double) * (size_t)search->columns);
  double owed = 0;
  for (int64_t i = 0; i < search->columns; i++)
    owed += inverse->damping[i] * inverse->column[i] * inverse->column[i];
  return owed;
}

static double solve_column(const Inverse *inverse, int64_t unknown) {
  set_unit_vector(inverse->search->machine, inverse->search->spare, unknown, inverse->search->columns);
  double owed = solve_for_spare(inverse);
  return isnan(owed) ? NAN : without_damping(inverse->column[unknown], owed);
}

// Of all unknowns, or NULL if the solver has no quicker way than columns. What twice the damping takes from a
// variance is what it owes to the damping.
static const double *find_all_variances(Search *search, int64_t wanted) {
  System *system = search->system;
  if (!system->solver->invert_diagonal || !system->solver->invert_diagonal(system, wanted, search->solution))
    return NULL;
  double *variances = vector_on_host(search, search->solution, search->columns);
  factor_system(search, 2 * trace_of_damping(search), search->squares, search->held);
  system->solver->invert_diagonal(system, wanted, search->solution);
  const double *damped = vector_on_host(search, search->solution, search->columns);
  for (int64_t i = 0; i < search->columns; i++)
    variances[i] = without_damping(variances[i], variances[i] - damped[i]);
  return variances;
}

static void spread_undefined(const Request *request) {
  for (int64_t i = 0, n = request->count; request->covariance && i < n; i++)
    for (int64_t j = 0; j < n && isnan(request->covariance[i * n + i]); j++)
      request->covariance[i * n + j] = request->covariance[j * n + i] = NAN;
}

static void poll_caller(const Search *search) {
  if (search->options.is_interrupted && search->options.is_interrupted(search->options.state))
    fail(search->machine->context, RICCI_ERROR_CALLBACK, "interrupted");
}

// Ranks take each solve together, so what they ask for must agree.
static uint64_t hash_request(const Request *request) {
  uint64_t hash =
      hash_bytes(0, (int64_t[]){request->first, request->count, request->absolute_sigma}, 3 * sizeof(int64_t));
  const ricci_sparse_matrix *slopes = request->functions ? &request->functions->slopes : NULL;
  return slopes ? hash_bytes(hash, slopes->values, sizeof(double) * (size_t)slopes->count) : hash;
}

static Inverse begin_inverse(const Request *request) {
  Search *search = begin_search(request->model, request->params, request->inputs, request->options);
  if (has_ranks(search->machine))
    require_same_on_ranks(search->machine, hash_request(request), "the covariance that they ask for");
  if (search->system->fallback) switch_to_fallback(search->system);
  if (!linearize_point(search, true)) fail_on_derivative(search);
  const int64_t *unknowns = find_unknowns(request, hold_fixed(search));
  double scale = request->absolute_sigma ? 1
                 : search->dof > 0       ? 2 * search->point.cost / (double)search->dof
                                         : NAN;
  factor_system(search, trace_of_damping(search), search->squares, search->held);
  return (Inverse){search, unknowns, vector_on_host(search, search->damping, search->columns), scale,
                   ON_HOST(search->machine, &request->model->scratch, double, search->columns)};
}

static void invert(Context *context, void *argument) {
  const Request *request = argument;
  if (request->first < 0 || request->count < 0 ||
      request->count > request->model->layout->size - request->first)
    fail(context, RICCI_ERROR_ARGUMENT, "the elements are not within the flat vector");
  Inverse inverse = begin_inverse(request);
  const int64_t *unknowns = inverse.unknowns, count = request->count;
  const double *variances = request->covariance ? NULL : find_all_variances(inverse.search, count);
  for (int64_t i = 0; i < count; i++) {
    poll_caller(inverse.search);
    bool is_solved = unknowns[i] >= 0 && !isnan(inverse.scale);
    double variance = !is_solved  ? (unknowns[i] == -1 ? 0 : NAN)
                      : variances ? inverse.scale * variances[unknowns[i]]
                                  : inverse.scale * solve_column(&inverse, unknowns[i]);
    if (request->standard_errors) request->standard_errors[i] = sqrt(variance);
    for (int64_t j = 0; request->covariance && j <= i; j++)
      request->covariance[i * count + j] = request->covariance[j * count + i] =
          j == i                          ? variance
          : is_solved && unknowns[j] >= 0 ? inverse.scale * inverse.column[unknowns[j]]
                                          : 0;
  }
  spread_undefined(request);
}

// A solve for the slopes themselves keeps digits that would cancel in a sum over the covariance. It also serves
// a function that the data determine although its unknowns are not, such as the product of two factors.
static double variance_of_row(const Inverse *inverse, const ricci_sparse_matrix *slopes, int64_t row,
                              const double *variances) {
  Search *search = inverse->search;
  int32_t first = slopes->row_starts[row], end = slopes->row_starts[row + 1];
  int64_t last = -1;
  double variance = 0;
  if (!variances) memset(inverse->column, 0, sizeof(double) * (size_t)search->columns);
  for (int32_t k = first; k < end; k++) {
    int64_t unknown = inverse->unknowns[slopes->columns[k]];
    if (unknown == -1 || slopes->values[k] == 0) continue;
    if (unknown < 0 || !isfinite(slopes->values[k])) return NAN;
    inverse->column[last = unknown] = slopes->values[k];
  }
  if (last < 0) return 0;
  if (variances) return inverse->scale * variances[last] * inverse->column[last] * inverse->column[last];
  copy_memory(search->machine, search->machine->device, search->spare, HOST, inverse->column,
              sizeof(double) * (size_t)search->columns);
  double owed = solve_for_spare(inverse);
  for (int32_t k = first; k < end; k++)
    if (inverse->unknowns[slopes->columns[k]] >= 0)
      variance += slopes->values[k] * inverse->column[inverse->unknowns[slopes->columns[k]]];
  return inverse->scale * without_damping(variance, owed);
}

static void propagate(Context *context, void *argument) {
  (void)context;
  const Request *request = argument;
  const Functions *functions = request->functions;
  Inverse inverse = begin_inverse(request);
  bool are_elements = true;
  for (int64_t row = 0; row < functions->count; row++)
    are_elements &= functions->slopes.row_starts[row + 1] - functions->slopes.row_starts[row] <= 1;
  const double *variances = are_elements ? find_all_variances(inverse.search, functions->count) : NULL;
  for (int64_t row = 0; row < functions->count; row++) {
    poll_caller(inverse.search);
    request->standard_errors[row] = sqrt(variance_of_row(&inverse, &functions->slopes, row, variances));
  }
}

// The slopes of the deviance's root would overstate the errors at low counts.
static void turn_to_information(Context *context, void *argument) {
  Request *request = argument;
  take_options(context, &request->plain, sizeof request->plain, request->options);
  request->plain.size = sizeof request->plain;
  if (request->plain.loss == RICCI_LOSS_POISSON) request->plain.loss = RICCI_LOSS_LINEAR;
  request->options = &request->plain;
  request->absolute_sigma = true;
  request->model = information_model(request->model, request->params, request->inputs);
}

static ricci_status serve(Request *request, void (*job)(Context *, void *), ricci_error *error) {
  const ricci_fit_options *options = request->options;
  ricci_status status = request->model && is_poisson(request->model)
                            ? try_search(request->model, turn_to_information, request, options, error)
                            : RICCI_OK;
  return status ? status : try_search(request->model, job, request, options, error);
}

ricci_status ricci_fit_covariance(ricci_model *model, const ricci_params *params, const DLTensor *inputs,
                                  const ricci_fit_options *options, bool absolute_sigma, int64_t first,
                                  int64_t count, double *standard_errors, double *covariance,
                                  ricci_error *error) {
  Request request = {model,           params,     inputs, options, absolute_sigma, first, count,
                     standard_errors, covariance, NULL,   {0}};
  return serve(&request, invert, error);
}

ricci_status solve_for_errors(const ricci_fit_result *result, const Functions *functions, double *errors,
                              ricci_error *error) {
  Request request = {result->model,
                     result->params,
                     result->inputs,
                     result->options,
                     result->absolute_sigma,
                     0,
                     result->params->size,
                     errors,
                     NULL,
                     functions,
                     {0}};
  return serve(&request, propagate, error);
}
