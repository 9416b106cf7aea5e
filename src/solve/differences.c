// The Jacobian of a model that gives only its values, from a parabola through three points for each unknown.
//
// No step suits all unknowns: the date of a peak needs one far below its size, and an offset near 0 one far
// above. The parabola tells. If it bends much for its slope, the step was too long or drowned in rounding.
#include "solve/differences.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MOST_SHORTENINGS = 5, MOST_LENGTHENINGS = 3 };
static const double STEP_RATIO = 1000;

// All in CPU memory.
typedef struct Differences {
  double *matrix; // column-major
  double *point, *asked, *centre, *near, *far, *column;
  float *narrow; // for a vector on its way to or from a float32 model
  bool is_known; // the matrix is that of `point`
} Differences;

static void download(ricci_model *model, double *to, const void *from, int64_t count) {
  float *narrow = model->real == DTYPE_F32 ? model->differences->narrow : NULL;
  copy_memory(&model->machine, HOST, narrow ? (void *)narrow : to, model->machine.device, from,
              (size_t)(count * dtype_size(model->real)));
  for (int64_t i = 0; narrow && i < count; i++) to[i] = narrow[i];
}

static void upload(ricci_model *model, void *to, const double *from, int64_t count) {
  float *narrow = model->real == DTYPE_F32 ? model->differences->narrow : NULL;
  for (int64_t i = 0; narrow && i < count; i++) narrow[i] = (float)from[i];
  copy_memory(&model->machine, model->machine.device, to, HOST, narrow ? (const void *)narrow : from,
              (size_t)(count * dtype_size(model->real)));
}

static Differences *make_differences(ricci_model *model) {
  Machine *machine = &model->machine;
  Pool *pool = &machine->memory;
  int64_t rows = model->residuals, size = model->layout->size;
  double elements = (double)rows * (double)model->unknowns;
  double room = model->options.workspace_limit ? (double)model->options.workspace_limit
                                               : machine_memory_bytes(machine) / 4;
  if (sizeof(double) * elements > room)
    fail(&model->context, RICCI_ERROR_MEMORY,
         "a Jacobian by differences would take %s: give the model derivatives, or write it as a formula",
         format_bytes(&model->context, sizeof(double) * elements));
  Differences *made = NEW(&model->context, Differences, 1);
  double **vectors[] = {&made->point, &made->asked, &made->centre, &made->near, &made->far, &made->column};
  for (int i = 0; i < COUNT_OF(vectors); i++) *vectors[i] = ON_HOST(machine, pool, double, larger(rows, size));
  made->narrow = ON_HOST(machine, pool, float, larger(rows, size));
  made->matrix = ON_HOST(machine, pool, double, elements);
  return made;
}

// One unknown.
typedef struct {
  ricci_model *model;
  int64_t position; // in the flat vector
  double value, lower, upper, epsilon;
} Probe;

// Gives how far the unknown really moved, or NaN if the residuals there are not finite.
static double evaluate_moved(const Probe *probe, double step, double *residuals) {
  ricci_model *model = probe->model;
  char *element = model->point + probe->position * dtype_size(model->real);
  double moved = model->real == DTYPE_F32 ? (float)(probe->value + step) : probe->value + step;
  upload(model, element, &moved, 1);
  model->evaluator->evaluate(model);
  upload(model, element, &probe->value, 1);
  download(model, residuals, model->values, model->residuals);
  for (int64_t i = 0; i < model->residuals; i++)
    if (!isfinite(residuals[i])) return NAN;
  return moved - probe->value;
}

// Sets `column`, and gives the share of it that may be wrong, to first order. Both points lie on one side where
// the other has a bound or no finite value.
static double fit_parabola(const Probe *probe, double step) {
  Differences *own = probe->model->differences;
  double above = probe->upper - probe->value, below = probe->value - probe->lower;
  // Many models have a pole or an edge at 0.
  if (probe->value > 0 && above >= 4 * step) below = fmin(below, probe->value);
  if (probe->value < 0 && below >= 4 * step) above = fmin(above, -probe->value);
  step = fmin(step, fmax(above, below) / 4);
  double near = above >= 2 * step ? evaluate_moved(probe, step, own->near) : NAN;
  double far = below >= 2 * step ? evaluate_moved(probe, -step, own->far) : NAN;
  if (isnan(near) && !isnan(far))
    near = evaluate_moved(probe, -2 * step, own->near);
  else if (isnan(far) && !isnan(near))
    far = evaluate_moved(probe, 2 * step, own->far);
  double slope = 0, bend = 0, size = 0;
  for (int64_t i = 0; i < probe->model->residuals; i++) {
    double first = (own->near[i] - own->centre[i]) / near, second = (own->far[i] - own->centre[i]) / far;
    own->column[i] = (first * far - second * near) / (far - near);
    slope = fmax(slope, fabs(own->column[i]));
    bend = fmax(bend, fabs(first - second));
    if (first != 0 || second != 0) size = fmax(size, fabs(own->centre[i]));
  }
  if (isnan(near + far) || near == 0 || far == 0 || near == far) return NAN;
  return slope > 0 ? (bend + probe->epsilon * size / step) / slope : bend > 0 ? DBL_MAX : INFINITY;
}

