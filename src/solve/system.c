// Choosing the form of the Jacobian and the solver, by what the formula shows and what each would cost.
#include "solve/system.h"

#include "solve/entries.h"
#include "solve/schur.h"
#include "solve/sparse_cholesky.h"

enum { KEPT_MIB = 256, MAX_QR_UNKNOWNS = 32, MAX_BUILT_IN_GPU_UNKNOWNS = 256 };
// A direct solver is taken at once if it costs no more than this many iterations of conjugate gradients.
enum { EXPECTED_ITERATIONS = 100, MOST_ITERATIONS = 2000 };
// In operations: QR is taken whatever the structure, and any direct solver whatever an iteration costs.
static const double SMALL_WORK = 4e6, CHEAP_WORK = 2e8;
// Below this share of entries, a Jacobian is stored as a sparse one.
static const double SPARSE_SHARE = 0.25;
// An operation through an index costs as much as this many in a dense matrix.
enum { SPARSE_SLOWNESS = 16 };
// Beside iterations, a sparse factor is this much cheaper than its work says. On a volume of 64,000 unknowns it
// ran twice as fast as counted, and a fit takes far fewer steps with it.
enum { PANEL_SPEED = 8 };
// What its analysis costs for each unknown, spread over the steps of a fit.
enum { ANALYSIS_WORK = 1000 };

static void release_system(void *system) { pool_release(&((System *)system)->memory); }

static System *clear_system(ricci_model *model) {
  if (!model->system) {
    System *system = NEW(&model->context, System, 1);
    context_own(&model->context, release_system, system);
    model->system = system;
  }
  System *system = model->system;
  pool_release(&system->memory);
  *system = (System){.model = model,
                     .machine = &model->machine,
                     .algebra = {.machine = &model->machine, .pool = &system->memory},
                     .rows = model->residuals,
                     .columns = model->unknowns,
                     .is_shared = has_ranks(&model->machine),
                     .most_iterations = MOST_ITERATIONS};
  return system;
}

void end_system(ricci_model *model) {
  if (model->system && model->system->memory.bytes > (size_t)KEPT_MIB << 20) clear_system(model);
}

static double room_for_jacobian(const System *system) {
  size_t limit = system->model->options.workspace_limit;
  return limit ? (double)limit : machine_memory_bytes(system->machine) / 4;
}

static double entry_count(const System *system) {
  return system->rows && has_entries(system->model) ? (double)system->model->formula->entry_count : 0;
}

// The libraries count in 32 bits.
static bool dense_fits(const System *system) {
  double elements = (double)system->rows * (double)system->columns;
  double side = (double)(system->is_shared ? system->columns : smaller(system->rows, system->columns));
  return elements + side * side < INT32_MAX &&
         sizeof(double) * (2 * elements + 2 * side * side + entry_count(system)) <= room_for_jacobian(system);
}

static bool sparse_fits(const System *system) {
  enum { BYTES_FOR_EACH_ENTRY = 64 };
  return has_entries(system->model) &&
         entry_count(system) + (double)(system->rows + system->columns) < INT32_MAX &&
         BYTES_FOR_EACH_ENTRY * entry_count(system) <= room_for_jacobian(system);
}

// Large factors without a library cost this many times more.
static double dense_slowness(System *system, int64_t side) {
  if (side <= MAX_BUILT_IN_GPU_UNKNOWNS || has_algebra_library(system->machine)) return 1;
  return system->machine->is_gpu ? INFINITY : 6;
}

// Notes the direct solver as the fallback, unless it is the better choice from the start.
static bool direct_pays(System *system, ricci_solver direct, double direct_work, double iteration_work) {
  double iterations = direct_work / iteration_work;
  if (direct_work <= CHEAP_WORK || iterations <= EXPECTED_ITERATIONS) return true;
  if (iterations <= MOST_ITERATIONS) {
    system->fallback = direct;
    system->most_iterations = (int64_t)iterations;
  }
  return false;
}

