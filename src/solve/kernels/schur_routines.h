// Schur elimination. The panel of a group has a row for each member. Its top is the Cholesky factor L of the
// group's own normal matrix, with the diagonal inverted; below is W, the rest of those columns of J'J over L'.

typedef struct {
  const int32_t *sizes, *member_starts, *members, *slots, *panel_starts, *kept_columns, *kept_numbers;
  const int32_t *use_starts, *use_groups, *use_slots; // where each kept unknown is a member
  const int32_t *band_starts;
  double *panels;
  int64_t kept_count, band_count;
} Groups;

// The common sizes get loops of fixed length.
#define WITH_SIZE(size, function, ...)                                                                         \
  (size == 1   ? function(1, __VA_ARGS__)                                                                      \
   : size == 2 ? function(2, __VA_ARGS__)                                                                      \
   : size == 3 ? function(3, __VA_ARGS__)                                                                      \
               : function(size, __VA_ARGS__))

INLINE double short_dot(int64_t size, const double *left, const double *right) {
  double total = 0;
  for (int t = 0; t < size; t++) total += left[t] * right[t];
  return total;
}

INLINE void divide_by_factor(int64_t size, const double *factor, double *row) {
  for (int t = 0; t < size; t++)
    row[t] = (row[t] - short_dot(t, row, factor + t * size)) * factor[t * size + t];
}

INLINE void eliminate_sized(int64_t size, Groups groups, Sparse matrix, const double *damping, int64_t group) {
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
  const int64_t size = a.groups.sizes[i];
  WITH_SIZE(size, eliminate_sized, a.groups, a.matrix, a.damping, i);
}

// Kept unknowns that follow each other and have the same rows, such as those of one camera. A CPU takes them
// as the lanes of its vectors, `padded` in all; on a GPU each band has one unknown.
typedef struct {
  int32_t first, width;
  double *sums; // `padded` for each kept unknown
} Band;
enum { NARROW_BAND = 4, WIDEST_BAND = 12, PADDING_FOR_EACH = 3 };

INLINE void add_row(int padded, Groups groups, Sparse matrix, Band band, int64_t element) {
  double own[WIDEST_BAND];
  const int32_t first = matrix.entries[element];
  for (int j = 0; j < padded; j++) own[j] = j < band.width ? matrix.values[first + j] : 0;
  FOR_FEW_LANES (entry, first, matrix.row_starts[matrix.rows[element] + 1]) {
    const int64_t other = groups.kept_numbers[matrix.columns[entry]];
    const double value = matrix.values[entry];
    if (other < 0) continue;
    FOR_VECTOR (j, padded) band.sums[other * padded + j] += value * own[j];
  }
}

INLINE void subtract_group(int64_t size, int padded, Groups groups, Band band, int32_t group, int32_t slot) {
  const int32_t *members = groups.members + groups.member_starts[group];
  const double *panel = groups.panels + groups.panel_starts[group];
  double own[16 * (LANES > 1 ? 1 : WIDEST_BAND)];
  for (int t = 0; t < size; t++)
    for (int j = 0; j < padded; j++) own[t * padded + j] = j < band.width ? panel[(slot + j) * size + t] : 0;
  FOR_FEW_LANES (other, slot, groups.member_starts[group + 1] - groups.member_starts[group]) {
    double *sums = band.sums + (int64_t)members[other] * padded;
    FOR_VECTOR (j, padded) {
      double sum = sums[j];
      for (int64_t t = 0; t < size; t++) sum -= own[t * padded + j] * panel[other * size + t];
      sums[j] = sum;
    }
  }
}

INLINE void sum_band(int padded, Groups groups, Sparse matrix, Band band, int64_t part, int64_t part_count) {
  const int32_t column = groups.kept_columns[band.first];
  FOR_LANES (k, 0, groups.kept_count * padded) band.sums[k] = 0;
  team_sync();
  for (int64_t k = matrix.column_starts[column] + part; k < matrix.column_starts[column + 1]; k += part_count) {
    add_row(padded, groups, matrix, band, k);
    team_sync();
  }
  for (int64_t use = groups.use_starts[band.first] + part; use < groups.use_starts[band.first + 1];
       use += part_count) {
    const int32_t group = groups.use_groups[use];
    const int64_t size = groups.sizes[group];
    WITH_SIZE(size, subtract_group, padded, groups, band, group, groups.use_slots[use]);
    team_sync();
  }
}

// An item is one part of the terms for the columns of one band, in the lower triangle of the reduced matrix.
TEAM_ROUTINE(reduce_band, double *parts, *padding; Groups groups; Sparse matrix; const double *damping;
             int64_t part_count) {
  const int64_t part = i / a.groups.band_count, kept = a.groups.kept_count;
  const int32_t *starts = a.groups.band_starts + i % a.groups.band_count,
                width = LANES > 1 ? 1 : starts[1] - *starts;
  double *columns = a.parts + (part * kept + *starts) * kept;
  const Band band = {*starts, width, width == 1 ? columns : a.padding + *starts * kept * PADDING_FOR_EACH};
  const int padded = width <= NARROW_BAND ? NARROW_BAND : WIDEST_BAND;
  if (width == 1)
    sum_band(1, a.groups, a.matrix, band, part, a.part_count);
  else if (padded == NARROW_BAND)
    sum_band(NARROW_BAND, a.groups, a.matrix, band, part, a.part_count);
  else
    sum_band(WIDEST_BAND, a.groups, a.matrix, band, part, a.part_count);
  for (int j = 0; j < width; j++) {
    for (int64_t k = 0; k < kept && width > 1; k++) columns[j * kept + k] = band.sums[k * padded + j];
    if (LANE == 0 && part == 0)
      columns[j * kept + band.first + j] += a.damping[a.groups.kept_columns[band.first + j]];
  }
}

