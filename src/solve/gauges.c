#include "solve/gauges.h"

#include <float.h>
#include <string.h>

enum { MAX_SIZE = 16 }; // of a block that is examined
// A column depends on the earlier ones if they leave so little of its square, and on those that give so much.
static const double LEAST_REMAINDER = 1e-10, LEAST_SHARE = 1e-12;
// Beside its block, a column this small is what rounding has left of a zero.
static const double NOISE = 256 * DBL_EPSILON * DBL_EPSILON;

typedef double Square[MAX_SIZE][MAX_SIZE];

INLINE void form_block_gram(Square gram, const Sparse *matrix, const int32_t *columns, int size) {
  int32_t count = column_length(matrix, *columns);
  for (int i = 0; i < size; i++) {
    for (int j = 0; j <= i; j++) {
      const int32_t *left = matrix->entries + matrix->column_starts[columns[i]];
      const int32_t *right = matrix->entries + matrix->column_starts[columns[j]];
      double total = 0;
      for (int32_t k = 0; k < count; k++) total += matrix->values[left[k]] * matrix->values[right[k]];
      gram[i][j] = total;
    }
  }
}

// Row `last` of the factor tells how the earlier columns make up that one.
INLINE void level_dependent(Square factor, const double *squares, int last, const int32_t *columns,
                            double *scales) {
  double *shares = factor[last], largest = scales[columns[last]];
  for (int j = last - 1; j >= 0; j--) {
    shares[j] *= factor[j][j];
    for (int k = 0; k < j; k++) shares[k] -= shares[j] * factor[j][k];
    shares[j] = one_if(shares[j] * shares[j] * squares[j] > LEAST_SHARE * squares[last]);
    largest = at_least(shares[j] * scales[columns[j]], largest);
  }
  for (int j = 0; j <= last; j++) {
    if (j == last || shares[j] != 0) scales[columns[j]] = largest;
    shares[j] = 0;
  }
}

// A Cholesky factor with reciprocals on its diagonal, which leaves out each column that depends on the earlier.
INLINE void level_block(const Sparse *matrix, const int32_t *columns, int size, double *scales) {
  Square factor;
  double squares[MAX_SIZE], largest = 0;
  form_block_gram(factor, matrix, columns, size);
  for (int i = 0; i < size; i++) largest = at_least(squares[i] = factor[i][i], largest);
  for (int i = 0; i < size; i++) {
    for (int j = 0; j <= i; j++) {
      for (int k = 0; k < j; k++) factor[i][j] -= factor[i][k] * factor[j][k];
      if (j < i) factor[i][j] *= factor[j][j];
    }
    if (factor[i][i] > LEAST_REMAINDER * squares[i])
      factor[i][i] = 1 / sqrt(factor[i][i]);
    else
      level_dependent(factor, squares, i, columns, scales);
    if (squares[i] < NOISE * largest) scales[columns[i]] = at_least(scales[columns[i]], largest);
  }
}

// It never runs on a GPU. The item is a position, and the first of a block does the work.
TEAM_ROUTINE(level_position, Sparse matrix; const int32_t *columns, *block_ends; double *scales) {
  int64_t size = a.block_ends[i] - i;
  if (size > 1 && size <= MAX_SIZE && (i == 0 || a.block_ends[i - 1] == i))
    level_block(&a.matrix, a.columns + i, (int)size, a.scales);
}

void level_gauges(System *system, const double *scales, double *levelled) {
  const SparseJacobian *sparse = system->jacobian;
  memcpy(levelled, scales, sizeof *scales * (size_t)system->columns);
  RUN_HEAVY(system->machine, level_position, system->columns, (double)sparse->count / (double)system->columns,
            sparse->on_device, sparse->panels->columns, sparse->panels->block_ends, levelled);
}
