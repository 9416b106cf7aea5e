// What follows from a fit, with its errors: derived quantities and predictions.
#pragma once

#include <ricci/report.h>

#include "fit.h"

// The outputs of a formula at the fitted parameters, one after the other.
typedef struct {
  const ricci_formula *formula;
  ricci_formula *owned;
  ricci_model *model;
  ricci_band band;
  double *sigmas; // room for those of the band
} Quantity;

// Of its formula. With a level of 0 there are only values. Free the quantity, also after a failure.
ricci_status find_quantity(const Problem *problem, const ricci_fit_result *result, const Inputs *inputs,
                           double level, Quantity *quantity, ricci_error *error);
void free_quantity(Quantity *quantity);
// Where the elements of an output begin.
int64_t start_of_output(const Quantity *quantity, int output);

// Each returns 0, or the exit status after complaining. Without its option, it leaves the quantity empty.
// With --each, `result` is NULL.
int derive_quantities(const Problem *problem, const ricci_fit_result *result, Quantity *quantity);
int predict(const Problem *problem, const ricci_fit_result *result, Quantity *quantity);

typedef struct {
  const double *standard_errors; // may be NULL
  const char *report;            // takes the place of the parameters' CSV; may be NULL
  Quantity derived, prediction;
} Findings;

// A member of a JSON object, and a table of CSV. They pass over an empty quantity.
void print_quantity_as_json(const char *title, const Quantity *quantity);
void print_bands(const Problem *problem, const Quantity *prediction, const Quantity *derived);
void print_fit(const Problem *problem, const ricci_fit_result *result, const Findings *findings);
