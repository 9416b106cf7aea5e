// The start of a search, and its points.
#include "solve/search.h"

#include <float.h>

#include "runtime/options.h"
#include "solve/formula_model.h"
#include "solve/gauges.h"

#include "solve/kernels/point_routines.h"

// The scale of an unknown follows the size of its column, but falls only so fast.
static const double SCALE_MEMORY = 0.1;
// That scale alone lets an unknown with a small column run off to where it has no effect, and no slope leads
// back. So in small models, whose starting values tell their sizes, a change by that size is priced at this
// many costs or more.
static const double PRICE_OF_DOUBLING = 20;
static const double NOTABLE_FALL = 1e-4;

static Search *make_search(ricci_model *model) {
  Machine *machine = &model->machine;
  Search *search = NEW(&model->context, Search, 1);
  *search = (Search){.model = model, .machine = machine, .rows = model->residuals, .columns = model->unknowns};
  double **by_column[] = {&search->point.unknowns,
                          &search->trial.unknowns,
                          &search->corrected.unknowns,
                          &search->start,
                          &search->travelled,
                          &search->settled,
                          &search->offset_sizes,
                          &search->lower,
                          &search->upper,
                          &search->gradient,
                          &search->squares,
                          &search->largest_squares,
                          &search->recent_squares,
                          &search->levelled,
                          &search->even,
                          &search->held,
                          &search->damping,
                          &search->solution,
                          &search->step,
                          &search->pinned,
                          &search->spare,
                          &search->best.unknowns,
                          &search->pull};
  double **by_row[] = {&search->point.residuals, &search->trial.residuals, &search->corrected.residuals,
                       &search->weights,         &search->weighted,        &search->product,
                       &search->best.residuals};
  int64_t columns = round_up(search->columns, 8), rows = round_up(search->rows, 8);
  double *memory =
      ON_DEVICE(machine, &machine->memory, double, COUNT_OF(by_column) * columns + COUNT_OF(by_row) * rows);
  for (int i = 0; i < COUNT_OF(by_column); i++, memory += columns) *by_column[i] = memory;
  for (int i = 0; i < COUNT_OF(by_row); i++, memory += rows) *by_row[i] = memory;
  search->epsilon = model->is_single ? FLT_EPSILON : DBL_EPSILON;
  search->has_bounds = true;
  return search;
}

void check_fit_options(ricci_model *model, ricci_fit_options *options) {
  Context *context = &model->context;
  const struct {
    const char *name;
    double value;
  } amounts[] = {{"loss_scale", options->loss_scale},
                 {"max_iterations", options->max_iterations},
                 {"cost_tolerance", options->cost_tolerance},
                 {"step_tolerance", options->step_tolerance},
                 {"target_cost", options->target_cost}};
  for (int i = 0; i < COUNT_OF(amounts); i++)
    if (!(amounts[i].value >= 0 && isfinite(amounts[i].value)))
      fail(context, RICCI_ERROR_ARGUMENT, "%s must be positive and finite, not %g", amounts[i].name,
           amounts[i].value);
  if (!ricci_loss_name(options->loss)) fail(context, RICCI_ERROR_ARGUMENT, "there is no such loss");
  if (!ricci_solver_name(options->solver)) fail(context, RICCI_ERROR_ARGUMENT, "there is no such solver");
  if (options->loss == RICCI_LOSS_POISSON && !is_poisson(model))
    fail(context, RICCI_ERROR_ARGUMENT,
         "Poisson's loss needs a model, as in 'counts[i] ~ ...', with residuals that were made for it");
  if (options->loss == RICCI_LOSS_POISSON) options->loss = RICCI_LOSS_LINEAR;
  if (options->loss_scale == 0) options->loss_scale = 1;
}

double *vector_on_host(Search *search, const double *vector, int64_t count) {
  double *copy = ON_HOST(search->machine, &search->model->scratch, double, count);
  copy_memory(search->machine, HOST, copy, search->machine->device, vector, sizeof *copy * (size_t)count);
  return copy;
}

// The position of the first element that is not finite, or -1.
static int64_t find_not_finite(Search *search, const double *vector, int64_t count, double *value) {
  const double *copy = vector_on_host(search, vector, count);
  for (int64_t i = 0; i < count; i++)
    if (!isfinite(*value = copy[i])) return i;
  return -1;
}

static const char *spelled(double value) { return isnan(value) ? "nan" : value > 0 ? "inf" : "-inf"; }

static _Noreturn void fail_on_start(Search *search) {
  ricci_model *model = search->model;
  double value = 0;
  int64_t at = find_not_finite(search, search->point.residuals, search->rows, &value);
  // A rank with nothing to report hears here from one that has.
  if (at < 0) total_of_ranks(search->machine, 0);
  if (at < 0)
    fail(&model->context, RICCI_ERROR_ARGUMENT, "the sum of the squared residuals overflows at the start");
  blame_data(model, false);
  fail(&model->context, RICCI_ERROR_ARGUMENT,
       "the residual %s is %s at the start, and is the first that is not finite: check the data and the "
       "starting values%s",
       residual_name(model, at), spelled(value),
       is_poisson(model) ? ". Under Poisson's loss the prediction must be positive" : "");
}

