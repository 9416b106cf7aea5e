#include "solve/schur.h"

#include "solve/kernels/schur_routines.h"

typedef struct {
  Groups groups;
  int64_t group_count, part_count;
  double *matrix, *parts, *padding, *reduced, *halfway;
  double work, panel_size;
} Factors;

static void factor(System *system) {
  Machine *machine = system->machine;
  const Factors *factors = system->factors;
  const SparseJacobian *sparse = system->jacobian;
  int64_t kept = factors->groups.kept_count;
  RUN_HEAVY(machine, eliminate_group, factors->group_count,
            8 * factors->panel_size / (double)factors->group_count, factors->groups, sparse->on_device,
            system->damping);
  if (!kept) return;
  int64_t bands = factors->groups.band_count;
  RUN_HEAVY(machine, reduce_band, bands * factors->part_count, 2 * factors->work / (double)bands,
            factors->parts, factors->padding, factors->groups, sparse->on_device, system->damping,
            factors->part_count);
  if (factors->part_count > 1)
    sum_parts(machine, factors->matrix, factors->parts, factors->part_count, kept * kept);
  cholesky_factor(&system->algebra, factors->matrix, kept);
}

static bool solve(System *system, Equations equations) {
  Machine *machine = system->machine;
  const Factors *factors = system->factors;
  int64_t kept = factors->groups.kept_count, bands = factors->groups.band_count, count = factors->group_count;
  RUN_HEAVY(machine, forward_group, count, 12, factors->groups, equations.gradient, factors->halfway);
  if (kept) {
    RUN_HEAVY(machine, reduce_gradient, bands, 2 * factors->panel_size / (double)bands, factors->reduced,
              factors->groups, equations.gradient, factors->halfway);
    cholesky_solve(&system->algebra, factors->matrix, kept, factors->reduced);
  }
  RUN_HEAVY(machine, backward_group, kept + count, 2 * factors->panel_size / (double)count, factors->groups,
            factors->halfway, factors->reduced, equations.solution);
  return true;
}

static bool invert_diagonal(System *system, int64_t solves, double *diagonal) {
  enum { SOLVES_FOR_FACTORS = 64 };
  Machine *machine = system->machine;
  const Factors *factors = system->factors;
  int64_t kept = factors->groups.kept_count, count = factors->group_count;
  if (solves < 2 * kept + SOLVES_FOR_FACTORS) return false;
  double *inverse = ON_DEVICE(machine, &system->model->scratch, double, (kept * kept));
  for (int64_t column = 0; column < kept; column++) {
    set_unit_vector(machine, inverse + column * kept, column, kept);
    cholesky_solve(&system->algebra, factors->matrix, kept, inverse + column * kept);
  }
  RUN_HEAVY(machine, invert_group, kept + count, 4 * factors->work / (double)count, factors->groups, inverse,
            diagonal);
  return true;
}

static void list_uses(System *system, const Elimination *plan, Groups *groups) {
  int32_t *starts = new_indices(system, plan->kept_count + 1);
  for (int32_t group = 0; group < plan->group_count; group++)
    for (int32_t k = plan->member_starts[group] + plan->sizes[group]; k < plan->member_starts[group + 1]; k++)
      starts[plan->members[k] + 1]++;
  int32_t *next = accumulate_starts(system, starts, plan->kept_count), count = starts[plan->kept_count];
  int32_t *use_groups = new_indices(system, count), *use_slots = new_indices(system, count);
  for (int32_t group = 0; group < plan->group_count; group++) {
    for (int32_t k = plan->member_starts[group] + plan->sizes[group]; k < plan->member_starts[group + 1]; k++) {
      int32_t at = next[plan->members[k]]++;
      use_groups[at] = group;
      use_slots[at] = k - plan->member_starts[group];
    }
  }
  groups->use_starts = indices_on_device(system, starts, plan->kept_count + 1);
  groups->use_groups = indices_on_device(system, use_groups, count);
  groups->use_slots = indices_on_device(system, use_slots, count);
}

