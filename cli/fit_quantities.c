#include "fit_quantities.h"

#include <stdlib.h>
#include <string.h>

int64_t start_of_output(const Quantity *quantity, int output) {
  int64_t start = 0;
  for (int i = 0; i < output; i++) start += elements_of(&ricci_model_outputs(quantity->model)[i]);
  return start;
}

static ricci_status make_room(const Problem *problem, const Inputs *inputs, double level, Quantity *quantity,
                              ricci_error *error) {
  ricci_plan_options options = plan_options(problem->arguments, inputs);
  ricci_status status = ricci_model_create(quantity->formula, problem->params, inputs->tensors, &options,
                                           &quantity->model, error);
  if (status) return status;
  size_t count = (size_t)ricci_model_residual_count(quantity->model);
  double *room = calloc(5 * count + 1, sizeof *room);
  if (!room) return (*error = (ricci_error){RICCI_ERROR_MEMORY, "out of memory"}).status;
  quantity->band = (ricci_band){.size = sizeof quantity->band, .level = level, .values = room};
  quantity->sigmas = room + 4 * count;
  double **parts[] = {&quantity->band.errors, &quantity->band.low, &quantity->band.high};
  for (size_t i = 0; level > 0 && i < 3; i++) *parts[i] = room + (i + 1) * count;
  return RICCI_OK;
}

static ricci_status find_band(const Problem *problem, const ricci_fit_result *result, const Inputs *inputs,
                              const Quantity *quantity, ricci_error *error) {
  return problem->fits
             ? ricci_each_band(problem->fits, quantity->model, inputs->tensors, &quantity->band, error)
             : ricci_result_band(result, quantity->model, inputs->tensors, &quantity->band, error);
}

ricci_status find_quantity(const Problem *problem, const ricci_fit_result *result, const Inputs *inputs,
                           double level, Quantity *quantity, ricci_error *error) {
  ricci_status status = make_room(problem, inputs, level, quantity, error);
  return status ? status : find_band(problem, result, inputs, quantity, error);
}

void free_quantity(Quantity *quantity) {
  free(quantity->band.values);
  ricci_model_destroy(quantity->model);
  ricci_formula_destroy(quantity->owned);
  *quantity = (Quantity){0};
}

// The inputs that have no value yet take those of the fit. A number stands for a vector of one.
static int complete_inputs(const Problem *problem, const ricci_formula *formula, Inputs *inputs) {
  static int64_t one = 1;
  for (int i = 0, own; i < inputs->count; i++) {
    const char *name = ricci_formula_input_name(formula, i);
    DLTensor *tensor = &inputs->tensors[i];
    bool is_block = ricci_params_find(problem->params, name) >= 0;
    if (is_block && tensor->dtype.bits)
      return complain(EXIT_FAILED, "'%s' is fitted, and takes no other value", name);
    if (tensor->dtype.bits && !tensor->ndim && ricci_formula_input_rank(formula, i) == 1)
      tensor->ndim = 1, tensor->shape = &one;
    if (is_block || tensor->dtype.bits) continue;
    ricci_error error;
    if (ricci_formula_find_input(problem->formula, name, &own, &error))
      return complain(EXIT_FAILED, "%s", error.message);
    *tensor = problem->inputs.tensors[own];
    inputs->rows[i] = problem->inputs.rows[own] ? ricci_rows_share(problem->inputs.rows[own]) : NULL;
  }
  return 0;
}

int derive_quantities(const Problem *problem, const ricci_fit_result *result, Quantity *quantity) {
  const Arguments *arguments = problem->arguments;
  if (!arguments->fit.derived) return 0;
  ricci_formula_options options = {.size = sizeof options, .base = arguments->base};
  ricci_error error;
  char *text = NULL;
  bool failed =
      (problem->fits ? ricci_each_derived_text(problem->fits->each, arguments->fit.derived, &text, &error)
                     : ricci_derived_text(arguments->fit.derived, &text, &error)) ||
      ricci_formula_create(text, &options, &quantity->owned, &error);
  ricci_text_destroy(text);
  if (failed) return complain(EXIT_FAILED, "--derived: %s", error.message);
  Inputs inputs;
  int status = begin_inputs(quantity->formula = quantity->owned, &inputs);
  if (!status) status = complete_inputs(problem, quantity->formula, &inputs);
  if (!status && find_quantity(problem, result, &inputs, arguments->fit.level, quantity, &error))
    status = complain(EXIT_FAILED, "--derived: %s", error.message);
  free_inputs(&inputs);
  if (status) free_quantity(quantity);
  return status;
}

// That of --prediction, or else the fit's own.
static int add_noise(const Problem *problem, Quantity *quantity) {
  const FitArguments *fit = &problem->arguments->fit;
  double *sigmas = quantity->sigmas;
  quantity->band.adds_noise = true;
  for (int output = 0; output < ricci_formula_output_count(problem->written); output++) {
    const char *sigma = fit->new_sigma ? fit->new_sigma : sigma_of_output(problem, output);
    if (sigma && !is_numeral(sigma) && ricci_formula_output_is_observed(problem->written, output))
      return complain(EXIT_FAILED, "state the sigma of new observations as a number, with --prediction=SIGMA");
    if (sigma && ricci_formula_output_is_observed(problem->written, output)) quantity->band.sigma = sigmas;
    for (int64_t i = start_of_output(quantity, output); i < start_of_output(quantity, output + 1); i++)
      sigmas[i] = sigma ? strtod(sigma, NULL) : 1;
  }
  return 0;
}

int predict(const Problem *problem, const ricci_fit_result *result, Quantity *quantity) {
  const FitArguments *fit = &problem->arguments->fit;
  if (!fit->places.count) return 0;
  if (first_observed_output(problem->written) < 0)
    return complain(EXIT_FAILED, "only a model predicts: write the formula as in 'y[i] ~ a * t[i]'");
  Inputs inputs;
  ricci_error error;
  int status = begin_inputs(quantity->formula = problem->written, &inputs);
  for (int i = 0; i < fit->places.count && !status; i++)
    status = read_operand(problem->arguments, quantity->formula, fit->places.items[i], &inputs);
  if (!status) status = complete_inputs(problem, quantity->formula, &inputs);
  if (!status && make_room(problem, &inputs, fit->level, quantity, &error))
    status = complain(EXIT_FAILED, "--predict: %s", error.message);
  if (!status && fit->adds_noise) status = add_noise(problem, quantity);
  if (!status && find_band(problem, result, &inputs, quantity, &error))
    status = complain(EXIT_FAILED, "--predict: %s", error.message);
  free_inputs(&inputs);
  if (status) free_quantity(quantity);
  return status;
}
