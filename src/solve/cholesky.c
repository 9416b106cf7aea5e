// The normal equations of a dense Jacobian. With fewer residuals than unknowns and the damping D, it factors
// the smaller matrix in x = D^-1 J' (J D^-1 J' + I)^-1 b.
#include "solve/system.h"

#include "solve/kernels/cholesky_routines.h"

typedef struct {
  int64_t size;
  double *factor;
  double *gram;            // J'J, which serves every damping
  double *scaled, *vector; // for the smaller matrix
} Factors;

static const double *matrix_of(const System *system) {
  return ((const DenseJacobian *)system->jacobian)->matrix;
}

static void renew_gram(System *system, double *gram) {
  int64_t count = system->columns * system->columns;
  if (system->is_shared) clear_memory(system->machine, gram, sizeof *gram * (size_t)count);
  if (system->rows) form_gram(&system->algebra, gram, matrix_of(system), system->rows, system->columns, false);
  sum_over_ranks(system->machine, gram, count);
}

static void factor(System *system) {
  const Factors *factors = system->factors;
  if (factors->scaled) {
    RUN_HEAVY(system->machine, undamp_column, system->columns, (double)system->rows, factors->scaled,
              matrix_of(system), system->damping, system->rows);
    form_gram(&system->algebra, factors->factor, factors->scaled, system->rows, system->columns, true);
  } else {
    if (system->is_new) renew_gram(system, factors->gram);
    copy_vector(system->machine, factors->factor, factors->gram, factors->size * factors->size);
  }
  RUN(system->machine, damp_diagonal, factors->size, factors->factor, factors->scaled ? NULL : system->damping);
  cholesky_factor(&system->algebra, factors->factor, factors->size);
}

// Without b, the solution is D^-1 (g - J' (J D^-1 J' + I)^-1 J D^-1 g).
static void solve_by_rows(System *system, Equations equations) {
  Machine *machine = system->machine;
  const Factors *factors = system->factors;
  double *solution = equations.solution;
  if (equations.target) {
    copy_vector(machine, factors->vector, equations.target, system->rows);
  } else {
    RUN(machine, undamp_vector, system->columns, solution, equations.gradient, system->damping);
    system->form->times(system, solution, factors->vector);
    add_multiple(machine, factors->vector, -2, factors->vector, system->rows);
  }
  cholesky_solve(&system->algebra, factors->factor, factors->size, factors->vector);
  system->form->transposed_times(system, factors->vector, solution, NULL);
  if (!equations.target) add_multiple(machine, solution, 1, equations.gradient, system->columns);
  RUN(machine, undamp_vector, system->columns, solution, solution, system->damping);
}

static bool solve(System *system, Equations equations) {
  const Factors *factors = system->factors;
  if (factors->scaled) {
    solve_by_rows(system, equations);
    return true;
  }
  copy_vector(system->machine, equations.solution, equations.gradient, system->columns);
  cholesky_solve(&system->algebra, factors->factor, factors->size, equations.solution);
  return true;
}

static double *zero_matrix(System *system, int64_t size) {
  double *matrix = ON_DEVICE(system->machine, &system->memory, double, (size * size));
  clear_memory(system->machine, matrix, sizeof(double) * (size_t)(size * size));
  return matrix;
}

void use_cholesky(System *system) {
  static const LinearSolver solver = {factor, solve, 1e-13, false, NULL};
  Factors *factors = ON_HOST(system->machine, &system->memory, Factors, 1);
  bool is_wide = system->rows < system->columns && !system->is_shared;
  *factors = (Factors){.size = is_wide ? system->rows : system->columns};
  factors->factor = zero_matrix(system, factors->size);
  if (is_wide) {
    factors->scaled = ON_DEVICE(system->machine, &system->memory, double, system->rows * system->columns);
    factors->vector = ON_DEVICE(system->machine, &system->memory, double, system->rows);
  } else {
    factors->gram = zero_matrix(system, factors->size);
  }
  system->factors = factors;
  system->solver = &solver;
}
