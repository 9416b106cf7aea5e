// The name=value operands.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

// Such as 2im, or 1.5-2j as it is printed.
static bool parse_complex(const char *text, double *parts) {
  char *end;
  parts[0] = 0;
  parts[1] = strtod(text, &end);
  if (end != text && (*end == '+' || *end == '-')) {
    parts[0] = parts[1];
    parts[1] = strtod(text = end, &end);
  }
  return end != text && (strcmp(end, "im") == 0 || strcmp(end, "j") == 0);
}

static bool parse_scalar(const char *text, int real_bits, union Scalar *scalar, DLTensor *tensor) {
  char *end;
  *tensor = (DLTensor){.data = scalar, .device = {kDLCPU, 0}, .dtype = {kDLInt, 64, 1}};
  errno = 0;
  scalar->integer = strtoll(text, &end, 10);
  if (end != text && !*end && !errno) return true;
  tensor->dtype = (DLDataType){kDLComplex, 128, 1};
  if (parse_complex(text, scalar->parts)) return true;
  scalar->wide = strtod(text, &end);
  if (real_bits == 32) scalar->narrow = strtof(text, NULL);
  tensor->dtype = (DLDataType){kDLFloat, real_bits == 32 ? 32 : 64, 1};
  return end != text && !*end;
}

int claim_input(const ricci_formula *formula, Inputs *inputs, const char *name, size_t length, int *position) {
  ricci_error error;
  char whole_name[sizeof error.message];
  snprintf(whole_name, sizeof whole_name, "%.*s", (int)length, name);
  if (ricci_formula_find_input(formula, whole_name, position, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  if (inputs->tensors[*position].dtype.bits)
    return complain(EXIT_USAGE, "the input '%.*s' is given twice", (int)length, name);
  inputs->order[inputs->given++] = *position;
  return 0;
}

int read_value(const Arguments *arguments, const char *value, int rank, int position, Inputs *inputs) {
  if (parse_scalar(value, arguments->real_bits, &inputs->scalars[position], &inputs->tensors[position]))
    return 0;
  ricci_error error;
  if (ricci_array_read_ragged(value, rank, arguments->real_bits, &inputs->arrays[position],
                              &inputs->rows[position], &error))
    return complain(EXIT_FAILED, "%s", error.message);
  inputs->tensors[position] = *ricci_array_tensor(inputs->arrays[position]);
  return 0;
}

int read_operand(const Arguments *arguments, const ricci_formula *formula, const char *operand,
                 Inputs *inputs) {
  size_t length = strcspn(operand, "=");
  if (!operand[length])
    return complain(EXIT_USAGE, "'%s' is not of the form name=file or name=number", operand);
  int position, status = claim_input(formula, inputs, operand, length, &position);
  return status ? status
                : read_value(arguments, operand + length + 1, ricci_formula_input_rank(formula, position),
                             position, inputs);
}

int make_inputs(int count, Inputs *inputs) {
  size_t room = (size_t)count + 1;
  *inputs = (Inputs){count,
                     calloc(room, sizeof(DLTensor)),
                     calloc(room, sizeof(ricci_array *)),
                     calloc(room, sizeof(ricci_rows *)),
                     calloc(room, sizeof(union Scalar)),
                     calloc(room, sizeof(int)),
                     0};
  if (inputs->tensors && inputs->arrays && inputs->rows && inputs->scalars && inputs->order) return 0;
  complain(EXIT_FAILED, "out of memory");
  return EXIT_FAILED;
}

int begin_inputs(const ricci_formula *formula, Inputs *inputs) {
  return make_inputs(ricci_formula_input_count(formula), inputs);
}

int read_operands(const Arguments *arguments, const ricci_formula *formula, Inputs *inputs) {
  int status = 0;
  for (int i = 1; i < arguments->operand_count && !status; i++)
    status = read_operand(arguments, formula, arguments->operands[i], inputs);
  return status;
}

static void print_notes(const char *notes) {
  while (notes && *notes) {
    int length = (int)strcspn(notes, "\n");
    complain(0, "%.*s", length, notes);
    notes += length + (notes[length] != 0);
  }
}

// It ends the reading, and so also prints what that noted.
int require_all_inputs(const ricci_formula *formula, const Inputs *inputs) {
  for (int i = 0; i < inputs->count; i++) {
    print_notes(ricci_array_notes(inputs->arrays[i]));
    const char *name = ricci_formula_input_name(formula, i);
    if (!inputs->tensors[i].dtype.bits)
      return complain(EXIT_FAILED, "no value was given for '%s': add %s=FILE or %s=NUMBER%s", name, name, name,
                      strcmp(name, "π") == 0 ? "; the constant is written pi" : "");
  }
  return 0;
}

ricci_plan_options plan_options(const Arguments *arguments, const Inputs *inputs) {
  ricci_plan_options options = arguments->plan;
  options.rows = (const ricci_rows *const *)inputs->rows;
  return options;
}

void free_inputs(Inputs *inputs) {
  for (int i = 0; inputs->arrays && i < inputs->count; i++) ricci_array_destroy(inputs->arrays[i]);
  for (int i = 0; inputs->rows && i < inputs->count; i++) ricci_rows_destroy(inputs->rows[i]);
  free(inputs->rows);
  free(inputs->tensors);
  free(inputs->arrays);
  free(inputs->scalars);
  free(inputs->order);
}
