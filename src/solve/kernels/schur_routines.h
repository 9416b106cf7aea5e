// Schur elimination. The panel of a group has a row for each member. Its top is the Cholesky factor L of the
// group's own normal matrix, with the diagonal inverted; below is W, the rest of those columns of J'J over L'.

typedef struct {
  const int32_t *sizes, *member_starts, *members, *slots, *panel_starts, *kept_columns, *kept_numbers;
  const int32_t *use_starts, *use_groups, *use_slots; // where each kept unknown is a member
  double *panels;
  int64_t kept_count;
} Groups;

// The common sizes get loops of fixed length.
#define WITH_SIZE(size, function, ...)                                                                         \
  (size == 1   ? function(1, __VA_ARGS__)                                                                      \
   : size == 2 ? function(2, __VA_ARGS__)                                                                      \
   : size == 3 ? function(3, __VA_ARGS__)                                                                      \
               : function(size, __VA_ARGS__))

INLINE double short_dot(int size, const double *left, const double *right) {
  double total = 0;
  for (int t = 0; t < size; t++) total += left[t] * right[t];
  return total;
}

INLINE void divide_by_factor(int size, const double *factor, double *row) {
  for (int t = 0; t < size; t++)
    row[t] = (row[t] - short_dot(t, row, factor + t * size)) * factor[t * size + t];
}

INLINE void eliminate_sized(int size, Groups groups, Sparse matrix, const double *damping, int64_t group) {
  const int32_t *members = groups.members + groups.member_starts[group];
  const int32_t count = groups.member_starts[group + 1] - groups.member_starts[group];
  const int32_t first = matrix.column_starts[*members], length = matrix.column_starts[*members + 1] - first;
  double *panel = groups.panels + groups.panel_starts[group], own[16];
  FOR_FEW_LANES (k, 0, count)
    for (int t = 0; t < size; t++) panel[k * size + t] = k == t ? damping[members[t]] : 0;
  team_sync();
  for (int32_t k = 0; k < length; k++) {
    const int32_t row = matrix.rows[first + k];
    for (int t = 0; t < size; t++) own[t] = matrix.values[matrix.entries[matrix.column_starts[members[t]] + k]];
    FOR_FEW_LANES (entry, matrix.row_starts[row], matrix.row_starts[row + 1]) {
      double *target = panel + (int64_t)groups.slots[entry] * size;
      const double value = matrix.values[entry];
      for (int t = 0; t < size; t++) target[t] += value * own[t];
    }
    team_sync();
  }
  for (int j = 0; j < size && LANE == 0; j++) {
    double *row = panel + j * size;
    for (int t = 0; t < j; t++) row[t] = (row[t] - short_dot(t, row, panel + t * size)) * panel[t * size + t];
    row[j] = 1 / sqrt(row[j] - short_dot(j, row, row));
  }
  team_sync();
  FOR_FEW_LANES (slot, size, count) divide_by_factor(size, panel, panel + slot * size);
}

TEAM_ROUTINE(eliminate_group, Groups groups; Sparse matrix; const double *damping) {
  const int size = a.groups.sizes[i];
  WITH_SIZE(size, eliminate_sized, a.groups, a.matrix, a.damping, i);
}

INLINE void subtract_group(int size, Groups groups, int32_t group, int32_t slot, double *column) {
  const int32_t *members = groups.members + groups.member_starts[group];
  const double *panel = groups.panels + groups.panel_starts[group];
  double own[16];
  for (int t = 0; t < size; t++) own[t] = panel[slot * size + t];
  FOR_FEW_LANES (other, slot, groups.member_starts[group + 1] - groups.member_starts[group])
    column[members[other]] -= short_dot(size, own, panel + other * size);
}

