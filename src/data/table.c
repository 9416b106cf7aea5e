// Tables of numbers as text.
#include <inttypes.h>

#include "data/table_rows.h"

typedef struct {
  Numbers numbers;
  void *data; // NULL while the table is being measured
  Dtype dtype;
} Table;

static bool is_all_empty(Slice line, char separator) {
  while (line.start) {
    Slice cell = next_cell(&line, separator);
    if (cell.start != cell.end) return false;
  }
  return true;
}

static void read_row(Table *table, TableRows *rows) {
  Slice line = rows->lines.line;
  int64_t column = 0;
  for (; line.start; column++) {
    Slice cell = next_cell(&line, rows->dialect.separator);
    // Some programs end each row with a separator.
    if (cell.start == cell.end && column >= rows->width && is_all_empty(line, rows->dialect.separator)) break;
    double value = cell_number(rows->reading, cell, &rows->dialect, rows->lines.number, column);
    note_number(&table->numbers, value);
    if (table->data)
      write_element(table->data, table->dtype, (rows->count - 1) * rows->width + column, real_number(value));
  }
  if (column != rows->width)
    fail(rows->reading->context, RICCI_ERROR_FILE,
         "'%s', line %" PRId64 ": there are %" PRId64 " numbers, but the rows above have %" PRId64,
         rows->reading->path, rows->lines.number, column, rows->width);
}

// Gives their number.
static int64_t read_rows(Table *table, TableRows rows) {
  rows.is_quiet = table->data != NULL;
  while (next_row(&rows)) read_row(table, &rows);
  return rows.count;
}

void read_table(Reading *reading, Bytes file) {
  Context *context = reading->context;
  Table table = {0};
  TableRows rows = {.reading = reading, .lines.rest = table_text(reading, file)};
  find_first_row(&rows, starts_table);
  int64_t shape[] = {read_rows(&table, rows), rows.width}, count = shape[0] * shape[1];
  if (!count) fail(context, RICCI_ERROR_FILE, "'%s' holds no numbers", reading->path);
  table.dtype = dtype_for_numbers(reading, table.numbers);
  int rank = reading->rank == 0 && count == 1                         ? 0
             : reading->rank == 1 && (shape[0] == 1 || shape[1] == 1) ? 1
                                                                      : 2;
  table.data = shape_array(context, reading->array, table.dtype, rank == 1 ? &count : shape, rank, false);
  read_rows(&table, rows);
}

static void write_number(FILE *file, const DLTensor *tensor, Dtype dtype, int64_t place, bool with_sign) {
  Number value = read_element(dltensor_data(tensor), dtype, place);
  char digits[REAL_DIGITS_BYTES];
  if (value.is_real) write_shortest_real(digits, value.real, dtype != DTYPE_F64);
  if (!value.is_real) snprintf(digits, sizeof digits, "%" PRId64, value.integer);
  fprintf(file, "%s%s", with_sign && *digits != '-' ? "+" : "", digits);
}

// Both Python and Julia read a complex number such as 1.5-2j.
void write_table(Context *context, FILE *file, const DLTensor *tensor, char separator) {
  Dtype dtype = any_dtype_of(context, tensor);
  int parts = is_complex_dtype(dtype) ? 2 : 1;
  int64_t columns = tensor->ndim >= 2 ? tensor->shape[tensor->ndim - 1] : 1;
  for (int64_t number = 0; number < element_count(tensor) && !ferror(file); number++) {
    for (int part = 0; part < parts; part++)
      write_number(file, tensor, part_dtype(dtype), parts * element_place(tensor, number) + part, part);
    fprintf(file, "%s%c", parts == 2 ? "j" : "", (number + 1) % columns ? separator : '\n');
  }
}
