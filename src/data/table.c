// Tables of numbers as text. Lines above the first number that hold none are titles or headers, and are
// skipped.
#include <inttypes.h>

#include "data/cells.h"

typedef struct {
  Reading *reading;
  char separator;
  int64_t rows, columns;
  Numbers numbers;
  void *data; // NULL while the table is being measured
  Dtype dtype;
} Table;

static void read_row(Table *table, Slice line, int64_t number) {
  int64_t column = 0;
  for (; line.start; column++) {
    double value =
        cell_number(table->reading, next_cell(&line, table->separator), table->separator, number, column);
    note_number(&table->numbers, value);
    if (table->data)
      write_element(table->data, table->dtype, table->rows * table->columns + column, real_number(value));
  }
  if (table->rows && column != table->columns)
    fail(table->reading->context, RICCI_ERROR_FILE,
         "'%s', line %" PRId64 ": there are %" PRId64 " numbers, but the rows above have %" PRId64,
         table->reading->path, number, column, table->columns);
  table->columns = column;
  table->rows++;
}

static void read_rows(Table *table, Bytes text) {
  table->rows = 0;
  for (Lines lines = {.rest = text}; next_line(&lines);) {
    if (lines.is_comment) continue;
    if (!table->rows) table->separator = guess_separator(lines.line);
    if (table->rows || starts_table(lines.line, table->separator)) read_row(table, lines.line, lines.number);
  }
}

void read_table(Reading *reading, Bytes file) {
  Context *context = reading->context;
  Bytes text = table_text(reading, file);
  Table table = {.reading = reading};
  read_rows(&table, text);
  if (!table.rows) fail(context, RICCI_ERROR_FILE, "'%s' holds no numbers", reading->path);
  table.dtype = dtype_for_numbers(table.numbers, reading->real_bits);
  int64_t count = table.rows * table.columns, shape[] = {table.rows, table.columns};
  int rank = reading->rank == 0 && count == 1                                ? 0
             : reading->rank == 1 && (table.rows == 1 || table.columns == 1) ? 1
                                                                             : 2;
  table.data = shape_array(context, reading->array, table.dtype, rank == 1 ? &count : shape, rank, false);
  read_rows(&table, text);
}

void write_table(Context *context, FILE *file, const DLTensor *tensor, char separator) {
  Dtype dtype = dtype_of(context, tensor);
  int64_t columns = tensor->ndim >= 2 ? tensor->shape[tensor->ndim - 1] : 1;
  for (int64_t number = 0; number < element_count(tensor) && !ferror(file); number++) {
    Number value = read_element(dltensor_data(tensor), dtype, element_place(tensor, number));
    char digits[REAL_DIGITS_BYTES];
    if (value.is_real) write_shortest_real(digits, value.real, dtype == DTYPE_F32);
    if (!value.is_real) snprintf(digits, sizeof digits, "%" PRId64, value.integer);
    fprintf(file, "%s%c", digits, (number + 1) % columns ? separator : '\n');
  }
}