void refuse_underflow(Search *search) {
  const double *residuals =
      search->point.cost == 0 ? vector_on_host(search, search->point.residuals, search->rows) : NULL;
  for (int64_t i = 0; residuals && i < search->rows; i++)
    if (residuals[i] != 0)
      fail(&search->model->context, RICCI_ERROR_ARGUMENT,
           "the residual %s is %g at the start, and its square underflows: scale the residuals up",
           residual_name(search->model, i), residuals[i]);
}

void fail_on_derivative(Search *search) {
  double value;
  int64_t at = find_not_finite(search, search->squares, search->columns, &value);
  if (at < 0) at = larger(0, find_not_finite(search, search->gradient, search->columns, &value));
  fail(&search->model->context, RICCI_ERROR_ARGUMENT, "the derivative by %s is not finite at these parameters",
       unknown_name(search->model, at));
}

// Each rank takes every decision by itself, so they must start out alike.
static void compare_ranks(Search *search) {
  Machine *machine = search->machine;
  const ricci_model *model = search->model;
  const ricci_fit_options *options = &search->options;
  size_t bytes = sizeof(double) * (size_t)search->columns;
  require_same_on_ranks(machine, hash_on_device(machine, 0, search->point.unknowns, bytes), "their parameters");
  const double settings[] = {
      options->loss,           options->loss_scale,     options->solver,      options->max_iterations,
      options->cost_tolerance, options->step_tolerance, options->target_cost, options->without_acceleration,
      options->without_detour, search->has_bounds,      machine->is_gpu,      model->real,
      model->is_single};
  uint64_t hash = hash_on_device(machine, hash_bytes(0, settings, sizeof settings), search->lower, bytes);
  require_same_on_ranks(machine, hash_on_device(machine, hash, search->upper, bytes),
                        "the options, the bounds, the type or the kind of device of their fit");
}

static Loss loss_of(const Search *search) {
  return (Loss){(int)search->options.loss, search->options.loss_scale};
}

// From the values of the model. A rank that has none still takes part in the sum.
static void take_residuals(Search *search, Point *point, bool has_values) {
  ricci_model *model = search->model;
  Machine *machine = search->machine;
  if (model->real == DTYPE_F32)
    RUN_SUMMING(machine, single_residuals, search->rows, SLOT_COST, point->residuals,
                (const float *)model->values);
  else
    RUN_SUMMING(machine, double_residuals, search->rows, SLOT_COST, point->residuals,
                (const double *)model->values);
  if (search->options.loss)
    RUN_SUMMING(machine, robust_cost, search->rows, SLOT_COST, point->residuals, loss_of(search));
  point->size = search->is_on_detour ? size_under_pull(search, point->unknowns) : 0;
  point->misfit = total_of_ranks(machine, has_values ? fetch_sums(machine, SLOT_COST).of[0] : INFINITY) / 2;
  point->cost = point->misfit + search->decay * point->size;
  search->evaluations++;
}

Search *begin_search(ricci_model *model, const ricci_params *params, const DLTensor *inputs,
                     const ricci_fit_options *options) {
  if (!model->search) model->search = make_search(model);
  Search *search = model->search;
  take_options(&model->context, &search->options, sizeof search->options, options);
  check_fit_options(model, &search->options);
  join_ranks(search->machine, search->options.ranks);
  begin_call(model, params, inputs, search->options.stream, search->point.unknowns);
  take_bounds(search);
  if (has_ranks(search->machine)) compare_ranks(search);
  search->all_rows = total_of_ranks(search->machine, (double)search->rows);
  if (search->all_rows == 0) fail(&model->context, RICCI_ERROR_ARGUMENT, "there are no residuals");
  double counted = search->all_rows;
  if (model->formula && model->formula->comparison && model->formula->comparison->omits_missing)
    counted -= total_of_ranks(search->machine, (double)count_omitted(model));
  if (counted == 0) fail(&model->context, RICCI_ERROR_ARGUMENT, "there are no residuals: all data are missing");
  search->dof = (int64_t)counted - (search->columns - search->fixed);
  copy_vector(search->machine, search->start, search->point.unknowns, search->columns);
  double *zeros[] = {search->largest_squares, search->recent_squares, search->travelled, search->offset_sizes};
  for (int i = 0; i < COUNT_OF(zeros); i++)
    clear_memory(search->machine, zeros[i], sizeof(double) * (size_t)search->columns);
  search->settled_cost = INFINITY;
  search->evaluations = 0;
  search->is_on_detour = false;
  search->decay = 0;
  set_point(model, search->point.unknowns);
  model->evaluator->evaluate(model);
  take_residuals(search, &search->point, true);
  if (!isfinite(search->point.cost)) fail_on_start(search);
  System *system = search->system = find_system(model, search->options.solver);
  system->iterations = 0;
  system->guess = NULL;
  system->was_interrupted = system->is_hasty = false;
  system->is_interrupted = search->options.is_interrupted;
  system->state = search->options.state;
  return search;
}

