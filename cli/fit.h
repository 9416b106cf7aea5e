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
