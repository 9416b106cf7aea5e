// What routines share on both devices. The CPU's are built into the library, and a GPU's by NVRTC from the same
// text. Each has its arguments in `a` and its item in `i`.
//
//   ROUTINE       an item is one element
//   SUMMING       the same, and what the items return is added up
//   TEAM_ROUTINE  an item belongs to a warp, whose lanes share its loops; on the CPU a team has one lane

typedef struct {
  double of[4];
} Sums;

typedef struct {
  int64_t count;
  Sums *total, *partials;
  unsigned *finished_blocks;
} Head;

INLINE Sums sums_of(double first, double second, double third, double fourth) {
  Sums sums = {{first, second, third, fourth}};
  return sums;
}
INLINE Sums one_sum(double value) { return sums_of(value, 0, 0, 0); }

INLINE double read_real(const void *data, bool is_single, int64_t i) {
  return is_single ? (double)((const float *)data)[i] : ((const double *)data)[i];
}
INLINE void write_real(void *data, bool is_single, int64_t i, double value) {
  if (is_single)
    ((float *)data)[i] = (float)value;
  else
    ((double *)data)[i] = value;
}

// A NaN in `value` passes.
INLINE double at_least(double value, double low) { return value < low ? low : value; }
INLINE double at_most(double value, double high) { return value > high ? high : value; }
INLINE bool is_finite(double value) { return value - value == 0; }
INLINE double one_if(bool condition) { return condition ? 1.0 : 0.0; }

// A column of the Jacobian has vanished if it has next to nothing left of its largest size.
INLINE bool has_vanished(double squares, double largest) { return squares <= 1e-12 * largest; }

// The value of an unknown may be mostly an offset, as that of a date is. So it counts as a size only as far as
// the unknown has travelled.
INLINE double own_size(double value, double travelled) { return at_most(fabs(value), travelled); }

// Between -1 and 1, and the same on every device.
INLINE double noise_at(uint64_t position) {
  position = (position + 1) * 0x9e3779b97f4a7c15ULL;
  position = (position ^ position >> 32) * 0xd6e8feb86659fd93ULL;
  position = (position ^ position >> 32) * 0xd6e8feb86659fd93ULL;
  return (double)(int32_t)(position >> 32) / 2147483648.0;
}

// A sparse matrix by rows, each with rising columns, and the way through it by columns.
typedef struct {
  const int32_t *row_starts, *columns;
  const int32_t *column_starts, *entries, *rows; // where the elements of each column are, and in which rows
  double *values;
} Sparse;
