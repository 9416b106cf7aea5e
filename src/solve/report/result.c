#include "solve/report/result.h"

#include <math.h>

#include "runtime/options.h"
#include "solve/formula_model.h"
#include "solve/report/quantiles.h"

Result take_result(Context *context, const ricci_fit_result *given) {
  Result result = {.context = context};
  take_options(context, &result.given, sizeof result.given, given);
  const ricci_model *model = result.given.model;
  if (!result.given.params || !result.given.summary || !(model || result.given.covariance))
    fail(context, RICCI_ERROR_ARGUMENT,
         "a result needs its parameters, its summary, and its model or covariance");
  if (model && !same_layout(model->layout, result.given.params))
    fail(context, RICCI_ERROR_ARGUMENT, "the parameters differ from what the model was made for");
  take_options(context, &result.options, sizeof result.options, result.given.options);
  take_options(context, &result.summary, sizeof result.summary, result.given.summary);
  result.is_poisson = result.options.loss == RICCI_LOSS_POISSON || (model && is_poisson(model));
  result.knows_noise = result.is_poisson || result.given.absolute_sigma;
  return result;
}

bool is_held(const Result *result, int block, int64_t position) {
  const double *lower = result->options.lower, *upper = result->options.upper;
  return ricci_params_is_frozen(result->given.params, block) ||
         (lower && upper && lower[position] == upper[position]);
}

static int64_t count_unknowns(const Result *result) {
  const ricci_params *params = result->given.params;
  int64_t count = 0;
  for (int i = 0; i < params->blocks.count; i++) {
    const ParamsBlock *block = &params->blocks.items[i];
    if (result->given.model && result->given.model->first_unknown[i] < 0) continue;
    for (int64_t at = block->offset; at < block->offset + block->size; at++) count += !is_held(result, i, at);
  }
  return count;
}

ricci_fit_statistics statistics_of(const Result *result) {
  int64_t unknowns = count_unknowns(result), dof = result->summary.dof;
  double n = (double)(dof + unknowns), chi_square = 2 * result->summary.cost;
  bool is_robust = result->options.loss != RICCI_LOSS_LINEAR && result->options.loss != RICCI_LOSS_POISSON;
  double misfit = is_robust ? NAN : result->knows_noise ? chi_square : n * log(chi_square / n);
  return (ricci_fit_statistics){sizeof(ricci_fit_statistics),
                                dof + unknowns,
                                unknowns,
                                chi_square,
                                dof > 0 ? chi_square / (double)dof : NAN,
                                misfit + 2 * (double)unknowns,
                                misfit + log(n) * (double)unknowns};
}

void check_level(Context *context, double level) {
  if (!(level > 0 && level < 1))
    fail(context, RICCI_ERROR_ARGUMENT, "the level must lie between 0 and 1, as 0.95 does, and is %g", level);
}

void check_noise(Context *context, bool is_poisson, const double *sigma, int64_t count) {
  if (is_poisson && sigma)
    fail(context, RICCI_ERROR_ARGUMENT,
         "Poisson's loss takes no sigma, since the prediction is also its variance");
  for (int64_t i = 0; sigma && i < count; i++)
    if (sigma[i] < 0)
      fail(context, RICCI_ERROR_ARGUMENT, "sigma holds %g, but it cannot be negative", sigma[i]);
}

double interval_reach(const Result *result, double level) {
  check_level(result->context, level);
  return result->knows_noise ? normal_reach(level) : student_reach(level, result->summary.dof);
}

// An element without a slope is left out, so that its NaN does not spread.
static double variance_from(const double *covariance, int64_t size, const ricci_sparse_matrix *slopes,
                            int64_t row) {
  double variance = 0;
  for (int32_t k = slopes->row_starts[row]; k < slopes->row_starts[row + 1]; k++)
    for (int32_t l = slopes->row_starts[row]; l < slopes->row_starts[row + 1]; l++)
      if (slopes->values[k] != 0 && slopes->values[l] != 0)
        variance +=
            slopes->values[k] * covariance[slopes->columns[k] * size + slopes->columns[l]] * slopes->values[l];
  return variance < 0 ? 0 : variance;
}

void find_errors(const Result *result, const Functions *functions, double *errors) {
  const ricci_fit_result *given = &result->given;
  if (!given->covariance)
    require_ok(result->context, solve_for_errors(given, functions, errors, result->context->error));
  for (int64_t row = 0; given->covariance && row < functions->count; row++)
    errors[row] = sqrt(variance_from(given->covariance, given->params->size, &functions->slopes, row));
}

double *reals_on_host(const Result *result, DLDevice device, const void *reals, Dtype dtype, int64_t count) {
  Context *context = result->context;
  size_t bytes = (size_t)(count * dtype_size(dtype));
  void *copy = allocate(context, bytes);
  require_ok(context,
             ricci_memory_copy(HOST, copy, device, reals, bytes, result->options.stream, context->error));
  if (dtype == DTYPE_F64) return copy;
  double *wide = NEW(context, double, count);
  for (int64_t i = 0; i < count; i++) wide[i] = ((const float *)copy)[i];
  return wide;
}

typedef struct {
  const ricci_fit_result *result;
  ricci_fit_statistics *statistics;
} Request;

static void give_statistics(Context *context, void *argument) {
  const Request *request = argument;
  Result result = take_result(context, request->result);
  ricci_fit_statistics found = statistics_of(&result);
  if (!request->statistics || request->statistics->size < sizeof found.size)
    fail(context, RICCI_ERROR_ARGUMENT,
         "the statistics do not state their size: set .size = sizeof statistics");
  found.size = request->statistics->size;
  memcpy(request->statistics, &found, found.size < sizeof found ? found.size : sizeof found);
}

ricci_status ricci_result_statistics(const ricci_fit_result *result, ricci_fit_statistics *statistics,
                                     ricci_error *error) {
  return run_job(give_statistics, &(Request){result, statistics}, error);
}
