// The diagonal of the inverse of a sparse matrix, from its Cholesky factor and in about twice the time of that.
#pragma once

#include "solve/sparse_factor.h"

// By the columns of the Jacobian. It uses up the factor.
void invert_sparse_factor(const SparseFactor *factor, double *diagonal);
