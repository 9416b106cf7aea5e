// The result of a fit, as CSV or as JSON. Names hold neither quotes nor commas, since the formula reads them.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "fit_quantities.h"

void print_number(double value, bool is_single, bool as_json) {
  char digits[40];
  for (int precision = is_single ? 6 : 15; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    if (is_single ? strtof(digits, NULL) == (float)value : strtod(digits, NULL) == value) break;
  }
  fputs(isfinite(value) ? digits : as_json ? "null" : isnan(value) ? "nan" : digits, stdout);
}

typedef struct {
  const Problem *problem;
  int block;
  const double *standard_errors;
  int64_t subscripts[RICCI_MAX_RANK];
} Element;

static void print_element(const Element *element, int64_t place, bool is_error) {
  const DLTensor *block = ricci_params_block(element->problem->params, element->block);
  bool is_single = block->dtype.bits == 32;
  double value =
      is_error ? element->standard_errors[ricci_params_offset(element->problem->params, element->block) + place]
      : is_single ? ((const float *)block->data)[place]
                  : ((const double *)block->data)[place];
  print_number(value, is_single, element->problem->arguments->fit.as_json);
}

static void print_nested(const Element *element, int axis, int64_t place, bool is_error) {
  const DLTensor *block = ricci_params_block(element->problem->params, element->block);
  if (axis == block->ndim) {
    print_element(element, place, is_error);
    return;
  }
  putchar('[');
  for (int64_t i = 0; i < block->shape[axis]; i++) {
    if (i) fputs(", ", stdout);
    print_nested(element, axis + 1, place + i * block->strides[axis], is_error);
  }
  putchar(']');
}

static void print_json_blocks(Element *element) {
  const ricci_params *params = element->problem->params;
  for (int is_error = 0; is_error < 1 + (element->standard_errors != NULL); is_error++) {
    fputs(is_error ? " \"stderr\": {" : "{\"params\": {", stdout);
    for (element->block = 0; element->block < ricci_params_count(params); element->block++) {
      printf("%s\"%s\": ", element->block ? ", " : "", ricci_params_name(params, element->block));
      print_nested(element, 0, 0, is_error);
    }
    puts("},");
  }
}

static void print_json_summary(const ricci_fit_summary *summary) {
  fputs(" \"cost\": ", stdout);
  print_number(summary->cost, false, true);
  printf(", \"dof\": %" PRId64
         ", \"converged\": %s, \"reason\": \"%s\", \"iterations\": %d, \"solver\": \"%s\"}\n",
         summary->dof, summary->converged ? "true" : "false", ricci_stop_reason(summary->stop),
         summary->iterations, ricci_solver_name(summary->solver));
}

static void print_rows(Element *element, int axis, int64_t place) {
  const DLTensor *block = ricci_params_block(element->problem->params, element->block);
  for (int64_t i = 0; axis < block->ndim && i < block->shape[axis]; i++) {
    element->subscripts[axis] = i + element->problem->arguments->base;
    print_rows(element, axis + 1, place + i * block->strides[axis]);
  }
  if (axis < block->ndim) return;
  const char *quote = block->ndim > 1 ? "\"" : "";
  printf("%s%s", quote, ricci_params_name(element->problem->params, element->block));
  for (int k = 0; k < block->ndim; k++)
    printf("%c%" PRId64 "%s", k ? ',' : '[', element->subscripts[k], k == block->ndim - 1 ? "]" : "");
  printf("%s,", quote);
  print_element(element, place, false);
  if (element->standard_errors) putchar(',');
  if (element->standard_errors) print_element(element, place, true);
  putchar('\n');
}

void print_blocks(const Problem *problem, const double *standard_errors) {
  Element element = {.problem = problem, .standard_errors = standard_errors};
  if (problem->arguments->fit.as_json) {
    print_json_blocks(&element);
    return;
  }
  puts(standard_errors ? "name,value,stderr" : "name,value");
  for (; element.block < ricci_params_count(problem->params); element.block++) print_rows(&element, 0, 0);
}