// The halfway solution of a group waits in `halfway`, at the start of its members.
INLINE void forward_sized(int64_t size, Groups groups, const double *gradient, double *halfway, int64_t group) {
  double *own = halfway + groups.member_starts[group];
  for (int t = 0; t < size; t++) own[t] = gradient[groups.members[groups.member_starts[group] + t]];
  divide_by_factor(size, groups.panels + groups.panel_starts[group], own);
}

ROUTINE(forward_group, Groups groups; const double *gradient; double *halfway) {
  const int64_t size = a.groups.sizes[i];
  WITH_SIZE(size, forward_sized, a.groups, a.gradient, a.halfway, i);
}

INLINE void add_halfway(int64_t size, int width, const double *rows, const double *halfway, double *totals) {
  for (int j = 0; j < width; j++) totals[j] += short_dot(size, rows + j * size, halfway);
}

TEAM_ROUTINE(reduce_gradient, double *reduced; Groups groups; const double *gradient, *halfway) {
  const int32_t first = a.groups.band_starts[i], width = LANES > 1 ? 1 : a.groups.band_starts[i + 1] - first;
  double totals[WIDEST_BAND] = {0};
  FOR_FEW_LANES (use, a.groups.use_starts[first], a.groups.use_starts[first + 1]) {
    const int32_t group = a.groups.use_groups[use];
    const int64_t size = a.groups.sizes[group];
    const double *rows = a.groups.panels + a.groups.panel_starts[group] + a.groups.use_slots[use] * size;
    WITH_SIZE(size, add_halfway, width, rows, a.halfway + a.groups.member_starts[group], totals);
  }
  for (int j = 0; j < width; j++) {
    const double total = team_sum(totals[j]);
    if (LANE == 0) a.reduced[first + j] = a.gradient[a.groups.kept_columns[first + j]] - total;
  }
}

INLINE void backward_sized(int64_t size, Groups groups, const double *halfway, const double *reduced,
                           double *solution, int64_t group) {
  const int32_t start = groups.member_starts[group], *members = groups.members + start;
  const double *panel = groups.panels + groups.panel_starts[group];
  double own[16];
  for (int t = 0; t < size; t++) own[t] = halfway[start + t];
  for (int64_t slot = size; slot < groups.member_starts[group + 1] - start; slot++)
    for (int t = 0; t < size; t++) own[t] -= panel[slot * size + t] * reduced[members[slot]];
  for (int64_t j = size - 1; j >= 0; j--) {
    solution[members[j]] = own[j] *= panel[j * size + j];
    for (int64_t t = 0; t < j; t++) own[t] -= panel[j * size + t] * own[j];
  }
}

// The items are the kept unknowns, and then the groups.
ROUTINE(backward_group, Groups groups; const double *halfway, *reduced; double *solution) {
  if (i < a.groups.kept_count) {
    a.solution[a.groups.kept_columns[i]] = a.reduced[i];
  } else {
    const int64_t size = a.groups.sizes[i - a.groups.kept_count];
    WITH_SIZE(size, backward_sized, a.groups, a.halfway, a.reduced, a.solution, i - a.groups.kept_count);
  }
}

// With v the unit vector over L and u = W v, it is v'v + u' K u, where K is the inverse of the reduced matrix.
INLINE double group_variance(Groups groups, const double *inverse, int64_t group, int unknown) {
  const int32_t start = groups.member_starts[group], *members = groups.members + start;
  const int64_t size = groups.sizes[group], count = groups.member_starts[group + 1] - start;
  const double *panel = groups.panels + groups.panel_starts[group];
  double own[16];
  for (int t = 0; t < size; t++) own[t] = one_if(t == unknown);
  divide_by_factor(size, panel, own);
  double variance = short_dot(size, own, own);
  for (int64_t slot = size; slot < count; slot++) {
    const double *column = inverse + members[slot] * groups.kept_count;
    double total = 0;
    for (int64_t other = size; other < count; other++)
      total += column[members[other]] * short_dot(size, panel + other * size, own);
    variance += total * short_dot(size, panel + slot * size, own);
  }
  return variance;
}

// The diagonal of the inverse of the whole matrix. The items are the kept unknowns, and then the groups.
ROUTINE(invert_group, Groups groups; const double *inverse; double *diagonal) {
  const int64_t group = i - a.groups.kept_count;
  if (group < 0) a.diagonal[a.groups.kept_columns[i]] = a.inverse[i * (a.groups.kept_count + 1)];
  for (int t = 0; group >= 0 && t < a.groups.sizes[group]; t++)
    a.diagonal[a.groups.members[a.groups.member_starts[group] + t]] =
        group_variance(a.groups, a.inverse, group, t);
}
