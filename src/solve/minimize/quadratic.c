#include "solve/minimize/quadratic.h"

#include <string.h>

void open_quadratic(Quadratic *model, Descent *descent) {
  Machine *machine = descent->machine;
  Pool *pool = &descent->model->scratch;
  int64_t n = descent->count;
  *model = (Quadratic){.count = n,
                       .host = {.context = machine->context,
                                .device = HOST,
                                .threads = machine->threads,
                                .vector_bytes = machine->vector_bytes}};
  model->algebra = (Algebra){.machine = &model->host, .pool = pool};
  double **vectors[] = {&model->point,    &model->sizes,    &model->scales,   &model->gradient,
                        &model->low,      &model->high,     &model->spare[0], &model->spare[1],
                        &model->spare[2], &model->spare[3], &model->spare[4], &model->spare[5],
                        &model->packed};
  model->hessian = ON_HOST(machine, pool, double, (2 * n + COUNT_OF(vectors)) * n);
  model->factor = model->hessian + n * n;
  for (int i = 0; i < COUNT_OF(vectors); i++) *vectors[i] = model->factor + (n + i) * n;
  model->members = ON_HOST(machine, pool, int64_t, n);
  model->is_free = ON_HOST(machine, pool, bool, 2 * n);
  model->was_free = model->is_free + n;
}

// An unknown with no curvature of its own, as each in x * y at 0, takes its scale from those it is coupled to.
static void choose_scales(Quadratic *model, bool limits_steps) {
  int64_t n = model->count;
  for (int64_t j = 0; j < n; j++) {
    const double *column = model->hessian + j * n;
    double own = fmax(fabs(column[j]), limits_steps ? fabs(model->gradient[j]) / model->sizes[j] : 0);
    for (int64_t i = 0; limits_steps && i < n; i++) {
      double coupling = fabs(column[i]), other = fabs(model->hessian[i * n + i]);
      if (model->is_free[i] && coupling > 2 * sqrt(fabs(column[j])) * sqrt(other))
        own = fmax(own, fmin(coupling * model->sizes[i] / model->sizes[j], coupling / other * coupling));
    }
    model->scales[j] = own > 1e-300 ? 1 / sqrt(own) : model->sizes[j];
  }
}

void form_quadratic(Quadratic *model, Descent *descent, bool limits_steps) {
  int64_t n = model->count;
  download(descent, model->point, descent->point.unknowns);
  download(descent, model->gradient, descent->point.gradient);
  download(descent, model->sizes, descent->travelled);
  download(descent, model->low, descent->lower);
  download(descent, model->high, descent->upper);
  for (int64_t i = 0; i < n; i++) {
    double x = model->point[i], slope = model->gradient[i], size = fmax(fabs(x), model->sizes[i]);
    model->sizes[i] = size > 0 ? size : 1;
    model->is_free[i] =
        model->low[i] < model->high[i] && (slope == 0 || x != (slope > 0 ? model->low[i] : model->high[i]));
  }
  form_hessian(&descent->loss, descent->point.unknowns, model->sizes, model->hessian);
  descent->summary.hessians++;
  // An infinite curvature, as that of x^1.5 at 0, is left to the trust region.
  for (double *entry = model->hessian; entry < model->hessian + n * n; entry++)
    *entry = isfinite(*entry * descent->unit) ? *entry * descent->unit : 0;
  choose_scales(model, limits_steps);
  for (int64_t j = 0; j < n; j++) {
    double scale = model->scales[j];
    for (int64_t i = 0; i < n; i++)
      model->hessian[j * n + i] = model->hessian[j * n + i] * scale * model->scales[i];
    model->gradient[j] *= scale;
    model->low[j] = (model->low[j] - model->point[j]) / scale;
    model->high[j] = (model->high[j] - model->point[j]) / scale;
  }
}

bool factor_shifted(Quadratic *model, double shift) {
  int64_t n = model->count, count = 0;
  stop_if_cancelled(&model->host);
  for (int64_t i = 0; i < n; i++)
    if (model->is_free[i]) model->members[count++] = i;
  model->member_count = count;
  for (int64_t j = 0; j < count; j++) {
    const double *column = model->hessian + model->members[j] * n;
    for (int64_t i = 0; i < count; i++) model->factor[j * count + i] = column[model->members[i]];
    model->factor[j * count + j] += shift;
  }
  if (count) cholesky_factor(&model->algebra, model->factor, count);
  for (int64_t j = 0; j < count; j++)
    if (!(model->factor[j * count + j] > 0)) return false;
  return true;
}

void solve_shifted(Quadratic *model, double *vector) {
  for (int64_t j = 0; j < model->member_count; j++) model->packed[j] = vector[model->members[j]];
  if (model->member_count) cholesky_solve(&model->algebra, model->factor, model->member_count, model->packed);
  memset(vector, 0, sizeof *vector * (size_t)model->count);
  for (int64_t j = 0; j < model->member_count; j++) vector[model->members[j]] = model->packed[j];
}

double dot(const double *left, const double *right, int64_t count) {
  double total = 0;
  FOR_LANES_SUMMING (i, 0, count, total) total += left[i] * right[i];
  return total;
}

double curvature_along(const Quadratic *model, const double *step, double *image) {
  int64_t n = model->count;
  for (int64_t j = 0; j < n; j++) image[j] = dot(model->hessian + j * n, step, n);
  return dot(step, image, n) / 2;
}

void find_softest(Quadratic *model, int seed, double *direction) {
  enum { ROUNDS = 3 };
  int64_t n = model->count;
  for (int64_t i = 0; i < n; i++) direction[i] = noise_at(((uint64_t)seed << 40) + (uint64_t)i);
  for (int round = 0; round < ROUNDS; round++) {
    solve_shifted(model, direction);
    double norm = sqrt(dot(direction, direction, n));
    for (int64_t i = 0; norm > 0 && i < n; i++) direction[i] /= norm;
  }
}
