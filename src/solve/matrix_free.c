// A Jacobian that is never stored: only its products are known.
#include "solve/system.h"

enum { PROBES = 4 };

typedef struct {
  double *by_row, *by_column;
} Scratch;

static void linearize(System *system) { system->model->evaluator->prepare_products(system->model); }

static void times(System *system, const double *vector, double *product) {
  model_times(system->model, vector, product);
  if (system->weights) multiply_vectors(system->machine, product, product, system->weights, system->rows);
}

static void plain_transposed_times(System *system, const double *vector, double *product) {
  const Scratch *scratch = system->jacobian;
  if (system->weights)
    multiply_vectors(system->machine, scratch->by_row, vector, system->weights, system->rows);
  model_transposed_times(system->model, system->weights ? scratch->by_row : vector, product);
}

// For noise u of variance 1/3, the mean square of an element of J' u is a third of the squares of its column.
static void transposed_times(System *system, const double *vector, double *product, double *squares) {
  const Scratch *scratch = system->jacobian;
  plain_transposed_times(system, vector, product);
  if (!squares) return;
  clear_memory(system->machine, squares, sizeof(double) * (size_t)system->columns);
  for (int probe = 0; probe < PROBES; probe++) {
    set_noise(system->machine, scratch->by_row, probe, system->rows);
    plain_transposed_times(system, scratch->by_row, scratch->by_column);
    add_squares(system->machine, squares, 3.0 / PROBES, scratch->by_column, system->columns);
  }
}

void use_products(System *system) {
  static const JacobianForm form = {linearize, times, transposed_times, false};
  Scratch *scratch = ON_HOST(system->machine, &system->memory, Scratch, 1);
  scratch->by_row = ON_DEVICE(system->machine, &system->memory, double, system->rows);
  scratch->by_column = ON_DEVICE(system->machine, &system->memory, double, system->columns);
  system->jacobian = scratch;
  system->form = &form;
}