// Keeps the better column. The doubt is infinite for a step that changes nothing, and NaN for one that fails.
static double try_step(const Probe *probe, double step, double *column, double *least) {
  double doubt = fit_parabola(probe, step);
  if (doubt < *least || (isnan(*least) && !isnan(doubt))) {
    memcpy(column, probe->model->differences->column, sizeof *column * (size_t)probe->model->residuals);
    *least = doubt;
  }
  return doubt;
}

static void find_column(const Probe *probe, double *column) {
  double usual = cbrt(probe->epsilon), enough = 8 * usual, size = fabs(probe->value), least = NAN;
  for (int64_t i = 0; i < probe->model->residuals; i++) column[i] = probe->lower == probe->upper ? 0 : NAN;
  if (probe->lower == probe->upper) return;
  double first = size > 0 ? fmin(usual * fmax(size, 1), size / 8) : usual;
  double step = first, doubt = try_step(probe, step, column, &least);
  for (int i = 0; i < MOST_SHORTENINGS && !(least <= enough) && doubt != INFINITY; i++) {
    if (doubt > least && least < 1) break;
    step = fmax(step * fmax(usual / doubt, 1 / STEP_RATIO), 2 * probe->epsilon * size);
    doubt = try_step(probe, step, column, &least);
  }
  step = first;
  for (int i = 0; i < MOST_LENGTHENINGS && least > enough; i++) {
    step = fmax(step * fmin(least / usual, STEP_RATIO), usual);
    if ((size > 0 && step > fmax(size, 1) / 8) || try_step(probe, step, column, &least) != least) break;
  }
}

void forget_differences(ricci_model *model, const DLTensor *inputs) {
  (void)inputs;
  if (model->differences) model->differences->is_known = false;
}

void take_differences(ricci_model *model) {
  Differences *own = model->differences ? model->differences : (model->differences = make_differences(model));
  size_t bytes = sizeof(double) * (size_t)model->layout->size;
  download(model, own->asked, model->point, model->layout->size);
  if (own->is_known && !memcmp(own->asked, own->point, bytes)) return;
  own->is_known = false;
  memcpy(own->point, own->asked, bytes);
  model->evaluator->evaluate(model);
  download(model, own->centre, model->values, model->residuals);
  for (int64_t unknown = 0; unknown < model->unknowns; unknown++) {
    int64_t position = flat_position(model, unknown);
    Probe probe = {model,
                   position,
                   own->point[position],
                   model->lower ? model->lower[unknown] : -INFINITY,
                   model->lower ? model->upper[unknown] : INFINITY,
                   model->real == DTYPE_F32 ? FLT_EPSILON : DBL_EPSILON};
    find_column(&probe, own->matrix + unknown * model->residuals);
  }
  own->is_known = true;
}

void differences_times(ricci_model *model) {
  Differences *own = model->differences;
  download(model, own->asked, model->tangent, model->layout->size);
  memset(own->column, 0, sizeof(double) * (size_t)model->residuals);
  for (int64_t unknown = 0; unknown < model->unknowns; unknown++) {
    double factor = own->asked[flat_position(model, unknown)];
    const double *column = own->matrix + unknown * model->residuals;
    for (int64_t i = 0; factor != 0 && i < model->residuals; i++) own->column[i] += factor * column[i];
  }
  upload(model, model->values, own->column, model->residuals);
}

void differences_transposed_times(ricci_model *model) {
  Differences *own = model->differences;
  download(model, own->column, model->values, model->residuals);
  memset(own->asked, 0, sizeof(double) * (size_t)model->layout->size);
  for (int64_t unknown = 0; unknown < model->unknowns; unknown++) {
    const double *column = own->matrix + unknown * model->residuals;
    double sum = 0;
    for (int64_t i = 0; i < model->residuals; i++) sum += column[i] * own->column[i];
    own->asked[flat_position(model, unknown)] = sum;
  }
  upload(model, model->tangent, own->asked, model->layout->size);
}
