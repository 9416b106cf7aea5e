#include "data/cells.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_CELL_BYTES = 400 };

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

char guess_separator(Slice line) {
  if (line_has(line, ';')) return ';';
  return (char)(line_has(line, '\t') ? '\t' : line_has(line, ',') ? ',' : ' ');
}

Slice next_cell(Slice *line, char separator) {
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

bool has_number(Slice line, char separator) {
  double value;
  while (line.start)
    if (parse_cell(next_cell(&line, separator), separator, &value)) return true;
  return false;
}

// A title may have a number among its words, so under blanks only a line that starts with one counts.
bool starts_table(Slice line, char separator) {
  double value;
  return separator == ' ' ? parse_cell(next_cell(&line, ' '), ' ', &value) : has_number(line, separator);
}

Bytes table_text(const Reading *reading, Bytes file) {
  Bytes text = as_narrow_text(reading, file);
  if (memchr(text.data, 0, text.size))
    fail(reading->context, RICCI_ERROR_FILE, "'%s' is neither text nor a .npy or .npz file", reading->path);
  return text;
}

bool next_line(Lines *lines) {
  while (lines->rest.size) {
    const char *at = lines->rest.data;
    Slice line = {at, at + strcspn(at, "\r\n")};
    size_t used = (size_t)(line.end - at) + (line.end[0] == '\r' && line.end[1] == '\n' ? 2 : line.end[0] != 0);
    const char *first = at + strspn(at, " \t");
    *lines =
        (Lines){{at + used, lines->rest.size - used}, line, lines->number + 1, *first == '#' || *first == '%'};
    if (first != line.end) return true;
  }
  return false;
}

double cell_number(const Reading *reading, Slice cell, char separator, int64_t line, int64_t column) {
  double value;
  if (cell.start == cell.end)
    fail(reading->context, RICCI_ERROR_FILE,
         "'%s', line %" PRId64 ": column %" PRId64 " is empty; write nan for a missing number", reading->path,
         line, column + 1);
  if (!parse_cell(cell, separator, &value))
    fail(reading->context, RICCI_ERROR_FILE,
         "'%s', line %" PRId64 ": column %" PRId64 " holds '%.*s', which is not a number", reading->path, line,
         column + 1, (int)smaller(40, cell.end - cell.start), cell.start);
  return value;
}

void note_number(Numbers *numbers, double value) {
  numbers->has_fraction |= value != floor(value) || fabs(value) >= 0x1p53;
  numbers->exceeds_float32 |= fabs(value) > 0x1p24;
}

// Positions in a large tensor would not survive float32.
Dtype dtype_for_numbers(Numbers numbers, int real_bits) {
  return real_bits != 32 ? DTYPE_F64 : !numbers.has_fraction && numbers.exceeds_float32 ? DTYPE_I64 : DTYPE_F32;
}