ricci_status try_search(ricci_model *model, void (*job)(Context *, void *), void *argument,
                        const ricci_fit_options *options, ricci_error *error) {
  const ricci_ranks *ranks =
      options && options->size > offsetof(ricci_fit_options, ranks) ? options->ranks : NULL;
  if (!model && ranks) return ricci_ranks_check(ranks, "the model is NULL", error);
  if (!model) return report(error, RICCI_ERROR_ARGUMENT, "the model is NULL");
  // Ranks agree to stop between steps, so none may leave in the middle of one.
  ricci_cancel_check outer = ricci_set_cancel_check((ricci_cancel_check){0});
  bool has_own_check =
      !outer.is_cancelled && options && options->size > offsetof(ricci_fit_options, is_interrupted);
  if (!ranks)
    ricci_set_cancel_check(has_own_check ? (ricci_cancel_check){options->is_interrupted, options->state}
                                         : outer);
  ricci_status status = try_with_ranks(&model->context, job, argument, ranks, true, error);
  ricci_set_cancel_check(outer);
  end_system(model);
  return status;
}

static void evaluate_model(Context *context, void *model) {
  (void)context;
  ((ricci_model *)model)->evaluator->evaluate(model);
}

void evaluate_point(Search *search, Point *point) {
  ricci_model *model = search->model;
  ricci_error error;
  set_point(model, point->unknowns);
  ricci_status status = context_try(&model->context, evaluate_model, model, &error);
  if (status && status != RICCI_ERROR_BOUNDS) fail(&model->context, status, "%s", error.message);
  take_residuals(search, point, !status);
}

// A residual is uncertain by about what the rounding of the unknowns does to it.
static double cost_rounding(const Search *search, double scaled_squares) {
  double cost = search->point.cost, spread = search->epsilon * sqrt(scaled_squares);
  return 4 * (search->epsilon * cost + spread * sqrt(2 * cost / search->all_rows)) + spread * spread;
}

bool linearize_point(Search *search, bool for_covariance) {
  Machine *machine = search->machine;
  System *system = search->system;
  if (search->options.loss)
    RUN(machine, weigh_residuals, search->rows, search->weights, search->weighted, search->point.residuals,
        loss_of(search), for_covariance);
  system->weights = search->options.loss ? search->weights : NULL;
  search->target = search->options.loss ? search->weighted : search->point.residuals;
  set_point(search->model, search->point.unknowns);
  system->form->linearize(system);
  // Estimating the squares costs as much as a short step, and a detour uses them only to precondition.
  transposed_product(system, search->target, search->gradient, search->is_on_detour ? NULL : search->squares);
  if (search->is_on_detour) add_decay_to_gradient(search);
  system->is_new = true;
  bool has_fallen = search->point.cost < (1 - NOTABLE_FALL) * search->settled_cost;
  if (has_fallen) search->settled_cost = search->point.cost;
  search->slight_gains =
      has_fallen ? 0 : search->slight_gains + (search->point.cost < search->last_cost - search->rounding);
  search->last_cost = search->point.cost;
  Scales scales = {search->largest_squares,
                   search->recent_squares,
                   search->travelled,
                   search->settled,
                   search->start,
                   search->offset_sizes,
                   SCALE_MEMORY,
                   system->kind == RICCI_SOLVER_QR ? PRICE_OF_DOUBLING * search->point.cost : 0,
                   has_fallen};
  RUN_SUMMING(machine, survey_unknowns, search->columns, SLOT_POINT, search->held, scales,
              search->point.unknowns, search->gradient, search->squares, search->lower, search->upper);
  Sums sums = fetch_sums(machine, SLOT_POINT);
  search->rounding = cost_rounding(search, sums.of[0]);
  search->noise = fmin(search->rounding, sqrt(search->epsilon) * search->point.cost);
  search->vanished = sums.of[2];
  search->motion = sums.of[3];
  return sums.of[1] == 0;
}

// In a dense model, or with unknowns to spare, the elements of a block stand in for each other, and one with a
// small column would be asked for a long step. There no scale falls below the mean of its block.
const double *usual_scales(Search *search) {
  const ricci_model *model = search->model;
  System *system = search->system;
  bool keeps_scales =
      system->kind == RICCI_SOLVER_QR || (system->is_sparse && search->all_rows >= (double)search->columns);
  if (keeps_scales && system->kind == RICCI_SOLVER_SPARSE_CHOLESKY) {
    level_gauges(system, search->recent_squares, search->levelled);
    return search->levelled;
  }
  if (keeps_scales) return search->recent_squares;
  for (int i = 0; i < model->layout->blocks.count; i++) {
    int64_t first = model->first_unknown[i], size = model->layout->blocks.items[i].size;
    if (first < 0 || !size) continue;
    RUN_SUMMING(search->machine, add_scales, size, SLOT_OTHER, search->squares + first);
    RUN(search->machine, level_scales, size, search->levelled + first, search->recent_squares + first,
        search->machine->sums + SLOT_OTHER);
  }
  return search->levelled;
}