int64_t elements_of(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

// Of a model, the plain residuals are left out.
static bool is_shown(const Quantity *quantity, int output) {
  return ricci_formula_output_is_observed(quantity->formula, output) ||
         first_observed_output(quantity->formula) < 0;
}

void print_quantity_as_json(const char *title, const Quantity *quantity) {
  static const char *const names[] = {"value", "stderr", "low", "high"};
  const double *parts[] = {quantity->band.values, quantity->band.errors, quantity->band.low,
                           quantity->band.high};
  if (!quantity->model) return;
  printf(" \"%s\": {", title);
  for (int output = 0, shown = 0; output < ricci_formula_output_count(quantity->formula); output++) {
    if (!is_shown(quantity, output)) continue;
    bool is_array = ricci_model_outputs(quantity->model)[output].ndim;
    int64_t start = start_of_output(quantity, output), end = start_of_output(quantity, output + 1);
    printf("%s\"%s\": {", shown++ ? ", " : "", ricci_formula_output_name(quantity->formula, output));
    for (int part = 0; part < 4; part++) {
      printf("%s\"%s\": %s", part ? ", " : "", names[part], is_array ? "[" : "");
      for (int64_t i = start; i < end; i++) {
        if (i > start) fputs(", ", stdout);
        print_number(parts[part][i], false, true);
      }
      if (is_array) putchar(']');
    }
    putchar('}');
  }
  puts("},");
}

static void print_element_name(const Problem *problem, const char *name, const DLTensor *shape,
                               int64_t number) {
  fputs(name, stdout);
  int64_t step = elements_of(shape);
  for (int axis = 0; axis < shape->ndim; axis++) {
    step /= shape->shape[axis];
    printf("%c%" PRId64, axis ? ',' : '[', number / step % shape->shape[axis] + problem->arguments->base);
  }
  if (shape->ndim) putchar(']');
}

// With so many columns of numbers, or with none as lines of the report.
static void print_quantity(const Problem *problem, const Quantity *quantity, int columns) {
  const double *parts[] = {quantity->band.values, quantity->band.errors, quantity->band.low,
                           quantity->band.high};
  for (int output = 0; quantity->model && output < ricci_formula_output_count(quantity->formula); output++) {
    const DLTensor *shape = &ricci_model_outputs(quantity->model)[output];
    const char *quote = columns && shape->ndim > 1 ? "\"" : "";
    int64_t start = start_of_output(quantity, output);
    for (int64_t i = start; is_shown(quantity, output) && i < start + elements_of(shape); i++) {
      fputs(quote, stdout);
      print_element_name(problem, ricci_formula_output_name(quantity->formula, output), shape, i - start);
      fputs(quote, stdout);
      for (int column = 0; column < columns; column++) {
        putchar(',');
        print_number(parts[column][i], false, false);
      }
      if (!columns) printf(" = %.10g +- %.4g", parts[0][i], parts[1][i]);
      putchar('\n');
    }
  }
}

void print_bands(const Problem *problem, const Quantity *prediction, const Quantity *derived) {
  puts("name,value,stderr,low,high");
  print_quantity(problem, prediction, 4);
  print_quantity(problem, derived, 4);
}

static void print_json_statistics(const ricci_fit_result *result) {
  static const char *const names[] = {"chi_square", "reduced_chi_square", "aic", "bic"};
  ricci_fit_statistics found = {.size = sizeof found};
  if (ricci_result_statistics(result, &found, NULL)) return;
  const double values[] = {found.chi_square, found.reduced_chi_square, found.aic, found.bic};
  for (int i = 0; i < 4; i++) {
    printf(" \"%s\": ", names[i]);
    print_number(values[i], false, true);
    fputs(i < 3 ? "," : ",\n", stdout);
  }
}

void print_fit(const Problem *problem, const ricci_fit_result *result, const Findings *findings) {
  if (problem->arguments->fit.as_json) {
    print_blocks(problem, findings->standard_errors);
    print_quantity_as_json("derived", &findings->derived);
    print_quantity_as_json("prediction", &findings->prediction);
    print_json_statistics(result);
    print_json_summary(result->summary);
  } else if (findings->prediction.model) {
    print_bands(problem, &findings->prediction, &findings->derived);
  } else if (findings->report) {
    printf("%s%s", findings->report, findings->derived.model ? "\n" : "");
    print_quantity(problem, &findings->derived, 0);
  } else {
    print_blocks(problem, findings->standard_errors);
    print_quantity(problem, &findings->derived, findings->standard_errors ? 2 : 1);
  }
}
