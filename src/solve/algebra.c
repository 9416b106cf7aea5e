#include "solve/algebra.h"

#include "solve/cusolver.h"
#include "solve/lapack.h"

#include "solve/kernels/algebra_routines.h"

// Below these numbers of operations the built-in routines win. On the CPU, a library's threads go on polling
// after a call, and so slow down what follows it.
static const double LEAST_LAPACK_WORK = 2e8, LEAST_GPU_LIBRARY_WORK = 2e3;

bool has_algebra_library(Machine *machine) { return machine->is_gpu ? has_cusolver() : find_lapack() != NULL; }

static const Lapack *lapack_for(const Algebra *algebra, double work) {
  return !algebra->machine->is_gpu && work >= LEAST_LAPACK_WORK ? find_lapack() : NULL;
}

static bool uses_cusolver(const Algebra *algebra, double work) {
  return algebra->machine->is_gpu && work >= LEAST_GPU_LIBRARY_WORK && has_cusolver();
}

// One more element follows, for cuSOLVER's report.
static double *scratch_of(Algebra *algebra, int64_t size) {
  if (size >= algebra->scratch_size) {
    algebra->scratch = ON_DEVICE(algebra->machine, algebra->pool, double, size + 1);
    algebra->scratch_size = size + 1;
  }
  return algebra->scratch;
}

void form_gram(Algebra *algebra, double *gram, const double *matrix, int64_t rows, int64_t columns,
               bool of_rows) {
  int64_t n = of_rows ? rows : columns, terms = of_rows ? columns : rows;
  double work = (double)rows * (double)columns * (double)n;
  const Lapack *lapack = lapack_for(algebra, 10 * work);
  if (lapack)
    lapack->dsyrk("L", of_rows ? "N" : "T", &n, &terms, &(double){1}, matrix, &rows, &(double){0}, gram, &n, 1,
                  1);
  else if (uses_cusolver(algebra, work))
    cublas_gram(algebra->machine, gram, matrix, (int)rows, (int)columns, of_rows);
  else
    RUN_HEAVY(algebra->machine, gram_column, n, work / (double)n / 8, gram, matrix, rows, columns, of_rows);
}

void cholesky_factor(Algebra *algebra, double *matrix, int64_t n) {
  Machine *machine = algebra->machine;
  double work = (double)n * (double)n * (double)n;
  const Lapack *lapack = lapack_for(algebra, work);
  if (lapack) {
    int64_t failure = 0;
    lapack->dpotrf("L", &n, matrix, &n, &failure, 1);
    if (failure) *matrix = NAN;
  } else if (uses_cusolver(algebra, work)) {
    int size = cusolver_cholesky(machine, matrix, (int)n, NULL, 0);
    double *scratch = scratch_of(algebra, size);
    cusolver_cholesky(machine, matrix, (int)n, scratch, size);
    RUN(machine, mark_failure, 1, matrix, (const int *)(scratch + size));
  } else {
    RUN(machine, factor_cholesky, 1, matrix, n);
  }
}

static void solve_triangle(Algebra *algebra, const double *matrix, int64_t n, int64_t stride, bool is_upper,
                           bool transposed, double *vector) {
  if (uses_cusolver(algebra, (double)n * (double)n * (double)n))
    cublas_substitute(algebra->machine, matrix, (int)n, (int)stride, is_upper, transposed, vector);
  else
    RUN(algebra->machine, substitute_triangle, 1, matrix, vector, n, stride, is_upper, transposed);
}

void cholesky_solve(Algebra *algebra, const double *factor, int64_t n, double *vector) {
  solve_triangle(algebra, factor, n, n, false, false, vector);
  solve_triangle(algebra, factor, n, n, false, true, vector);
}

static double householder_work(const Householder *qr) {
  return (double)qr->rows * (double)qr->columns * (double)smaller(qr->rows, qr->columns);
}

void householder_factor(Algebra *algebra, const Householder *qr) {
  enum { PANEL_COLUMNS = 64 };
  const Lapack *lapack = lapack_for(algebra, 10 * householder_work(qr));
  if (lapack) {
    int64_t size = PANEL_COLUMNS * qr->columns;
    lapack->dgeqrf(&qr->rows, &qr->columns, qr->matrix, &qr->rows, qr->weights, scratch_of(algebra, size),
                   &size, &(int64_t){0});
  } else if (uses_cusolver(algebra, householder_work(qr) / 16)) {
    int size = cusolver_householder(algebra->machine, qr, NULL, 0);
    cusolver_householder(algebra->machine, qr, scratch_of(algebra, size), size);
  } else {
    RUN(algebra->machine, factor_householder, 1, qr->matrix, qr->weights, qr->rows, qr->columns);
  }
}

void householder_apply(Algebra *algebra, const Householder *qr, double *vector) {
  if (uses_cusolver(algebra, householder_work(qr) / 16)) {
    int size = cusolver_reflect(algebra->machine, qr, vector, NULL, 0);
    cusolver_reflect(algebra->machine, qr, vector, scratch_of(algebra, size), size);
  } else {
    RUN(algebra->machine, apply_householder, 1, qr->matrix, qr->weights, vector, qr->rows,
        smaller(qr->rows, qr->columns));
  }
}

void householder_solve(Algebra *algebra, const Householder *qr, bool transposed, double *vector) {
  solve_triangle(algebra, qr->matrix, qr->columns, qr->rows, true, transposed, vector);
}
