// The errors of what follows from many fits. With C the covariance of a fit and J the slopes of a quantity, the
// variance is the sum over k of (J e_k)(J C e_k). One product with J serves all fits, since they share nothing.
#include "base/files.h"
#include "base/stack.h"
#include "runtime/options.h"
#include "solve/each/each.h"
#include "solve/report/quantiles.h"
#include "solve/report/result.h"

typedef struct {
  const ricci_each_call *given;
  ricci_model *quantity;
  const DLTensor *inputs;
  const ricci_band *given_band;

  ricci_each_call result;
  ricci_band band;
  ricci_params *point; // with the blocks frozen that are for the quantity
  double *covariance, *cost, *values, *variances;
  int64_t *dof, *owners; // the latter has the fit of each element of the quantity
} Request;

// The subscripts of an element of an output, which may be ragged.
static void find_subscripts(const DLTensor *packed, const ricci_rows *rows, int64_t number, int64_t *rows_at,
                            int64_t *subscripts) {
  int levels = ricci_rows_levels(rows);
  for (int axis = packed->ndim - 1; axis > 0; number /= packed->shape[axis--])
    subscripts[levels + axis] = number % packed->shape[axis];
  for (int level = levels; level > 0; rows = ricci_rows_outer(rows), number = rows_at[level--]) {
    const int64_t *offsets = ricci_rows_host_offsets(rows);
    while (offsets[rows_at[level] + 1] <= number) rows_at[level]++;
    subscripts[level] = number - offsets[rows_at[level]];
  }
  subscripts[0] = number;
}

static void find_owners(Context *context, void *argument) {
  const Request *request = argument;
  const ricci_each *each = request->result.each;
  const ricci_model *quantity = request->quantity;
  FitProgram own = program_of_fits(context, quantity, each->indices);
  for (int n = 0; n < own.indices.count; n++)
    if (fit_extent(&own, n) != fit_extent(&each->fit, n))
      fail(context, RICCI_ERROR_ARGUMENT, "the quantity does not have one part for each fit");
  FOR_EACH (variable, own.variables) {
    const FitAxes *axes = map_get(&own.independence.axes, *variable),
                  *fitted = axes_of_block(each, (*variable)->name);
    if (axes && fitted && memcmp(axes, fitted, sizeof *axes) != 0)
      fail(context, RICCI_ERROR_ARGUMENT,
           "the quantity counts the fits along another axis of '%s' than the fit did", (*variable)->name);
  }
  int64_t *owner = request->owners;
  for (int i = 0; i < own.program->outputs.count; i++) {
    const FitAxes *axes = map_get(&own.independence.axes, own.program->outputs.items[i]);
    int64_t rows_at[RICCI_MAX_RANK] = {0}, subscripts[RICCI_MAX_RANK] = {0};
    for (int64_t number = 0, count = element_count(&quantity->outputs[i]); number < count; number++, owner++) {
      find_subscripts(&quantity->outputs[i], ricci_model_output_rows(quantity, i), number, rows_at, subscripts);
      *owner = 0;
      for (int n = 0; n < own.indices.count; n++) *owner += subscripts[axes->of[n]] * fit_step(&own, n);
    }
  }
}

// Vectors in the layout of the parameters and of the quantity, in CPU memory and on the device.
typedef struct {
  double *tangent, *tangent_on_device, *product_on_device;
} Vectors;

static void fetch_values(ricci_model *quantity, const Vectors *vectors, double *to) {
  Machine *machine = &quantity->machine;
  convert_vector(machine, vectors->product_on_device, DTYPE_F64, quantity->values, quantity->real,
                 quantity->residuals);
  copy_memory(machine, HOST, to, machine->device, vectors->product_on_device,
              sizeof *to * (size_t)quantity->residuals);
}

// J times the unit vector of one unknown in each fit, or times that column of each covariance.
static void find_product(const Request *request, const Vectors *vectors, int column, bool is_unit,
                         double *product) {
  const ricci_each *each = request->result.each;
  ricci_model *quantity = request->quantity;
  Machine *machine = &quantity->machine;
  int64_t size = quantity->layout->size, count = each->fits.unknowns;
  for (int64_t fit = 0; fit < each->count; fit++)
    for (int k = 0; k < count; k++) {
      double entry = is_unit ? one_if(k == column) : request->covariance[(fit * count + column) * count + k];
      vectors->tangent[place_of_unknown(each, fit, k)] = isnan(entry) ? 0 : entry;
    }
  copy_memory(machine, machine->device, vectors->tangent_on_device, HOST, vectors->tangent,
              sizeof(double) * (size_t)size);
  convert_vector(machine, quantity->tangent, quantity->real, vectors->tangent_on_device, DTYPE_F64, size);
  quantity->evaluator->forward(quantity);
  fetch_values(quantity, vectors, product);
}

