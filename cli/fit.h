// The parts of `ricci fit`.
#pragma once

#include "cli.h"

// Everything in it is freed by `run_fit`.
typedef struct {
  const Arguments *arguments;
  ricci_formula *formula;
  Inputs inputs;
  ricci_params *params;
  double *bounds; // the lower ones, then the upper
} Problem;

// Sets the inputs, the parameters and the bounds.
int read_problem(Problem *problem);
void print_fit(const Problem *problem, const ricci_fit_summary *summary, const double *standard_errors);
// As CSV, or as the first members of a JSON object, which the caller closes.
void print_blocks(const Problem *problem, const double *standard_errors);
// With the fewest digits that read back as the same number.
void print_number(double value, bool is_single, bool as_json);
