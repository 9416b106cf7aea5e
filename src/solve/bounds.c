// Bounds on the unknowns.
#include "solve/search.h"

static double bound_at(const Search *search, const double *bounds, int64_t position, double otherwise) {
  double bound = bounds ? bounds[position] : otherwise;
  return search->model->is_single ? (double)(float)bound : bound;
}

static void check_bounds(Search *search, int64_t unknown, double start, double lower, double upper) {
  Context *context = &search->model->context;
  if (!(lower <= upper) || (lower == upper && isinf(lower)))
    fail(context, RICCI_ERROR_ARGUMENT, "the bounds of %s, %g and %g, leave it no value",
         unknown_name(search->model, unknown), lower, upper);
  if (lower < upper && (start < lower || start > upper))
    fail(context, RICCI_ERROR_ARGUMENT, "%s starts at %s, which is outside its bounds %s and %s",
         unknown_name(search->model, unknown), format_real(context, start), format_real(context, lower),
         format_real(context, upper));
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
      lower[i] = bound_at(search, options->lower, stretch->flat + k, -INFINITY);
      upper[i] = bound_at(search, options->upper, stretch->flat + k, INFINITY);
      check_bounds(search, i, start[i], lower[i], upper[i]);
      if (lower[i] == upper[i]) start[i] = lower[i];
      search->fixed += lower[i] == upper[i];
    }
  }
  size_t bytes = sizeof(double) * (size_t)count;
  copy_memory(machine, machine->device, search->lower, HOST, lower, bytes);
  copy_memory(machine, machine->device, search->upper, HOST, upper, bytes);
  if (search->fixed) copy_memory(machine, machine->device, search->point.unknowns, HOST, start, bytes);
  search->has_bounds = has_bounds;
}
