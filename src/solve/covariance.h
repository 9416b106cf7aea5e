#pragma once

#include "ricci/report.h"

// `count` functions of the flat vector. Their slopes are the rows of a matrix.
typedef struct {
  ricci_sparse_matrix slopes;
  int64_t count;
} Functions;

// Their standard errors, from the model of the result.
ricci_status solve_for_errors(const ricci_fit_result *result, const Functions *functions, double *errors,
                              ricci_error *error);
