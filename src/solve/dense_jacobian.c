// The Jacobian as a full matrix: from the entries of a formula, or else column by column from products.
#include "solve/entries.h"
#include "solve/system.h"

#include "solve/kernels/dense_routines.h"

static int64_t tile_rows(const Machine *machine) { return machine->is_gpu ? 32 : 512; }

static void fill_from_entries(System *system, DenseJacobian *dense) {
  ricci_model *model = system->model;
  const int64_t *places = evaluate_places(model);
  int64_t tile = tile_rows(system->machine);
  evaluate_entries(model, dense->entries);
  clear_memory(system->machine, dense->matrix, sizeof(double) * (size_t)(system->rows * system->columns));
  Entries entries = {0};
  for (int number = 0; next_entries(model, &number, &entries);) {
    const Family *shape = &entries.shape;
    FamilyView family = {(char *)dense->entries + entries.first_entry * dtype_size(model->real),
                         shape->places_output < 0 ? NULL : places + entries.first_place,
                         shape->first_row,
                         shape->row_step,
                         shape->rows,
                         shape->width,
                         model->real == DTYPE_F32,
                         shape->places_vary_by_row};
    RUN_HEAVY(system->machine, add_family, divide_up(shape->rows, tile), (double)(tile * shape->width),
              dense->matrix + entries.first_column * system->rows, system->rows, tile, family);
  }
}

static void linearize(System *system) {
  DenseJacobian *dense = system->jacobian;
  if (dense->entries) {
    fill_from_entries(system, dense);
  } else {
    system->model->evaluator->prepare_products(system->model);
    for (int64_t column = 0; column < system->columns; column++) {
      set_unit_vector(system->machine, dense->unit, column, system->columns);
      model_times(system->model, dense->unit, dense->matrix + column * system->rows);
    }
  }
  if (system->weights)
    RUN_HEAVY(system->machine, weigh_column, system->columns, (double)system->rows, dense->matrix,
              system->weights, system->rows);
}

static void times(System *system, const double *vector, double *product) {
  const DenseJacobian *dense = system->jacobian;
  int64_t tile = tile_rows(system->machine);
  RUN_HEAVY(system->machine, dense_times, divide_up(system->rows, tile), (double)(tile * system->columns),
            product, dense->matrix, vector, system->rows, system->columns, tile);
}

static void transposed_times(System *system, const double *vector, double *product, double *squares) {
  const DenseJacobian *dense = system->jacobian;
  int64_t parts = dense->part_count, count = parts * system->columns;
  RUN_HEAVY(system->machine, dense_transposed_times, count, (double)system->rows / (double)parts,
            parts > 1 ? dense->parts : product, parts > 1 ? dense->parts + count : squares, dense->matrix,
            vector, system->rows, system->columns, parts);
  if (parts > 1) sum_parts(system->machine, product, dense->parts, parts, system->columns);
  if (parts > 1 && squares) sum_parts(system->machine, squares, dense->parts + count, parts, system->columns);
}

void use_dense_jacobian(System *system) {
  enum { LEAST_PART_ROWS = 4096, WANTED_ITEMS = 1024 };
  static const JacobianForm form = {linearize, times, transposed_times, true};
  Machine *machine = system->machine;
  ricci_model *model = system->model;
  Pool *pool = &system->memory;
  DenseJacobian *dense = ON_HOST(machine, pool, DenseJacobian, 1);
  *dense = (DenseJacobian){
      .part_count = larger(1, smaller(system->rows / LEAST_PART_ROWS, WANTED_ITEMS / system->columns))};
  dense->matrix = ON_DEVICE(machine, pool, double, ((double)system->rows * (double)system->columns));
  dense->parts = ON_DEVICE(machine, pool, double, 2 * dense->part_count * system->columns);
  if (has_entries(model))
    dense->entries = ON_DEVICE(machine, pool, char, (model->formula->entry_count * dtype_size(model->real)));
  else
    dense->unit = ON_DEVICE(machine, pool, double, system->columns);
  system->jacobian = dense;
  system->form = &form;
}
