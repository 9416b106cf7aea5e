// The Jacobian as a sparse matrix, whose pattern is read off the formula.
#pragma once

#include "solve/system.h"

typedef struct {
  Sparse on_host, on_device; // only the latter has values
  int64_t count;
  // The entries of the formula that add up to each element. Without starts there is one for each.
  const int32_t *source_starts, *sources;
  void *entries;
  int64_t *places; // on the host, as they were when the pattern was made
  struct Elimination *elimination;
  const struct Panels *panels;
} SparseJacobian;

static inline int32_t column_length(const Sparse *matrix, int32_t column) {
  return matrix->column_starts[column + 1] - matrix->column_starts[column];
}

static inline const int32_t *rows_of(const Sparse *matrix, int32_t column) {
  return matrix->rows + matrix->column_starts[column];
}

bool have_same_rows(const Sparse *matrix, int32_t column, int32_t other);

void use_sparse_jacobian(System *system);
// Whether the inputs of this call lead to the same pattern.
bool keeps_its_pattern(System *system);
// Memory of the system's own on the host, or a copy of it on the GPU.
const int32_t *indices_on_device(System *system, const int32_t *indices, int64_t count);
// Zeroed, and owned by the system.
int32_t *new_indices(System *system, int64_t count);
// Turns counts at 1 to `count` into starts, and gives a copy of those to count up while filling.
int32_t *accumulate_starts(System *system, int32_t *starts, int64_t count);
