// The result of a fit, as CSV or as JSON. Names hold neither quotes nor commas, since the formula reads them.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "fit.h"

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

void print_fit(const Problem *problem, const ricci_fit_summary *summary, const double *standard_errors) {
  print_blocks(problem, standard_errors);
  if (problem->arguments->fit.as_json) print_json_summary(summary);
}
