// Tables of numbers as text. Lines above the first number that hold none are titles or headers, and are
// skipped.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "data/formats.h"

enum { MAX_CELL_BYTES = 400 };

typedef struct {
  const char *start, *end;
} Slice;

typedef struct {
  Reading *reading;
  char separator; // a space stands for any run of blanks
  int64_t line, rows, columns;
  bool all_whole, exceeds_float32;
  void *data; // NULL while the table is being measured
  Dtype dtype;
} Table;

static bool is_blank(char byte) { return byte == ' ' || byte == '\t'; }

// Only ASCII matters to numbers, so any other character of UTF-16 becomes a question mark.
static Bytes as_narrow_text(const Reading *reading, Bytes file) {
  const unsigned char *bytes = (const unsigned char *)file.data;
  if (file.size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0) return (Bytes){file.data + 3, file.size - 3};
  if (file.size < 2 || bytes[0] + bytes[1] != 0xff + 0xfe) return file;
  char *narrow = allocate_large(reading->context, (double)file.size, reading->path);
  size_t count = 0, low = bytes[0] == 0xff ? 0 : 1;
  for (size_t at = 2; at + 1 < file.size; at += 2) {
    unsigned code = bytes[at + low] | (unsigned)bytes[at + 1 - low] << 8;
    narrow[count++] = (char)(code < 0x80 ? code : code == 0x2212 ? '-' : '?');
  }
  narrow[count] = 0;
  return (Bytes){narrow, count};
}

static bool line_has(Slice line, char byte) {
  bool quoted = false;
  for (const char *at = line.start; at < line.end; at++) {
    quoted ^= *at == '"';
    if (!quoted && *at == byte) return true;
  }
  return false;
}

static char guess_separator(Slice line) {
  if (line_has(line, ';')) return ';';
  return (char)(line_has(line, '\t') ? '\t' : line_has(line, ',') ? ',' : ' ');
}

// Cuts the next cell off the line, without its blanks and quotes. The line's start is NULL after the last.
static Slice next_cell(Slice *line, char separator) {
  const char *at = line->start;
  while (separator == ' ' && at < line->end && is_blank(*at)) at++;
  Slice cell = {at, at};
  for (bool quoted = false;
       at < line->end && (quoted || (separator == ' ' ? !is_blank(*at) : *at != separator)); at++)
    quoted ^= *at == '"';
  cell.end = at;
  while (separator == ' ' && at < line->end && is_blank(*at)) at++;
  line->start = at == line->end ? NULL : at + (separator != ' ');
  while (cell.start < cell.end && (is_blank(*cell.start) || *cell.start == '"')) cell.start++;
  while (cell.start < cell.end && (is_blank(cell.end[-1]) || cell.end[-1] == '"')) cell.end--;
  return cell;
}

// Takes a decimal comma where commas do not separate cells, Fortran's 1.5D+03, and a Unicode minus.
static bool parse_cell(Slice cell, char separator, double *value) {
  char text[MAX_CELL_BYTES + 1], *end;
  size_t length = 0;
  if (cell.end == cell.start || cell.end - cell.start > MAX_CELL_BYTES) return false;
  for (const char *at = cell.start; at < cell.end; at++) {
    bool is_minus = cell.end - at >= 3 && memcmp(at, "\u2212", 3) == 0;
    if (*at == 'x' || *at == 'X') return false;
    text[length++] = (char)(is_minus                         ? '-'
                            : *at == 'D' || *at == 'd'       ? 'e'
                            : *at == ',' && separator != ',' ? '.'
                                                             : *at);
    at += is_minus ? 2 : 0;
  }
  text[length] = 0;
  *value = parse_real(text, &end);
  return end == text + length;
}

static bool has_number(Slice line, char separator) {
  double value;
  while (line.start)
    if (parse_cell(next_cell(&line, separator), separator, &value)) return true;
  return false;
}

// A title may have a number among its words, so under blanks only a line that starts with one counts.
static bool starts_table(Slice line, char separator) {
  double value;
  return separator == ' ' ? parse_cell(next_cell(&line, ' '), ' ', &value) : has_number(line, separator);
}

static void read_row(Table *table, Slice line) {
  Context *context = table->reading->context;
  const char *path = table->reading->path;
  int64_t column = 0;
  for (; line.start; column++) {
    Slice cell = next_cell(&line, table->separator);
    double value;
    if (cell.start == cell.end)
      fail(context, RICCI_ERROR_FILE,
           "'%s', line %" PRId64 ": column %" PRId64 " is empty; write nan for a missing number", path,
           table->line, column + 1);
    if (!parse_cell(cell, table->separator, &value))
      fail(context, RICCI_ERROR_FILE,
           "'%s', line %" PRId64 ": column %" PRId64 " holds '%.*s', which is not a number", path, table->line,
           column + 1, (int)smaller(40, cell.end - cell.start), cell.start);
    table->all_whole &= value == floor(value) && fabs(value) < 0x1p53;
    table->exceeds_float32 |= fabs(value) > 0x1p24;
    if (table->data)
      write_element(table->data, table->dtype, table->rows * table->columns + column, real_number(value));
  }
  if (table->rows && column != table->columns)
    fail(context, RICCI_ERROR_FILE,
         "'%s', line %" PRId64 ": there are %" PRId64 " numbers, but the rows above have %" PRId64, path,
         table->line, column, table->columns);
  table->columns = column;
  table->rows++;
}

static void read_rows(Table *table, Bytes text) {
  table->rows = table->line = 0;
  for (const char *at = text.data; at < text.data + text.size;) {
    Slice line = {at, at + strcspn(at, "\r\n")};
    at = line.end + (line.end[0] == '\r' && line.end[1] == '\n' ? 2 : 1);
    table->line++;
    const char *first = line.start + strspn(line.start, " \t");
    if (first == line.end || *first == '#' || *first == '%') continue;
    if (!table->rows) table->separator = guess_separator(line);
    if (table->rows || starts_table(line, table->separator)) read_row(table, line);
  }
}

void read_table(Reading *reading, Bytes file) {
  Context *context = reading->context;
  Bytes text = as_narrow_text(reading, file);
  if (memchr(text.data, 0, text.size))
    fail(context, RICCI_ERROR_FILE, "'%s' is neither text nor a .npy or .npz file", reading->path);
  Table table = {.reading = reading, .all_whole = true};
  read_rows(&table, text);
  if (!table.rows) fail(context, RICCI_ERROR_FILE, "'%s' holds no numbers", reading->path);
  // Positions in a large tensor would not survive float32.
  table.dtype = reading->real_bits != 32                   ? DTYPE_F64
                : table.all_whole && table.exceeds_float32 ? DTYPE_I64
                                                           : DTYPE_F32;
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
