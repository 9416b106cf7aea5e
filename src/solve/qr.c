// Householder QR of a dense Jacobian, which never squares its condition. Each damping then costs only a QR of
// the small triangle. Ranks stack their triangles, and factor those again.
#include "solve/system.h"

#include "solve/kernels/qr_routines.h"

typedef struct {
  Householder whole, merged, damped;
  double *vector, *gathered;
} Factors;

static void merge_triangles(System *system, const Factors *factors) {
  Machine *machine = system->machine;
  const Householder *merged = &factors->merged;
  int64_t columns = system->columns;
  clear_memory(machine, merged->matrix, sizeof(double) * (size_t)(merged->rows * columns));
  RUN_HEAVY(machine, copy_triangle, columns, (double)columns, merged->matrix + machine->ranks.rank * columns,
            factors->whole.matrix, merged->rows, system->rows);
  sum_over_ranks(machine, merged->matrix, merged->rows * columns);
  householder_factor(&system->algebra, merged);
}

// From this rank's Q' b to that of all.
static void merge_vectors(System *system, const Factors *factors) {
  Machine *machine = system->machine;
  int64_t columns = system->columns;
  clear_memory(machine, factors->gathered, sizeof(double) * (size_t)factors->merged.rows);
  copy_vector(machine, factors->gathered + machine->ranks.rank * columns, factors->vector,
              smaller(system->rows, columns));
  sum_over_ranks(machine, factors->gathered, factors->merged.rows);
  householder_apply(&system->algebra, &factors->merged, factors->gathered);
  copy_vector(machine, factors->vector, factors->gathered, columns);
}

static void factor(System *system) {
  const DenseJacobian *dense = system->jacobian;
  const Factors *factors = system->factors;
  if (system->is_new && system->rows) {
    copy_vector(system->machine, factors->whole.matrix, dense->matrix, system->rows * system->columns);
    householder_factor(&system->algebra, &factors->whole);
  }
  if (system->is_new && system->is_shared) merge_triangles(system, factors);
  const Householder *all = system->is_shared ? &factors->merged : &factors->whole;
  RUN_HEAVY(system->machine, stack_column, system->columns, (double)system->columns, factors->damped.matrix,
            all->matrix, system->damping, all->rows, system->columns);
  householder_factor(&system->algebra, &factors->damped);
}

static bool solve(System *system, Equations equations) {
  const Factors *factors = system->factors;
  int64_t columns = system->columns, rank = system->is_shared ? columns : smaller(system->rows, columns);
  if (equations.target) {
    copy_vector(system->machine, factors->vector, equations.target, system->rows);
    if (system->rows) householder_apply(&system->algebra, &factors->whole, factors->vector);
    if (system->is_shared) merge_vectors(system, factors);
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
  static const LinearSolver solver = {factor, solve, 1e-22, false, NULL};
  Factors *factors = ON_HOST(system->machine, &system->memory, Factors, 1);
  factors->whole = make_householder(system, system->rows);
  factors->damped = make_householder(system, 2 * system->columns);
  factors->vector =
      ON_DEVICE(system->machine, &system->memory, double, larger(system->rows, 2 * system->columns));
  if (system->is_shared) {
    factors->merged = make_householder(system, system->machine->ranks.count * system->columns);
    factors->gathered = ON_DEVICE(system->machine, &system->memory, double, factors->merged.rows);
  }
  system->factors = factors;
  system->solver = &solver;
}