static void propagate(Context *context, void *argument) {
  Request *request = argument;
  ricci_model *quantity = request->quantity;
  Machine *machine = &quantity->machine;
  Pool *pool = &quantity->scratch;
  int64_t size = quantity->layout->size, rows = quantity->residuals,
          count = request->result.each->fits.unknowns;
  begin_call(quantity, request->point, request->inputs, request->result.each->model->machine.stream, NULL);
  request->owners = ON_HOST(machine, pool, int64_t, rows);
  require_ok(context, run_deep_job(find_owners, request, context->error));
  Vectors vectors = {ON_HOST(machine, pool, double, size), ON_DEVICE(machine, pool, double, size),
                     ON_DEVICE(machine, pool, double, rows)};
  request->values = ON_HOST(machine, pool, double, rows);
  double *variances = request->variances = ON_HOST(machine, pool, double, rows);
  double *slopes = ON_HOST(machine, pool, double, rows), *spreads = ON_HOST(machine, pool, double, rows);
  memset(vectors.tangent, 0, sizeof(double) * (size_t)size);
  memset(variances, 0, sizeof(double) * (size_t)rows);
  evaluate_despite_bounds(quantity);
  fetch_values(quantity, &vectors, request->values);
  quantity->evaluator->prepare_products(quantity);
  for (int k = 0; k < count; k++) {
    find_product(request, &vectors, k, true, slopes);
    find_product(request, &vectors, k, false, spreads);
    // An unknown without a variance spoils only what has a slope by it.
    for (int64_t i = 0; i < rows; i++)
      if (slopes[i] != 0)
        variances[i] +=
            slopes[i] * spreads[i] + 0 * request->covariance[(request->owners[i] * count + k) * count + k];
  }
}

// How many errors an interval reaches to either side.
typedef struct {
  int64_t dof;
  double reach;
} Reach;

static void write_band(Context *context, const Request *request) {
  enum { KEPT = 1024 };
  const ricci_band *band = &request->band;
  bool counts = is_poisson(request->result.each->model), knows_noise = counts || request->result.absolute_sigma;
  double level = band->level == 0 ? 0.95 : band->level;
  check_level(context, level);
  check_noise(context, counts, band->adds_noise ? band->sigma : NULL, request->quantity->residuals);
  Reach kept[KEPT] = {{0}};
  for (int64_t i = 0; i < request->quantity->residuals; i++) {
    int64_t fit = request->owners[i], dof = larger(0, request->dof[fit]);
    double value = request->values[i], variance = at_least(request->variances[i], 0) + 0 * request->cost[fit];
    double sigma = band->sigma ? band->sigma[i] : 1,
           scale = knows_noise ? 1 : 2 * request->cost[fit] / (double)dof;
    if (band->adds_noise) variance += counts ? value : scale * sigma * sigma;
    Reach *known = &kept[knows_noise ? 0 : dof % KEPT];
    if (known->reach == 0 || (!knows_noise && known->dof != dof))
      *known = (Reach){dof, knows_noise ? normal_reach(level) : student_reach(level, dof)};
    if (band->values) band->values[i] = value;
    if (band->errors) band->errors[i] = sqrt(variance);
    if (band->low) band->low[i] = value - known->reach * sqrt(variance);
    if (band->high) band->high[i] = value + known->reach * sqrt(variance);
  }
}

static void release_scratch(void *model) { pool_release(&((ricci_model *)model)->scratch); }

static void find_band(Context *context, void *argument) {
  Request *request = argument;
  const ricci_each_call *result = &request->result;
  take_options(context, &request->result, sizeof request->result, request->given);
  take_options(context, &request->band, sizeof request->band, request->given_band);
  const ricci_each *each = result->each;
  ricci_model *quantity = request->quantity;
  if (!each || !quantity || !quantity->formula || quantity == each->model)
    fail(context, RICCI_ERROR_ARGUMENT,
         "a band needs the fits, and for the quantity a formula's model of its own");
  if (!result->params || !same_layout(quantity->layout, result->params))
    fail(context, RICCI_ERROR_ARGUMENT, "the quantity was made for other parameters");
  request->point = copy_layout(context, quantity->layout);
  request->point->flat.data = result->params->flat.data;
  double count = (double)each->count, unknowns = each->fits.unknowns;
  request->covariance =
      allocate_large(context, sizeof(double) * count * unknowns * unknowns, "the covariances");
  request->cost = allocate_large(context, sizeof(double) * count, "the costs");
  request->dof = allocate_large(context, sizeof(int64_t) * count, "the degrees of freedom");
  ricci_each_results wanted = {sizeof wanted, request->cost, .dof = request->dof,
                               .covariance = request->covariance, .absolute_sigma = result->absolute_sigma};
  require_ok(context, ricci_each_errors(result->each, result->params, result->inputs, result->options, &wanted,
                                        context->error));
  context_own(context, release_scratch, quantity);
  require_ok(context, context_try(&quantity->context, propagate, request, context->error));
  write_band(context, request);
}

ricci_status ricci_each_band(const ricci_each_call *result, ricci_model *quantity, const DLTensor *inputs,
                             const ricci_band *band, ricci_error *error) {
  return run_job(find_band, &(Request){result, quantity, inputs, .given_band = band}, error);
}
