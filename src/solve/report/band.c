// The errors of what follows from the parameters of a fit: its predictions, and derived quantities.
#include <math.h>

#include "runtime/options.h"
#include "solve/model.h"
#include "solve/report/result.h"

typedef struct {
  const ricci_fit_result *result;
  ricci_model *quantity;
  const DLTensor *inputs;
  const ricci_band *band;
} Request;

static void add_noise(const Result *result, const double *sigma, const double *values, double *errors,
                      int64_t count) {
  check_noise(result->context, result->is_poisson, sigma, count);
  double scale = result->knows_noise ? 1 : sqrt(statistics_of(result).reduced_chi_square);
  for (int64_t i = 0; i < count; i++)
    errors[i] = hypot(errors[i], result->is_poisson ? sqrt(values[i]) : scale * (sigma ? sigma[i] : 1));
}

typedef struct {
  ricci_model *model;
  const ricci_params *params;
  const DLTensor *inputs;
  void *stream;
} Evaluation;

static void evaluate(Context *context, void *argument) {
  (void)context;
  const Evaluation *evaluation = argument;
  begin_call(evaluation->model, evaluation->params, evaluation->inputs, evaluation->stream, NULL);
  evaluation->model->evaluator->evaluate(evaluation->model);
}

static void find_band(Context *context, void *argument) {
  const Request *request = argument;
  ricci_model *quantity = request->quantity;
  Result result = take_result(context, request->result);
  ricci_band band;
  take_options(context, &band, sizeof band, request->band);
  double reach = interval_reach(&result, band.level == 0 ? 0.95 : band.level);
  if (!quantity || quantity == result.given.model)
    fail(context, RICCI_ERROR_ARGUMENT, "the quantity needs a model of its own");
  Functions functions = {.count = quantity->residuals};
  if (!functions.count) return;
  if (!same_layout(quantity->layout, result.given.params))
    fail(context, RICCI_ERROR_ARGUMENT, "the quantity was made for other parameters");
  // Other blocks may be frozen for the quantity.
  ricci_params *point = copy_layout(context, quantity->layout);
  point->flat.data = result.given.params->flat.data;
  require_ok(context, context_try(&quantity->context, evaluate,
                                  &(Evaluation){quantity, point, request->inputs, result.options.stream},
                                  context->error));
  const double *values =
      reals_on_host(&result, quantity->machine.device, quantity->values, quantity->real, functions.count);
  double *errors = NEW(context, double, functions.count);
  if (band.errors || band.low || band.high) {
    require_ok(context, ricci_model_sparse_jacobian(quantity, point, request->inputs, &functions.slopes,
                                                    result.options.stream, context->error));
    find_errors(&result, &functions, errors);
  }
  if (band.adds_noise) add_noise(&result, band.sigma, values, errors, functions.count);
  for (int64_t i = 0; i < functions.count; i++) {
    if (band.values) band.values[i] = values[i];
    if (band.errors) band.errors[i] = errors[i];
    if (band.low) band.low[i] = values[i] - reach * errors[i];
    if (band.high) band.high[i] = values[i] + reach * errors[i];
  }
}

ricci_status ricci_result_band(const ricci_fit_result *result, ricci_model *quantity, const DLTensor *inputs,
                               const ricci_band *band, ricci_error *error) {
  return run_job(find_band, &(Request){result, quantity, inputs, band}, error);
}
