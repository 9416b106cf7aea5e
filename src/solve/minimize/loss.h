// A model as a loss: its value, gradient and Hessian by the unknowns, summed over the ranks.
#pragma once

#include "solve/formula_model.h"

enum { MOST_DENSE_UNKNOWNS = 8192 };

typedef struct {
  ricci_model *model;
  Call with_gradient, products;
  int64_t batch;           // the directions that one product takes
  char *tangents, *images; // the unknowns for each of them
  double *scratch;
} Loss;

// Fails unless the model gives one number.
void open_loss(Loss *loss, ricci_model *model);
// `gradient` has room for one more element. Both are NaN where the formula reads outside a table, unless
// `is_start`, where that is an error.
double evaluate_loss(Loss *loss, const double *unknowns, double *gradient, bool is_start);
// Symmetric, in CPU memory. `sizes`, there too, give the steps of differences where the model is no formula.
void form_hessian(Loss *loss, const double *unknowns, const double *sizes, double *hessian);
// For a formula with too many unknowns for that.
void hessian_times(Loss *loss, const double *unknowns, const double *direction, double *image);
