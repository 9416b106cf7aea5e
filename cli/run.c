// eval, grad and explain.
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static ricci_status print_all(const Outputs *outputs, ricci_error *error) {
  ricci_status status = RICCI_OK;
  for (int i = 0; i < outputs->count && !status; i++) {
    if (outputs->count > 1) printf("%s# %s\n", i ? "\n" : "", outputs->names[i]);
    status = ricci_tensor_print_ragged(stdout, &outputs->tensors[i], outputs->rows[i], error);
  }
  return status;
}

ricci_status compute_outputs(const ricci_formula *formula, const ricci_plan *plan, const DLTensor *inputs,
                             Outputs *outputs, ricci_error *error) {
  int count = ricci_formula_output_count(formula);
  *outputs =
      (Outputs){count, calloc((size_t)count, sizeof(DLTensor)), calloc((size_t)count, sizeof(ricci_array *)),
                calloc((size_t)count, sizeof(ricci_rows *)), calloc((size_t)count, sizeof(char *))};
  if (error) *error = (ricci_error){RICCI_ERROR_MEMORY, "out of memory"};
  ricci_status status =
      outputs->tensors && outputs->arrays && outputs->rows && outputs->names ? RICCI_OK : RICCI_ERROR_MEMORY;
  for (int i = 0; i < count && !status; i++) {
    outputs->names[i] = ricci_formula_output_name(formula, i);
    outputs->rows[i] = ricci_plan_output_rows(plan, i);
    status = ricci_array_create(&ricci_plan_outputs(plan)[i], &outputs->arrays[i], error);
    if (!status) outputs->tensors[i] = *ricci_array_tensor(outputs->arrays[i]);
  }
  return status ? status : ricci_plan_run_from_host(plan, inputs, outputs->tensors, error);
}

void free_outputs(Outputs *outputs) {
  for (int i = 0; outputs->arrays && i < outputs->count; i++) ricci_array_destroy(outputs->arrays[i]);
  free(outputs->tensors);
  free(outputs->arrays);
  free(outputs->rows);
  free(outputs->names);
}

static bool is_real(const DLTensor *tensor, int bits) {
  return tensor->dtype.code == kDLFloat && tensor->dtype.bits == bits;
}

// A table of large whole numbers widens the computation, but not the results that are asked for in float32.
static void narrow_outputs(const Inputs *inputs, Outputs *outputs) {
  bool has_single = false;
  for (int i = 0; i < inputs->count; i++) has_single |= inputs->arrays[i] && is_real(&inputs->tensors[i], 32);
  for (DLTensor *tensor = outputs->tensors; has_single && tensor < outputs->tensors + outputs->count;
       tensor++) {
    if (!is_real(tensor, 64)) continue;
    size_t count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) count *= (size_t)tensor->shape[axis];
    for (size_t i = 0; i < count; i++)
      memcpy((char *)tensor->data + i * sizeof(float), &(float){(float)((double *)tensor->data)[i]},
             sizeof(float));
    tensor->dtype.bits = 32;
  }
}

static ricci_status evaluate(const Arguments *arguments, const ricci_formula *formula, const ricci_plan *plan,
                             const Inputs *inputs, ricci_error *error) {
  Outputs outputs;
  ricci_status status = compute_outputs(formula, plan, inputs->tensors, &outputs, error);
  if (!status && arguments->real_bits == 32) narrow_outputs(inputs, &outputs);
  if (!status)
    status = arguments->output ? ricci_tensors_write_ragged(arguments->output, outputs.tensors, outputs.rows,
                                                            outputs.names, outputs.count, error)
                               : print_all(&outputs, error);
  free_outputs(&outputs);
  return status;
}

int plan_and_run(const Arguments *arguments, const ricci_formula *formula, const Inputs *inputs) {
  ricci_plan *plan;
  ricci_error error;
  char *text = NULL;
  ricci_plan_options options = plan_options(arguments, inputs);
  if (ricci_plan_create_typed(formula, inputs->tensors, NULL, &options, &arguments->types, &plan, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  if (ricci_plan_warning(plan)) complain(0, "%s", ricci_plan_warning(plan));
  bool explains = strcmp(arguments->command, "explain") == 0;
  ricci_status status =
      explains ? ricci_plan_explain(plan, &text, &error) : evaluate(arguments, formula, plan, inputs, &error);
  if (text) puts(text);
  ricci_text_destroy(text);
  ricci_plan_destroy(plan);
  return status ? complain(EXIT_FAILED, "%s", error.message) : 0;
}

static int print_formula(const ricci_formula *formula) {
  char *text;
  ricci_error error;
  if (ricci_formula_text(formula, &text, &error)) return complain(EXIT_FAILED, "%s", error.message);
  puts(text);
  ricci_text_destroy(text);
  return 0;
}

int run_formula(const Arguments *arguments) {
  bool is_grad = strcmp(arguments->command, "grad") == 0;
  if (!arguments->operand_count) return complain(EXIT_USAGE, "%s needs a formula", arguments->command);
  if (is_grad && !arguments->variables)
    return complain(EXIT_USAGE, "grad needs --wrt, with the inputs to differentiate by");
  ricci_formula *formula = NULL;
  Inputs inputs = {0};
  int status = load_formula(arguments, &formula);
  if (!status && is_grad && arguments->operand_count == 1 && !arguments->output) {
    status = print_formula(formula);
  } else if (!status) {
    status = begin_inputs(formula, &inputs);
    if (!status) status = read_operands(arguments, formula, &inputs);
    if (!status) status = require_all_inputs(formula, &inputs);
    if (!status) status = plan_and_run(arguments, formula, &inputs);
  }
  free_inputs(&inputs);
  ricci_formula_destroy(formula);
  return status;
}
