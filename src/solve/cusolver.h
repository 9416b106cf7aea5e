// cuBLAS and cuSOLVER, opened at run time. The matrices are those of algebra.h, and nothing here waits.
#pragma once

#include "solve/algebra.h"

bool has_cusolver(void);

void cublas_gram(Machine *machine, double *gram, const double *matrix, int rows, int columns, bool of_rows);
void cublas_substitute(Machine *machine, const double *matrix, int n, int stride, bool is_upper,
                       bool transposed, double *vector);

// Without scratch memory, each only gives the size that it needs. An int after that size receives a failure.
int cusolver_cholesky(Machine *machine, double *matrix, int n, double *scratch, int size);
int cusolver_householder(Machine *machine, const Householder *qr, double *scratch, int size);
int cusolver_reflect(Machine *machine, const Householder *qr, double *vector, double *scratch, int size);
