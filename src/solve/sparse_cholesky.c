#include "solve/sparse_cholesky.h"

#include "solve/sparse_inverse.h"

typedef struct {
  SparseFactor factor;
  double *vector; // by position
} Factors;

static void factor(System *system) { compute_sparse_factor(&((Factors *)system->factors)->factor); }

INLINE double dot(const double *a, const double *b, int32_t count) {
  double total = 0;
  FOR_LANES_SUMMING (k, 0, count, total) total += a[k] * b[k];
  return total;
}

static void substitute_forwards(const Panel *panel, const double *row, double *vector) {
  double *own = vector + *panel->rows;
  for (int32_t i = 0; i < panel->width; i++, row += panel->width) own[i] = (own[i] - dot(row, own, i)) * row[i];
  for (int32_t i = panel->width; i < panel->height; i++, row += panel->width)
    vector[panel->rows[i]] -= dot(row, own, panel->width);
}

static void substitute_backwards(const Panel *panel, const double *elements, double *vector) {
  double *own = vector + *panel->rows;
  for (int32_t i = panel->height - 1; i >= 0; i--) {
    const double *row = elements + (int64_t)i * panel->width;
    if (i < panel->width) own[i] *= row[i];
    const double known = vector[panel->rows[i]];
    const int64_t count = smaller(i, panel->width);
    FOR_LANES (k, 0, count) own[k] -= known * row[k];
  }
}

static bool solve(System *system, Equations equations) {
  const Factors *factors = system->factors;
  const Panels *plan = factors->factor.plan;
  double *vector = factors->vector;
  for (int64_t i = 0; i < system->columns; i++) vector[i] = equations.gradient[plan->columns[i]];
  for (int32_t i = 0; i < plan->count; i++)
    substitute_forwards(&plan->panels[i], elements_of(&factors->factor, &plan->panels[i]), vector);
  for (int32_t i = plan->count - 1; i >= 0; i--)
    substitute_backwards(&plan->panels[i], elements_of(&factors->factor, &plan->panels[i]), vector);
  for (int64_t i = 0; i < system->columns; i++) equations.solution[plan->columns[i]] = vector[i];
  return true;
}

// Errors take two inversions and one more factor. A solve reads the factor twice, at the speed of memory.
static bool invert_diagonal(System *system, int64_t solves, double *diagonal) {
  enum { FACTORS_FOR_ERRORS = 5, SOLVE_SLOWNESS = 32 };
  const SparseFactor *factor = &((const Factors *)system->factors)->factor;
  if ((double)solves * SOLVE_SLOWNESS * (double)factor->plan->elements <
      FACTORS_FOR_ERRORS * factor->plan->work)
    return false;
  invert_sparse_factor(factor, diagonal);
  return true;
}

void use_sparse_cholesky(System *system) {
  static const LinearSolver solver = {factor, solve, 1e-13, false, invert_diagonal};
  Factors *factors = ON_HOST(system->machine, &system->memory, Factors, 1);
  factors->factor = make_sparse_factor(system, ((const SparseJacobian *)system->jacobian)->panels);
  factors->vector = ON_HOST(system->machine, &system->memory, double, system->columns);
  system->factors = factors;
  system->solver = &solver;
}
