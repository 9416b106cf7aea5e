// The parts of `ricci fit` and `ricci minimize`.
#pragma once

#include "cli.h"

// Everything in it is freed by `run_solver`.
typedef struct {
  const Arguments *arguments;
  ricci_formula *formula;
  Inputs inputs;
  ricci_params *params;
  double *bounds; // the lower ones, then the upper
} Problem;

// Checks the arguments, reads the problem and hands it to `solve`.
int run_solver(const Arguments *arguments, int (*solve)(const Problem *problem));
int model_for_problem(const Problem *problem, ricci_model **model);
void catch_interrupt(void);
bool is_interrupted(void *state);
bool wants_standard_errors(const Problem *problem);
// Sets the inputs, the parameters and the bounds.
int read_problem(Problem *problem);
void print_fit(const Problem *problem, const ricci_fit_summary *summary, const double *standard_errors);
// As CSV, or as the first members of a JSON object, which the caller closes.
void print_blocks(const Problem *problem, const double *standard_errors);
// With the fewest digits that read back as the same number.
void print_number(double value, bool is_single, bool as_json);
