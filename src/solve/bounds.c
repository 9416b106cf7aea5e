// Bounds on the unknowns.
#include "solve/search.h"

static double bound_at(const ricci_model *model, const double *bounds, int64_t position, double otherwise) {
  double bound = bounds ? bounds[position] : otherwise;
  return model->is_single ? (double)(float)bound : bound;
}

void read_bounds(ricci_model *model, const ricci_fit_options *options, int64_t position, double start,
                 double *lower, double *upper) {
  Context *context = &model->context;
  double low = *lower = bound_at(model, options->lower, position, -INFINITY);
  double high = *upper = bound_at(model, options->upper, position, INFINITY);
  if (!(low <= high) || (low == high && isinf(low)))
    fail(context, RICCI_ERROR_ARGUMENT, "the bounds of %s, %g and %g, leave it no value",
         element_name(context, model->layout, position, model->base), low, high);
  if (low < high && (start < low || start > high))
    fail(context, RICCI_ERROR_ARGUMENT, "%s starts at %s, which is outside its bounds %s and %s",
         element_name(context, model->layout, position, model->base), format_real(context, start),
         format_real(context, low), format_real(context, high));
}

void take_bounds(Search *search) {
  Machine *machine = search->machine;
  const ricci_fit_options *options = &search->options;
  bool has_bounds = options->lower || options->upper;
  search->fixed = 0;
  if (!has_bounds && !search->has_bounds) return;
  search->has_bounds = true;
  int64_t count = search->columns;
  double *start = vector_on_host(search, search->point.unknowns, count);
  double *lower = ON_HOST(machine, &search->model->scratch, double, 2 * count), *upper = lower + count;
  FOR_EACH (stretch, search->model->stretches) {
    for (int64_t k = 0, i = stretch->unknown; k < stretch->size; k++, i++) {
      read_bounds(search->model, options, stretch->flat + k, start[i], &lower[i], &upper[i]);
      if (lower[i] == upper[i]) start[i] = lower[i];
      search->fixed += lower[i] == upper[i];
    }
  }
  search->model->lower = lower;
  search->model->upper = upper;
  size_t bytes = sizeof(double) * (size_t)count;
  copy_memory(machine, machine->device, search->lower, HOST, lower, bytes);
  copy_memory(machine, machine->device, search->upper, HOST, upper, bytes);
  if (search->fixed) copy_memory(machine, machine->device, search->point.unknowns, HOST, start, bytes);
  search->has_bounds = has_bounds;
}