// An item is one part of the terms for one column of the lower triangle of the reduced matrix.
TEAM_ROUTINE(reduce_column, double *parts; Groups groups; Sparse matrix; const double *damping;
             int64_t part_count) {
  const int64_t part = i / a.groups.kept_count, kept = i % a.groups.kept_count;
  const int32_t own = a.groups.kept_columns[kept];
  double *column = a.parts + i * a.groups.kept_count;
  FOR_LANES (k, 0, a.groups.kept_count) column[k] = 0;
  team_sync();
  if (LANE == 0 && part == 0) column[kept] = a.damping[own];
  team_sync();
  for (int64_t k = a.matrix.column_starts[own] + part; k < a.matrix.column_starts[own + 1]; k += a.part_count) {
    const double value = a.matrix.values[a.matrix.entries[k]];
    FOR_FEW_LANES (entry, a.matrix.entries[k], a.matrix.row_starts[a.matrix.rows[k] + 1]) {
      const int32_t other = a.groups.kept_numbers[a.matrix.columns[entry]];
      if (other >= 0) column[other] += value * a.matrix.values[entry];
    }
    team_sync();
  }
  for (int64_t use = a.groups.use_starts[kept] + part; use < a.groups.use_starts[kept + 1];
       use += a.part_count) {
    const int32_t group = a.groups.use_groups[use], size = a.groups.sizes[group];
    WITH_SIZE(size, subtract_group, a.groups, group, a.groups.use_slots[use], column);
    team_sync();
  }
}

// The halfway solution of a group waits in `halfway`, at the start of its members.
INLINE void forward_sized(int size, Groups groups, const double *gradient, double *halfway, int64_t group) {
  double *own = halfway + groups.member_starts[group];
  for (int t = 0; t < size; t++) own[t] = gradient[groups.members[groups.member_starts[group] + t]];
  divide_by_factor(size, groups.panels + groups.panel_starts[group], own);
}

ROUTINE(forward_group, Groups groups; const double *gradient; double *halfway) {
  const int size = a.groups.sizes[i];
  WITH_SIZE(size, forward_sized, a.groups, a.gradient, a.halfway, i);
}

TEAM_ROUTINE(reduce_gradient, double *reduced; Groups groups; const double *gradient, *halfway) {
  double total = 0;
  FOR_FEW_LANES (use, a.groups.use_starts[i], a.groups.use_starts[i + 1]) {
    const int32_t group = a.groups.use_groups[use], size = a.groups.sizes[group];
    total += WITH_SIZE(size, short_dot,
                       a.groups.panels + a.groups.panel_starts[group] + a.groups.use_slots[use] * size,
                       a.halfway + a.groups.member_starts[group]);
  }
  total = team_sum(total);
  if (LANE == 0) a.reduced[i] = a.gradient[a.groups.kept_columns[i]] - total;
}

INLINE void backward_sized(int size, Groups groups, const double *halfway, const double *reduced,
                           double *solution, int64_t group) {
  const int32_t start = groups.member_starts[group], *members = groups.members + start;
  const double *panel = groups.panels + groups.panel_starts[group];
  double own[16];
  for (int t = 0; t < size; t++) own[t] = halfway[start + t];
  for (int32_t slot = size; slot < groups.member_starts[group + 1] - start; slot++)
    for (int t = 0; t < size; t++) own[t] -= panel[slot * size + t] * reduced[members[slot]];
  for (int j = size - 1; j >= 0; j--) {
    solution[members[j]] = own[j] *= panel[j * size + j];
    for (int t = 0; t < j; t++) own[t] -= panel[j * size + t] * own[j];
  }
}

// The items are the kept unknowns, and then the groups.
ROUTINE(backward_group, Groups groups; const double *halfway, *reduced; double *solution) {
  if (i < a.groups.kept_count) {
    a.solution[a.groups.kept_columns[i]] = a.reduced[i];
  } else {
    const int size = a.groups.sizes[i - a.groups.kept_count];
    WITH_SIZE(size, backward_sized, a.groups, a.halfway, a.reduced, a.solution, i - a.groups.kept_count);
  }
}
