// The command line. It uses only the public headers.
#pragma once

#include <ricci/files.h>

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

typedef struct {
  const char *command;
  char **operands; // the formula, then name=value
  int operand_count;
  const char *output;
  char *variables, *outputs; // lists with commas
  int base, real_bits;
  ricci_plan_options plan;
} Arguments;

// Prints the message to standard error and returns `status`.
int complain(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Returns 0, or the exit status after complaining.
int parse_arguments(int count, char **words, Arguments *arguments);

// The values of the inputs of a formula.
typedef struct {
  int count;
  DLTensor *tensors;
  ricci_array **arrays; // NULL where the value is a number
  union Scalar {
    int64_t integer;
    double wide;
    float narrow;
  } *scalars;
} Inputs;

int read_inputs(const Arguments *arguments, const ricci_formula *formula, Inputs *inputs);
void free_inputs(Inputs *inputs);

// From the text itself, a file, or the name of a library formula; with any derivative that was asked for.
int load_formula(const Arguments *arguments, ricci_formula **formula);
// eval, grad and explain.
int run_formula(const Arguments *arguments);
