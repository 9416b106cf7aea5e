// Columns of the inverse of J'J. A trace of damping keeps a singular matrix solvable, and a variance that owes
// much to that damping is one that the residuals do not determine.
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
  ricci_fit_options plain; // in place of options with Poisson's loss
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

static double solve_column(Search *search, int64_t unknown, const double *damping, double *column) {
  System *system = search->system;
  Machine *machine = search->machine;
  set_unit_vector(machine, search->spare, unknown, search->columns);
  if (!system->solver->solve(system, (Equations){NULL, search->spare, search->solution, true})) return NAN;
  copy_memory(machine, HOST, column, machine->device, search->solution,
              sizeof *column * (size_t)search->columns);
  double owed = 0;
  for (int64_t i = 0; i < search->columns; i++) owed += damping[i] * column[i] * column[i];
  return without_damping(column[unknown], owed);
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

static void invert(Context *context, void *argument) {
  const Request *request = argument;
  if (request->first < 0 || request->count < 0 ||
      request->count > request->model->layout->size - request->first)
    fail(context, RICCI_ERROR_ARGUMENT, "the elements are not within the flat vector");
  Search *search = begin_search(request->model, request->params, request->inputs, request->options);
  require_same_on_ranks(
      search->machine,
      hash_bytes(0, (int64_t[]){request->first, request->count, request->absolute_sigma}, 3 * sizeof(int64_t)),
      "the covariance that they ask for");
  if (search->system->fallback) switch_to_fallback(search->system);
  if (!linearize_point(search, true)) fail_on_derivative(search);
  const int64_t *unknowns = find_unknowns(request, hold_fixed(search)), count = request->count;
  double scale = request->absolute_sigma ? 1
                 : search->dof > 0       ? 2 * search->point.cost / (double)search->dof
                                         : NAN;
  factor_system(search, trace_of_damping(search), search->squares, search->held);
  const double *damping = vector_on_host(search, search->damping, search->columns);
  double *column = ON_HOST(search->machine, &request->model->scratch, double, search->columns);
  const double *variances = request->covariance ? NULL : find_all_variances(search, count);
  for (int64_t i = 0; i < count; i++) {
    if (search->options.is_interrupted && search->options.is_interrupted(search->options.state))
      fail(context, RICCI_ERROR_CALLBACK, "interrupted");
    bool is_solved = unknowns[i] >= 0 && !isnan(scale);
    double variance = !is_solved  ? (unknowns[i] == -1 ? 0 : NAN)
                      : variances ? scale * variances[unknowns[i]]
                                  : scale * solve_column(search, unknowns[i], damping, column);
    if (request->standard_errors) request->standard_errors[i] = sqrt(variance);
    for (int64_t j = 0; request->covariance && j <= i; j++)
      request->covariance[i * count + j] = request->covariance[j * count + i] =
          j == i                          ? variance
          : is_solved && unknowns[j] >= 0 ? scale * column[unknowns[j]]
                                          : 0;
  }
  spread_undefined(request);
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

ricci_status ricci_fit_covariance(ricci_model *model, const ricci_params *params, const DLTensor *inputs,
                                  const ricci_fit_options *options, bool absolute_sigma, int64_t first,
                                  int64_t count, double *standard_errors, double *covariance,
                                  ricci_error *error) {
  Request request = {model, params, inputs,          options,    absolute_sigma,
                     first, count,  standard_errors, covariance, {0}};
  ricci_status status =
      model && is_poisson(model) ? try_search(model, turn_to_information, &request, options, error) : RICCI_OK;
  return status ? status : try_search(request.model, invert, &request, options, error);
}