static void list_bands(System *system, const Elimination *plan, Groups *groups) {
  const Sparse *matrix = &((const SparseJacobian *)system->jacobian)->on_host;
  int32_t *starts = new_indices(system, plan->kept_count + 1), count = 0;
  for (int32_t kept = 0; kept < plan->kept_count; kept++) {
    int32_t column = plan->kept_columns[kept];
    bool joins = count && !system->machine->is_gpu && kept - starts[count - 1] < WIDEST_BAND &&
                 column == plan->kept_columns[kept - 1] + 1 && have_same_rows(matrix, column - 1, column);
    if (!joins) starts[count++] = kept;
  }
  starts[count] = plan->kept_count;
  groups->band_starts = indices_on_device(system, starts, count + 1);
  groups->band_count = count;
}

static Groups place_groups(System *system, const Elimination *plan) {
  int32_t count = plan->group_count, *panel_starts = new_indices(system, count + 1);
  for (int32_t group = 0; group < count; group++)
    panel_starts[group + 1] = panel_starts[group] + plan->sizes[group] * (plan->member_starts[group + 1] -
                                                                          plan->member_starts[group]);
  Groups groups = {
      .sizes = indices_on_device(system, plan->sizes, count),
      .member_starts = indices_on_device(system, plan->member_starts, count + 1),
      .members = indices_on_device(system, plan->members, plan->member_starts[count]),
      .slots = indices_on_device(system, plan->slots, ((const SparseJacobian *)system->jacobian)->count),
      .panel_starts = indices_on_device(system, panel_starts, count),
      .kept_columns = indices_on_device(system, plan->kept_columns, plan->kept_count),
      .kept_numbers = indices_on_device(system, plan->kept_numbers, system->columns),
      .panels = ON_DEVICE(system->machine, &system->memory, double, plan->panel_size),
      .kept_count = plan->kept_count};
  list_uses(system, plan, &groups);
  list_bands(system, plan, &groups);
  return groups;
}

// A GPU needs more teams than there are columns. Each then adds into a matrix of its own, which takes no atomic
// additions and so gives the same bits on every run.
static int64_t count_parts(const System *system, int64_t kept) {
  enum { WANTED_TEAMS = 8192, MAX_PARTS = 32, MAX_PART_ELEMENTS = 1 << 22 };
  if (!system->machine->is_gpu || !kept) return 1;
  return larger(1, smaller(smaller(WANTED_TEAMS / kept, MAX_PARTS), MAX_PART_ELEMENTS / (kept * kept)));
}

void use_schur(System *system) {
  static const LinearSolver solver = {factor, solve, 1e-13, false, invert_diagonal};
  Machine *machine = system->machine;
  Pool *pool = &system->memory;
  const Elimination *plan = plan_elimination(system);
  int64_t kept = plan->kept_count, elements = kept * kept;
  if (elements >= INT32_MAX || plan->panel_size >= INT32_MAX)
    fail(machine->context, RICCI_ERROR_MEMORY,
         "elimination leaves %d unknowns, which are too many for the solver 'schur': use 'sparse_cg'",
         plan->kept_count);
  Factors *factors = ON_HOST(machine, pool, Factors, 1);
  *factors = (Factors){.groups = place_groups(system, plan),
                       .group_count = plan->group_count,
                       .part_count = count_parts(system, kept),
                       .matrix = ON_DEVICE(machine, pool, double, elements),
                       .reduced = ON_DEVICE(machine, pool, double, kept),
                       .halfway = ON_DEVICE(machine, pool, double, plan->member_starts[plan->group_count]),
                       .work = plan->work,
                       .panel_size = (double)plan->panel_size};
  factors->parts = factors->part_count > 1 ? ON_DEVICE(machine, pool, double, (factors->part_count * elements))
                                           : factors->matrix;
  if (factors->groups.band_count < kept)
    factors->padding = ON_DEVICE(machine, pool, double, (PADDING_FOR_EACH * elements));
  system->factors = factors;
  system->solver = &solver;
}
