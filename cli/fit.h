// The parts of `ricci fit` and `ricci minimize`.
#pragma once

#include <ricci/each.h>

#include "cli.h"

// Everything in it is freed by `run_solver`.
typedef struct {
  const Arguments *arguments;
  ricci_formula *written, *formula; // the latter is the same, or the residuals of a model
  Inputs inputs;
  ricci_params *params;
  double *bounds;              // the lower ones, then the upper
  const ricci_each_call *fits; // once they are made with --each
} Problem;

// Checks the arguments, reads the problem and hands it to `solve`.
int run_solver(const Arguments *arguments, int (*solve)(const Problem *problem));
int model_for_problem(const Problem *problem, ricci_model **model);
void catch_interrupt(void);
bool is_interrupted(void *state);
bool wants_standard_errors(const Problem *problem);
int fit_each(const Problem *problem, ricci_model *model, const ricci_fit_options *options);
// Sets the inputs, the parameters and the bounds.
int read_problem(Problem *problem);
// Once the parameters are set: makes the residuals if the formula or the options ask for it, and reads each
// sigma that is no column.
int compare_with_data(Problem *problem);
// What --sigma says of an output as it was written, or of an input of the residuals; or NULL.
const char *sigma_of_output(const Problem *problem, int output);
const char *sigma_of_input(const Problem *problem, int input);
// Each gives -1 if there is none.
int first_observed_output(const ricci_formula *formula);
int find_output(const ricci_formula *formula, const char *name, size_t length);
bool is_numeral(const char *text);
int64_t elements_of(const DLTensor *tensor);
// As CSV, or as the first members of a JSON object, which the caller closes.
void print_blocks(const Problem *problem, const double *standard_errors);
// With the fewest digits that read back as the same number.
void print_number(double value, bool is_single, bool as_json);
