#include "solve/sparse_jacobian.h"

#include <stdlib.h>
#include <string.h>

#include "solve/entries.h"

#include "solve/kernels/sparse_routines.h"

int32_t *new_indices(System *system, int64_t count) {
  return memset(ON_HOST(system->machine, &system->memory, int32_t, count), 0, sizeof(int32_t) * (size_t)count);
}

const int32_t *indices_on_device(System *system, const int32_t *indices, int64_t count) {
  if (!system->machine->is_gpu) return indices;
  return pool_upload(system->machine, &system->memory, indices, sizeof *indices * (size_t)count);
}

int32_t *accumulate_starts(System *system, int32_t *starts, int64_t count) {
  int32_t *next = ON_HOST(system->machine, &system->memory, int32_t, count);
  for (int64_t i = 0; i < count; i++) {
    next[i] = starts[i];
    starts[i + 1] += starts[i];
  }
  return next;
}

bool have_same_rows(const Sparse *matrix, int32_t column, int32_t other) {
  size_t bytes = sizeof(int32_t) * (size_t)column_length(matrix, column);
  return column_length(matrix, column) == column_length(matrix, other) &&
         memcmp(rows_of(matrix, column), rows_of(matrix, other), bytes) == 0;
}

// Each entry as its column in the high half and its number in the low, so that a row sorts as integers.
static uint64_t *list_by_rows(System *system, const int64_t *places, int32_t *row_starts, Pool *scratch) {
  const ricci_model *model = system->model;
  uint64_t *listed = ON_HOST(system->machine, scratch, uint64_t, model->formula->entry_count);
  Entries entries = {0};
  for (int number = 0; next_entries(model, &number, &entries);)
    for (int64_t row = 0; row < entries.shape.rows; row++)
      row_starts[entries.shape.first_row + row * entries.shape.row_step + 1] += (int32_t)entries.shape.width;
  int32_t *next = accumulate_starts(system, row_starts, system->rows);
  entries = (Entries){0};
  for (int number = 0; next_entries(model, &number, &entries);) {
    const Family shape = entries.shape;
    for (int64_t k = 0, entry = 0; k < shape.width; k++) {
      for (int64_t row = 0; row < shape.rows; row++, entry++) {
        int64_t place =
            shape.places_output < 0 ? 0 : places[entries.first_place + (shape.places_vary_by_row ? entry : k)];
        listed[next[shape.first_row + row * shape.row_step]++] =
            (uint64_t)(entries.first_column + place) << 32 | (uint64_t)(entries.first_entry + entry);
      }
    }
  }
  return listed;
}

