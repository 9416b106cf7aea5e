#include "data/cells.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_CELL_BYTES = 400 };

static bool is_blank(char byte) { return byte == ' ' || byte == '\t'; }

static bool separates(char byte, char separator) {
  return separator == ' ' ? is_blank(byte) : byte == separator;
}

// The bytes of a blank, a non-breaking space or a quote that `text` starts with, or 0.
static size_t padding_at(const char *text) {
  return is_blank(*text) || *text == '"' ? 1 : strncmp(text, "\u00a0", 2) == 0 ? 2 : 0;
}

// Only a quote that opens a cell protects anything, so that 5" is plain text. Within, a quote is written twice.
static const char *closing_quote(const char *cell, const char *end) {
  while (cell < end && *cell == ' ') cell++;
  if (cell == end || *cell != '"') return NULL;
  for (const char *at = cell + 1; at < end; at += *at == '"' ? 2 : 1)
    if (*at == '"' && (at + 1 == end || at[1] != '"')) return at;
  return NULL;
}

static Slice cut_cell(Slice *line, char separator) {
  const char *at = line->start;
  while (separator == ' ' && at < line->end && is_blank(*at)) at++;
  Slice cell = {at, closing_quote(at, line->end)};
  if (cell.end) at = cell.end;
  while (at < line->end && !separates(*at, separator)) at++;
  cell.end = at;
  while (separator == ' ' && at < line->end && is_blank(*at)) at++;
  line->start = at == line->end ? NULL : at + (separator != ' ');
  return cell;
}

Slice next_cell(Slice *line, char separator) {
  Slice cell = cut_cell(line, separator);
  while (cell.start < cell.end && padding_at(cell.start)) cell.start += padding_at(cell.start);
  while (cell.start < cell.end) {
    int length = padding_at(cell.end - 1) == 1                                ? 1
                 : cell.end - cell.start > 1 && padding_at(cell.end - 2) == 2 ? 2
                                                                              : 0;
    if (!length) break;
    cell.end -= length;
  }
  return cell;
}

// A quote that is never closed at the end of a cell is text, or it would swallow the rows below.
void take_quoted_lines(Lines *lines, char separator) {
  if (!memchr(lines->line.start, '"', (size_t)(lines->line.end - lines->line.start))) return;
  const char *text_end = lines->rest.data + lines->rest.size;
  for (Slice rest = lines->line; rest.start; cut_cell(&rest, separator)) {
    const char *quote = closing_quote(rest.start, text_end);
    if (!quote || quote < rest.end || !(strchr("\r\n", quote[1]) || separates(quote[1], separator))) continue;
    extend_line(lines, quote);
    rest.end = lines->line.end;
  }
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

bool is_number(Slice cell, char separator) { return parse_cell(cell, separator, &(double){0}); }

static bool has_only_numbers(Slice line, char separator) {
  while (line.start)
    if (!is_number(next_cell(&line, separator), separator)) return false;
  return true;
}

static bool splits_at(Slice line, char separator) {
  for (const char *at = line.start; at < line.end; at++) {
    bool is_quoted = *at == '"' && (at == line.start || strchr(" \t,;", at[-1]));
    const char *quote = is_quoted ? closing_quote(at, line.end) : NULL;
    if (quote) at = quote;
    if (*at == separator) return true;
  }
  return false;
}

static bool has_comma_beside_blank(Slice line) {
  for (const char *at = line.start; at < line.end; at++)
    if (*at == ',' && (at == line.start || at + 1 == line.end || at[-1] == ' ' || at[1] == ' ')) return true;
  return false;
}

char guess_separator(Slice line) {
  if (splits_at(line, ';')) return ';';
  if (splits_at(line, '\t')) return '\t';
  // In "1,5 2,5" the commas are decimal.
  bool has_decimal_commas =
      !has_only_numbers(line, ',') && has_only_numbers(line, ' ') && !has_comma_beside_blank(line);
  return splits_at(line, ',') && !has_decimal_commas ? ',' : ' ';
}

bool is_missing(Slice cell) {
  static const char *const words[] = {"NA", "N/A", "n/a", "NULL", "null", "None", "missing", "?"};
  size_t length = (size_t)(cell.end - cell.start);
  for (int i = 0; i < COUNT_OF(words); i++)
    if (length == strlen(words[i]) && memcmp(cell.start, words[i], length) == 0) return true;
  return is_spreadsheet_error(cell);
}

bool has_number(Slice line, char separator) {
  while (line.start)
    if (is_number(next_cell(&line, separator), separator)) return true;
  return false;
}

// A title may have a number among its words, so under blanks only a line that starts with one counts.
bool starts_table(Slice line, char separator) {
  return separator == ' ' ? is_number(next_cell(&line, ' '), ' ') : has_number(line, separator);
}

// With both marks in a table, one of them may group thousands.
static void check_mark(const Reading *reading, Slice cell, Dialect *dialect, int64_t line) {
  size_t length = (size_t)(cell.end - cell.start);
  if (!dialect->point_line && memchr(cell.start, '.', length)) dialect->point_line = line;
  if (!dialect->comma_line && memchr(cell.start, ',', length)) dialect->comma_line = line;
  if (dialect->point_line && dialect->comma_line)
    fail(reading->context, RICCI_ERROR_FILE,
         "'%s' has a number with a point on line %" PRId64 " and one with a comma on line %" PRId64
         ": use one decimal mark, and no mark between thousands",
         reading->path, dialect->point_line, dialect->comma_line);
}

double cell_number(const Reading *reading, Slice cell, Dialect *dialect, int64_t line, int64_t column) {
  double value;
  if (cell.start == cell.end)
    fail(reading->context, RICCI_ERROR_FILE,
         "'%s', line %" PRId64 ": column %" PRId64 " is empty; write nan for a missing number", reading->path,
         line, column + 1);
  if (!parse_cell(cell, dialect->separator, &value))
    fail(reading->context, RICCI_ERROR_FILE,
         "'%s', line %" PRId64 ": column %" PRId64
         " holds '%.*s', which is not a number; to skip a line, begin it with '# '",
         reading->path, line, column + 1, (int)smaller(40, cell.end - cell.start), cell.start);
  check_mark(reading, cell, dialect, line);
  return value;
}

void note_number(Numbers *numbers, double value) {
  numbers->has_fraction |= value != floor(value) || fabs(value) >= 0x1p53;
  numbers->exceeds_float32 |= fabs(value) > 0x1p24;
}

// Positions and counts would not survive float32, and as integers their products would wrap around.
Dtype dtype_for_numbers(Reading *reading, Numbers numbers) {
  if (reading->real_bits != 32) return DTYPE_F64;
  if (numbers.has_fraction || !numbers.exceeds_float32) return DTYPE_F32;
  add_note(reading, " has whole numbers that float32 would round, which were read as float64");
  return DTYPE_F64;
}
