// Dense algebra on column-major float64 matrices: from LAPACK, cuBLAS and cuSOLVER where they pay, and built
// in.
#pragma once

#include "solve/machine.h"

// Whether large matrices are quick on this machine.
bool has_algebra_library(Machine *machine);

// What the libraries need for the factors of one matrix; all zero before the first.
typedef struct {
  Machine *machine;
  Pool *pool;
  double *scratch;
  int64_t scratch_size;
} Algebra;

// The lower triangle of A'A, or with `of_rows` of AA'.
void form_gram(Algebra *algebra, double *gram, const double *matrix, int64_t rows, int64_t columns,
               bool of_rows);
// Of the lower triangle, in place. If it is not positive definite, solutions will hold NaN.
void cholesky_factor(Algebra *algebra, double *matrix, int64_t n);
void cholesky_solve(Algebra *algebra, const double *factor, int64_t n, double *vector);

// As LAPACK's dgeqrf leaves it.
typedef struct {
  double *matrix, *weights;
  int64_t rows, columns;
} Householder;

void householder_factor(Algebra *algebra, const Householder *qr);
// Multiplies by Q'.
void householder_apply(Algebra *algebra, const Householder *qr, double *vector);
// Solves with R, or with R'.
void householder_solve(Algebra *algebra, const Householder *qr, bool transposed, double *vector);
