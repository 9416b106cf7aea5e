// Which unknowns are eliminated: greedily, those that the fewest residuals read.
#include <stdlib.h>
#include <string.h>

#include "solve/schur.h"

typedef struct {
  System *system;
  const Sparse *matrix;
  Elimination *result;
  int32_t *own_columns, own_count; // of all groups, one after the other
  int32_t *row_is_taken;
} Planner;

static const int32_t *columns_by_length(System *system, const Sparse *matrix) {
  int32_t *starts = new_indices(system, system->rows + 2), *order = new_indices(system, system->columns);
  for (int32_t column = 0; column < system->columns; column++) starts[column_length(matrix, column) + 1]++;
  int32_t *next = accumulate_starts(system, starts, system->rows + 1);
  for (int32_t column = 0; column < system->columns; column++)
    order[next[column_length(matrix, column)]++] = column;
  return order;
}

static void add_to_group(Planner *planner, int32_t column) {
  planner->result->kept_numbers[column] = -1;
  planner->result->sizes[planner->result->group_count]++;
  planner->own_columns[planner->own_count++] = column;
}

static void try_group(Planner *planner, int32_t column) {
  const Sparse *matrix = planner->matrix;
  Elimination *result = planner->result;
  const int32_t *rows = rows_of(matrix, column), length = column_length(matrix, column);
  for (int32_t k = 0; k < length; k++)
    if (planner->row_is_taken[rows[k]]) return;
  for (int32_t k = 0; k < length; k++) planner->row_is_taken[rows[k]] = true;
  add_to_group(planner, column);
  for (int32_t k = length ? matrix->row_starts[*rows] : 0; length && k < matrix->row_starts[*rows + 1]; k++) {
    int32_t other = matrix->columns[k];
    if (other != column && result->sizes[result->group_count] < MAX_GROUP_SIZE &&
        have_same_rows(matrix, column, other))
      add_to_group(planner, other);
  }
  result->group_count++;
}

static int compare_numbers(const void *a, const void *b) { return *(const int32_t *)a - *(const int32_t *)b; }

// Returns their number. `slot_of` is -1 for every column before, and holds the slots of the members after.
static int32_t list_members(const Planner *planner, const int32_t *own, int32_t size, int32_t *members,
                            int32_t *slot_of) {
  const Sparse *matrix = planner->matrix;
  const Elimination *result = planner->result;
  int32_t count = 0;
  bool is_sorted = true;
  for (; count < size; count++) slot_of[members[count] = own[count]] = count;
  for (const int32_t *row = rows_of(matrix, *own); row < rows_of(matrix, *own + 1); row++) {
    for (int32_t k = matrix->row_starts[*row]; k < matrix->row_starts[*row + 1]; k++) {
      int32_t column = matrix->columns[k];
      if (slot_of[column] >= 0) continue;
      is_sorted &= count == size || members[count - 1] < result->kept_numbers[column];
      members[slot_of[column] = count++] = result->kept_numbers[column];
    }
  }
  if (!is_sorted) qsort(members + size, (size_t)(count - size), sizeof *members, compare_numbers);
  for (int32_t slot = size; slot < count; slot++) slot_of[result->kept_columns[members[slot]]] = slot;
  return count;
}

static void describe_groups(const Planner *planner, int64_t entry_count) {
  System *system = planner->system;
  const Sparse *matrix = planner->matrix;
  Elimination *result = planner->result;
  int32_t *slot_of =
      memset(new_indices(system, system->columns), -1, sizeof(int32_t) * (size_t)system->columns);
  const int32_t *own = planner->own_columns;
  result->member_starts = new_indices(system, result->group_count + 1);
  result->members = ON_HOST(system->machine, &system->memory, int32_t, entry_count + system->columns);
  result->slots = new_indices(system, entry_count);
  for (int32_t group = 0; group < result->group_count; own += result->sizes[group++]) {
    int32_t size = result->sizes[group], *members = result->members + result->member_starts[group];
    int32_t count = list_members(planner, own, size, members, slot_of);
    for (const int32_t *row = rows_of(matrix, *own); row < rows_of(matrix, *own + 1); row++)
      for (int32_t k = matrix->row_starts[*row]; k < matrix->row_starts[*row + 1]; k++)
        result->slots[k] = slot_of[matrix->columns[k]];
    for (int32_t slot = size; slot < count; slot++) slot_of[result->kept_columns[members[slot]]] = -1;
    result->member_starts[group + 1] = result->member_starts[group] + count;
    result->panel_size += (int64_t)count * size;
    result->work += (double)count * count * size / 2;
  }
}

const Elimination *plan_elimination(System *system) {
  SparseJacobian *sparse = system->jacobian;
  if (sparse->elimination) return sparse->elimination;
  const Sparse *matrix = &sparse->on_host;
  Elimination *result = ON_HOST(system->machine, &system->memory, Elimination, 1);
  *result = (Elimination){.sizes = new_indices(system, system->columns),
                          .kept_columns = new_indices(system, system->columns),
                          .kept_numbers = new_indices(system, system->columns)};
  Planner planner = {
      system, matrix, result, new_indices(system, system->columns), 0, new_indices(system, system->rows)};
  const int32_t *order = columns_by_length(system, matrix);
  for (int64_t i = 0; i < system->columns; i++) try_group(&planner, order[i]);
  for (int32_t column = 0; column < system->columns; column++)
    if (result->kept_numbers[column] == 0)
      result->kept_columns[result->kept_numbers[column] = result->kept_count++] = column;
  describe_groups(&planner, sparse->count);
  for (int64_t row = 0; row < system->rows; row++) {
    double length = matrix->row_starts[row + 1] - matrix->row_starts[row];
    result->work += length * length / 2;
  }
  return sparse->elimination = result;
}
