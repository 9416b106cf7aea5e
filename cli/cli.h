// The command line. It uses only the public headers.
#pragma once

#include <ricci/files.h>
#include <ricci/fit.h>
#include <ricci/ragged.h>

enum { EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_NOT_CONVERGED = 3 };
enum { MAX_NAMES = 1024 };

typedef struct {
  const char *items[MAX_NAMES];
  int count;
} Words;

typedef struct {
  Words starts, columns, bounds, axes, sigmas, places;
  const char *data, *plot_path, *method, *derived, *new_sigma, *each;
  const char *fit_option, *minimize_option, *shared_option; // the last that was given of each kind
  double gradient_tolerance, level;
  long long skip;
  bool as_json, wants_errors, wants_plot, wants_report, absolute_sigma, omits_missing, adds_noise, is_log_x,
      is_log_y;
  ricci_fit_options options;
} FitArguments;

typedef struct {
  const char *command;
  char **operands; // the formula, then name=value
  int operand_count;
  const char *output;
  char *variables, *outputs; // lists with commas
  int base, real_bits;
  ricci_plan_options plan;
  ricci_type_options types;
  FitArguments fit;
} Arguments;

// Prints the message to standard error and returns `status`.
int complain(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Returns 0, or the exit status after complaining.
int parse_arguments(int count, char **words, Arguments *arguments);
int parse_number(const char *option, const char *text, long long least, long long most, long long *value);
int take_fit_option(const char *name, char *text, FitArguments *fit);

// The values of the inputs of a formula.
typedef struct {
  int count;
  DLTensor *tensors;
  ricci_array **arrays; // NULL where the value is a number
  ricci_rows **rows;    // NULL where it is dense
  union Scalar {
    int64_t integer;
    double wide, parts[2];
    float narrow;
  } *scalars;
  int *order, given; // the positions of those that have a value, as they came
} Inputs;

int make_inputs(int count, Inputs *inputs);
int begin_inputs(const ricci_formula *formula, Inputs *inputs);
// Finds an input that has no value yet, and notes that it is getting one.
int claim_input(const ricci_formula *formula, Inputs *inputs, const char *name, size_t length, int *position);
// A number or a file. `rank` is -1 if it is not known.
int read_value(const Arguments *arguments, const char *value, int rank, int position, Inputs *inputs);
int read_operand(const Arguments *arguments, const ricci_formula *formula, const char *operand, Inputs *inputs);
int read_operands(const Arguments *arguments, const ricci_formula *formula, Inputs *inputs);
int require_all_inputs(const ricci_formula *formula, const Inputs *inputs);
// Those of the arguments, with the rows of the inputs.
ricci_plan_options plan_options(const Arguments *arguments, const Inputs *inputs);
void free_inputs(Inputs *inputs);

typedef struct {
  int count;
  DLTensor *tensors;
  ricci_array **arrays;
  const ricci_rows **rows; // they live as long as the plan
  const char **names;
} Outputs;

// The caller frees the outputs, also after a failure.
ricci_status compute_outputs(const ricci_formula *formula, const ricci_plan *plan, const DLTensor *inputs,
                             Outputs *outputs, ricci_error *error);
void free_outputs(Outputs *outputs);

// From the text itself, a file, or the name of a library formula; with any derivative that was asked for.
int load_formula(const Arguments *arguments, ricci_formula **formula);
int plan_and_run(const Arguments *arguments, const ricci_formula *formula, const Inputs *inputs);
// eval, grad and explain.
int run_formula(const Arguments *arguments);
int run_fit(const Arguments *arguments);
int run_minimize(const Arguments *arguments);
int run_einsum(const Arguments *arguments);
int run_pdist(const Arguments *arguments);
int run_neighbors(const Arguments *arguments);