static int compare_entries(const void *a, const void *b) {
  return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void sort_row(uint64_t *row, int32_t count) {
  enum { MAX_INSERTED = 32 };
  if (count > MAX_INSERTED) qsort(row, (size_t)count, sizeof *row, compare_entries);
  for (int32_t i = 1; i < count; i++) {
    uint64_t entry = row[i];
    int32_t at = i;
    for (; at > 0 && row[at - 1] > entry; at--) row[at] = row[at - 1];
    row[at] = entry;
  }
}

static void compress_rows(System *system, SparseJacobian *sparse) {
  int64_t entry_count = system->model->formula->entry_count;
  int32_t *row_starts = new_indices(system, system->rows + 1), count = 0;
  uint64_t *listed = list_by_rows(system, sparse->places, row_starts, &system->model->scratch);
  int32_t *columns = ON_HOST(system->machine, &system->memory, int32_t, entry_count);
  int32_t *sources = ON_HOST(system->machine, &system->memory, int32_t, entry_count);
  int32_t *source_starts = ON_HOST(system->machine, &system->memory, int32_t, entry_count + 1);
  for (int64_t row = 0, k = 0; row < system->rows; row++) {
    sort_row(listed + k, row_starts[row + 1] - (int32_t)k);
    for (int32_t first = count; k < row_starts[row + 1]; k++) {
      sources[k] = (int32_t)(listed[k] & UINT32_MAX);
      if (count > first && columns[count - 1] == (int32_t)(listed[k] >> 32)) continue;
      source_starts[count] = (int32_t)k;
      columns[count++] = (int32_t)(listed[k] >> 32);
    }
    row_starts[row + 1] = count;
  }
  pool_release(&system->model->scratch);
  source_starts[count] = (int32_t)entry_count;
  sparse->count = count;
  sparse->on_host = (Sparse){.row_starts = row_starts, .columns = columns};
  sparse->sources = indices_on_device(system, sources, entry_count);
  sparse->source_starts = count < entry_count ? indices_on_device(system, source_starts, count + 1) : NULL;
}

static void index_by_columns(System *system, SparseJacobian *sparse) {
  Sparse *matrix = &sparse->on_host;
  int32_t *starts = new_indices(system, system->columns + 1);
  int32_t *entries = ON_HOST(system->machine, &system->memory, int32_t, sparse->count);
  int32_t *rows = ON_HOST(system->machine, &system->memory, int32_t, sparse->count);
  for (int64_t k = 0; k < sparse->count; k++) starts[matrix->columns[k] + 1]++;
  int32_t *next = accumulate_starts(system, starts, system->columns);
  for (int32_t row = 0; row < system->rows; row++) {
    for (int32_t k = matrix->row_starts[row]; k < matrix->row_starts[row + 1]; k++) {
      int32_t at = next[matrix->columns[k]]++;
      entries[at] = k;
      rows[at] = row;
    }
  }
  *matrix = (Sparse){matrix->row_starts, matrix->columns, starts, entries, rows, NULL};
}

static int64_t *places_on_host(System *system, Pool *pool) {
  int64_t count = system->model->formula->place_count, *copy = ON_HOST(system->machine, pool, int64_t, count);
  copy_memory(system->machine, HOST, copy, system->machine->device, evaluate_places(system->model),
              sizeof *copy * (size_t)count);
  return copy;
}

bool keeps_its_pattern(System *system) {
  const FormulaModel *formula = system->model->formula;
  if (!formula->partials.places_read_data) return true;
  const int64_t *places = system->machine->is_gpu ? places_on_host(system, &system->model->scratch)
                                                  : evaluate_places(system->model);
  const SparseJacobian *sparse = system->jacobian;
  return memcmp(places, sparse->places, sizeof *places * (size_t)formula->place_count) == 0;
}

static double entries_for_each(const System *system, int64_t count) {
  return 1 + 2 * (double)((const SparseJacobian *)system->jacobian)->count / (double)count;
}

static void linearize(System *system) {
  const SparseJacobian *sparse = system->jacobian;
  evaluate_entries(system->model, sparse->entries);
  RUN_HEAVY(system->machine, gather_row, system->rows, entries_for_each(system, system->rows),
            sparse->on_device, sparse->entries, sparse->source_starts, sparse->sources, system->weights,
            system->model->real == DTYPE_F32);
}

static void times(System *system, const double *vector, double *product) {
  const SparseJacobian *sparse = system->jacobian;
  RUN_HEAVY(system->machine, sparse_times, system->rows, entries_for_each(system, system->rows), product,
            sparse->on_device, vector);
}

static void transposed_times(System *system, const double *vector, double *product, double *squares) {
  const SparseJacobian *sparse = system->jacobian;
  RUN_HEAVY(system->machine, sparse_transposed_times, system->columns,
            entries_for_each(system, system->columns), product, squares, sparse->on_device, vector);
}

void use_sparse_jacobian(System *system) {
  static const JacobianForm form = {linearize, times, transposed_times, true};
  const ricci_model *model = system->model;
  SparseJacobian *sparse = ON_HOST(system->machine, &system->memory, SparseJacobian, 1);
  *sparse = (SparseJacobian){.places = places_on_host(system, &system->memory)};
  compress_rows(system, sparse);
  index_by_columns(system, sparse);
  const Sparse *host = &sparse->on_host;
  sparse->on_device = (Sparse){indices_on_device(system, host->row_starts, system->rows + 1),
                               indices_on_device(system, host->columns, sparse->count),
                               indices_on_device(system, host->column_starts, system->columns + 1),
                               indices_on_device(system, host->entries, sparse->count),
                               indices_on_device(system, host->rows, sparse->count),
                               ON_DEVICE(system->machine, &system->memory, double, sparse->count)};
  sparse->entries = ON_DEVICE(system->machine, &system->memory, char,
                              (model->formula->entry_count * dtype_size(model->real)));
  system->jacobian = sparse;
  system->form = &form;
  system->is_sparse = true;
}