static ricci_solver choose_for_sparse(System *system) {
  const Elimination *elimination = plan_elimination(system);
  double kept = (double)elimination->kept_count, iteration_work = 2 * SPARSE_SLOWNESS * entry_count(system);
  double group_work = SPARSE_SLOWNESS * elimination->work,
         dense_work = kept * kept * kept / 6 * dense_slowness(system, (int64_t)kept);
  bool fits = kept * kept < INT32_MAX && elimination->panel_size < INT32_MAX &&
              sizeof(double) * (4 * kept * kept + (double)elimination->panel_size) <= room_for_jacobian(system);
  double work = fits ? group_work + dense_work : INFINITY;
  // A sparse factor saves only on what elimination leaves, so it is not analysed where that is the lesser part.
  double least_saving = fmax(fmax(group_work, SMALL_WORK), ANALYSIS_WORK * (double)system->columns);
  bool may_save = !system->machine->is_gpu && (!fits || dense_work > least_saving);
  double most_work = fmin(work, PANEL_SPEED * fmax(CHEAP_WORK, MOST_ITERATIONS * iteration_work));
  const Panels *panels = may_save ? plan_panels(system, most_work, room_for_jacobian(system)) : NULL;
  ricci_solver direct = panels ? RICCI_SOLVER_SPARSE_CHOLESKY : RICCI_SOLVER_SCHUR;
  return direct_pays(system, direct, panels ? panels->work / PANEL_SPEED : work, iteration_work)
             ? direct
             : RICCI_SOLVER_SPARSE_CG;
}

// All that decides here is the same on all ranks. Their patterns differ, which rules out elimination.
static ricci_solver choose(System *system) {
  Machine *machine = system->machine;
  double rows = total_of_ranks(machine, (double)system->rows), columns = (double)system->columns;
  double side = system->is_shared ? columns : fmin(rows, columns),
         entries = total_of_ranks(machine, entry_count(system));
  bool is_sparse =
      !on_any_rank(machine, system->rows && !sparse_fits(system)) && entries < SPARSE_SHARE * rows * columns;
  bool fits = !on_any_rank(machine, !dense_fits(system));
  if (fits &&
      ((rows + columns) * columns * columns <= SMALL_WORK || (columns <= MAX_QR_UNKNOWNS && !is_sparse)))
    return RICCI_SOLVER_QR;
  if (is_sparse && !system->is_shared) {
    use_sparse_jacobian(system);
    return choose_for_sparse(system);
  }
  // Nothing is known of callbacks, but that they read the unknowns and write the residuals.
  double iteration_work =
      is_sparse ? 2 * SPARSE_SLOWNESS * entries
                : fmax(total_of_ranks(machine, evaluation_work(system->model)), 100 * (rows + columns));
  double ranks = total_of_ranks(machine, 1),
         slowness = total_of_ranks(machine, dense_slowness(system, (int64_t)side)) / ranks;
  double work = (rows * columns * side / 2 + ranks * side * side * side / 6) * slowness +
                (entries > 0 ? 0 : columns * iteration_work / 2);
  if (fits && direct_pays(system, RICCI_SOLVER_CHOLESKY, work, iteration_work)) return RICCI_SOLVER_CHOLESKY;
  return is_sparse ? RICCI_SOLVER_SPARSE_CG : RICCI_SOLVER_MATRIX_FREE;
}

static bool is_for_sparse(ricci_solver kind) {
  return kind == RICCI_SOLVER_SCHUR || kind == RICCI_SOLVER_SPARSE_CG || kind == RICCI_SOLVER_SPARSE_CHOLESKY;
}

static void check_choice(System *system, ricci_solver kind) {
  Context *context = system->machine->context;
  bool is_sparse = is_for_sparse(kind);
  if (is_sparse && kind != RICCI_SOLVER_SPARSE_CG && system->is_shared)
    fail(context, RICCI_ERROR_ARGUMENT, "the solver '%s' does not work across ranks: use 'sparse_cg'",
         ricci_solver_name(kind));
  if (kind == RICCI_SOLVER_SPARSE_CHOLESKY && system->machine->is_gpu)
    fail(context, RICCI_ERROR_ARGUMENT,
         "the solver 'sparse_cholesky' runs only on the CPU: fit there, or use 'schur' or 'sparse_cg'");
  if (is_sparse && !system->rows) return;
  if (is_sparse && !has_entries(system->model))
    fail(context, RICCI_ERROR_ARGUMENT,
         "the solver '%s' needs a formula that shows where its Jacobian has entries, and this model does not",
         ricci_solver_name(kind));
  if (is_sparse ? !sparse_fits(system) : kind != RICCI_SOLVER_MATRIX_FREE && !dense_fits(system))
    fail(context, RICCI_ERROR_MEMORY,
         "the Jacobian is too large for the solver '%s' within %s: use 'matrix_free'", ricci_solver_name(kind),
         format_bytes(context, room_for_jacobian(system)));
}

