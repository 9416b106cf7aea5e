// eval, grad and explain.
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static ricci_status print_all(const DLTensor *tensors, const char *const *names, int count,
                              ricci_error *error) {
  ricci_status status = RICCI_OK;
  for (int i = 0; i < count && !status; i++) {
    if (count > 1) printf("%s# %s\n", i ? "\n" : "", names[i]);
    status = ricci_tensor_print(stdout, &tensors[i], error);
  }
  return status;
}

static ricci_status evaluate(const Arguments *arguments, const ricci_formula *formula, const ricci_plan *plan,
                             const Inputs *inputs, ricci_error *error) {
  int count = ricci_formula_output_count(formula);
  ricci_array **arrays = calloc((size_t)count, sizeof(ricci_array *));
  DLTensor *tensors = calloc((size_t)count, sizeof *tensors);
  const char **names = calloc((size_t)count, sizeof(char *));
  *error = (ricci_error){RICCI_ERROR_MEMORY, "out of memory"};
  ricci_status status = arrays && tensors && names ? RICCI_OK : RICCI_ERROR_MEMORY;
  for (int i = 0; i < count && !status; i++) {
    names[i] = ricci_formula_output_name(formula, i);
    status = ricci_array_create(&ricci_plan_outputs(plan)[i], &arrays[i], error);
    if (!status) tensors[i] = *ricci_array_tensor(arrays[i]);
  }
  if (!status) status = ricci_plan_run_from_host(plan, inputs->tensors, tensors, error);
  if (!status)
    status = arguments->output ? ricci_tensors_write(arguments->output, tensors, names, count, error)
                               : print_all(tensors, names, count, error);
  for (int i = 0; arrays && i < count; i++) ricci_array_destroy(arrays[i]);
  free(arrays);
  free(tensors);
  free(names);
  return status;
}

static int plan_and_run(const Arguments *arguments, const ricci_formula *formula, const Inputs *inputs) {
  ricci_plan *plan;
  ricci_error error;
  char *text = NULL;
  if (ricci_plan_create(formula, inputs->tensors, NULL, &arguments->plan, &plan, &error))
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
