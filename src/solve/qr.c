// Householder QR of a dense Jacobian, which never squares its condition. Each damping then costs only a QR of
// the small triangle.
#include "solve/system.h"

#include "solve/kernels/qr_routines.h"

typedef struct {
  Householder whole, damped;
  double *vector;
} Factors;

static void factor(System *system) {
  const DenseJacobian *dense = system->jacobian;
  const Factors *factors = system->factors;
  if (system->is_new) {
    copy_vector(system->machine, factors->whole.matrix, dense->matrix, system->rows * system->columns);
    householder_factor(&system->algebra, &factors->whole);
  }
  RUN_HEAVY(system->machine, stack_column, system->columns, (double)system->columns, factors->damped.matrix,
            factors->whole.matrix, system->damping, system->rows, system->columns);
  householder_factor(&system->algebra, &factors->damped);
}

static bool solve(System *system, Equations equations) {
  const Factors *factors = system->factors;
  int64_t columns = system->columns, rank = smaller(system->rows, columns);
  if (equations.target) {
    copy_vector(system->machine, factors->vector, equations.target, system->rows);
    householder_apply(&system->algebra, &factors->whole, factors->vector);
    clear_memory(system->machine, factors->vector + rank, sizeof(double) * (size_t)(2 * columns - rank));
    householder_apply(&system->algebra, &factors->damped, factors->vector);
  }
  copy_vector(system->machine, equations.solution, equations.target ? factors->vector : equations.gradient,
              columns);
  if (!equations.target) householder_solve(&system->algebra, &factors->damped, true, equations.solution);
  householder_solve(&system->algebra, &factors->damped, false, equations.solution);
  return true;
}

static Householder make_householder(System *system, int64_t rows) {
  double *matrix =
      ON_DEVICE(system->machine, &system->memory, double, (double)(rows + 1) * (double)system->columns);
  return (Householder){matrix, matrix + rows * system->columns, rows, system->columns};
}

void use_qr(System *system) {
  static const LinearSolver solver = {factor, solve, 1e-22, false};
  Factors *factors = ON_HOST(system->machine, &system->memory, Factors, 1);
  factors->whole = make_householder(system, system->rows);
  factors->damped = make_householder(system, 2 * system->columns);
  factors->vector =
      ON_DEVICE(system->machine, &system->memory, double, larger(system->rows, 2 * system->columns));
  system->factors = factors;
  system->solver = &solver;
}