static void linearize_nothing(System *system) { (void)system; }
static void times_nothing(System *system, const double *vector, double *product) {
  (void)system, (void)vector, (void)product;
}

static void give_zeros(System *system, const double *vector, double *product, double *squares) {
  (void)vector;
  clear_memory(system->machine, product, sizeof *product * (size_t)system->columns);
  if (squares) clear_memory(system->machine, squares, sizeof *squares * (size_t)system->columns);
}

// For a rank whose shard is empty.
static void use_no_rows(System *system) {
  static const JacobianForm form = {linearize_nothing, times_nothing, give_zeros, true};
  system->form = &form;
}

static void build(System *system, ricci_solver kind) {
  if (!system->rows)
    use_no_rows(system);
  else if (kind == RICCI_SOLVER_QR || kind == RICCI_SOLVER_CHOLESKY)
    use_dense_jacobian(system);
  else if (kind == RICCI_SOLVER_MATRIX_FREE)
    use_products(system);
  else if (!system->form)
    use_sparse_jacobian(system);
  if (kind == RICCI_SOLVER_SPARSE_CHOLESKY && !plan_panels(system, INFINITY, room_for_jacobian(system)))
    fail(system->machine->context, RICCI_ERROR_MEMORY,
         "the factor is too large for the solver 'sparse_cholesky' within %s: use 'sparse_cg'",
         format_bytes(system->machine->context, room_for_jacobian(system)));
  static void (*const solvers[])(System *) = {NULL,
                                              use_qr,
                                              use_cholesky,
                                              use_schur,
                                              use_conjugate_gradients,
                                              use_conjugate_gradients,
                                              use_sparse_cholesky};
  solvers[kind](system);
  system->is_sparse = is_for_sparse(kind);
  system->kind = kind;
}

System *find_system(ricci_model *model, ricci_solver asked) {
  System *system = model->system;
  if (system && !system->is_shared && !has_ranks(&model->machine) && system->kind && system->asked == asked &&
      (!system->is_sparse || keeps_its_pattern(system)))
    return system;
  system = clear_system(model);
  if (asked) check_choice(system, asked);
  build(system, asked ? asked : choose(system));
  system->asked = asked;
  return system;
}

System *find_jacobian(ricci_model *model, bool is_sparse) {
  System *system = model->system;
  if (system && system->form && system->form->is_stored && system->is_sparse == is_sparse &&
      (!is_sparse || keeps_its_pattern(system)))
    return system;
  system = clear_system(model);
  if (is_sparse && entry_count(system) + (double)(system->rows + system->columns) >= INT32_MAX)
    fail(&model->context, RICCI_ERROR_MEMORY, "a sparse Jacobian has fewer than 2^31 entries");
  (is_sparse ? use_sparse_jacobian : use_dense_jacobian)(system);
  return system;
}

void transposed_product(System *system, const double *vector, double *product, double *squares) {
  system->form->transposed_times(system, vector, product, squares);
  sum_over_ranks(system->machine, product, system->columns);
  if (squares) sum_over_ranks(system->machine, squares, system->columns);
}

bool poll_interrupt(System *system) {
  return on_any_rank(system->machine, system->is_interrupted && system->is_interrupted(system->state));
}

// The next call chooses anew, so that its result does not depend on this one.
void switch_to_fallback(System *system) {
  system->kind = RICCI_SOLVER_AUTO;
  system->asked = system->fallback;
  system->fallback = RICCI_SOLVER_AUTO;
  build(system, system->asked);
}
