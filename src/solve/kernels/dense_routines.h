// A dense Jacobian, which is column-major.

typedef struct {
  const void *values;
  const int64_t *places; // NULL if all entries go to the first column
  int64_t first_row, row_step, rows, width;
  bool is_single, places_vary_by_row;
} FamilyView;

// An item is a tile of rows, so that no two teams meet in one element.
TEAM_ROUTINE(add_family, double *matrix; int64_t stride, tile; FamilyView family) {
  const FamilyView family = a.family;
  const int64_t from = i * a.tile, to = from + a.tile < family.rows ? from + a.tile : family.rows;
  for (int64_t k = 0; k < family.width; k++) {
    const int64_t first = k * family.rows;
    double *target = a.matrix + family.first_row +
                     (family.places && !family.places_vary_by_row ? family.places[k] : 0) * a.stride;
    if (family.places_vary_by_row) {
      FOR_LANES (row, from, to)
        target[family.places[first + row] * a.stride + row * family.row_step] +=
            read_real(family.values, family.is_single, first + row);
    } else if (family.row_step == 1 && !family.is_single) {
      FOR_LANES (row, from, to) target[row] += read_real(family.values, false, first + row);
    } else {
      FOR_LANES (row, from, to)
        target[row * family.row_step] += read_real(family.values, family.is_single, first + row);
    }
  }
}

TEAM_ROUTINE(weigh_column, double *matrix; const double *weights; int64_t rows) {
  FOR_LANES (row, 0, a.rows) a.matrix[i * a.rows + row] *= a.weights[row];
}

TEAM_ROUTINE(dense_times, double *product; const double *matrix, *vector; int64_t rows, columns, tile) {
  const int64_t from = i * a.tile, to = from + a.tile < a.rows ? from + a.tile : a.rows;
  FOR_LANES (row, from, to) a.product[row] = 0;
  for (int64_t j = 0; j < a.columns; j++) {
    const double *column = a.matrix + j * a.rows, factor = a.vector[j];
    FOR_LANES (row, from, to) a.product[row] += factor * column[row];
  }
}

// An item is one part of one column.
TEAM_ROUTINE(dense_transposed_times, double *products, *squares; const double *matrix, *vector;
             int64_t rows, columns, parts) {
  const int64_t part = i / a.columns, from = a.rows * part / a.parts, to = a.rows * (part + 1) / a.parts;
  const double *column = a.matrix + i % a.columns * a.rows;
  double product = 0, square = 0;
  FOR_LANES_SUMMING (row, from, to, product, square) {
    product += column[row] * a.vector[row];
    square += column[row] * column[row];
  }
  product = team_sum(product), square = team_sum(square);
  if (LANE == 0) a.products[i] = product;
  if (LANE == 0 && a.squares) a.squares[i] = square;
}
