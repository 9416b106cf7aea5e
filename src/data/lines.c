#include "data/lines.h"

#include <string.h>

static size_t put_utf8(char *text, unsigned code) {
  size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  for (size_t i = length - 1; i > 0; i--, code >>= 6) text[i] = (char)(0x80 | (code & 63));
  text[0] = (char)(length == 1 ? code : code | 0xff00U >> length);
  return length;
}

static Bytes from_utf16(const Reading *reading, Bytes file, size_t low) {
  const unsigned char *bytes = (const unsigned char *)file.data;
  char *text = allocate_large(reading->context, 1.5 * (double)file.size, reading->path);
  size_t size = 0;
  unsigned first_half = 0;
  for (size_t at = 2; at + 1 < file.size; at += 2) {
    unsigned unit = bytes[at + low] | (unsigned)bytes[at + 1 - low] << 8;
    bool is_first_half = unit >> 10 == 0x36, is_second_half = unit >> 10 == 0x37 && first_half;
    if (first_half && !is_second_half) size += put_utf8(text + size, first_half);
    if (!is_first_half)
      size +=
          put_utf8(text + size, is_second_half ? 0x10000 + ((first_half & 1023) << 10 | (unit & 1023)) : unit);
    first_half = is_first_half ? unit : 0;
  }
  if (file.size % 2 || first_half)
    fail(reading->context, RICCI_ERROR_FILE, "'%s' is cut short within a character of UTF-16", reading->path);
  text[size] = 0;
  return (Bytes){text, size};
}

static Bytes as_utf8(const Reading *reading, Bytes file) {
  if (file.size >= 3 && memcmp(file.data, "\xef\xbb\xbf", 3) == 0) return (Bytes){file.data + 3, file.size - 3};
  if (file.size >= 2 && memcmp(file.data, "\xff\xfe", 2) == 0) return from_utf16(reading, file, 0);
  if (file.size >= 2 && memcmp(file.data, "\xfe\xff", 2) == 0) return from_utf16(reading, file, 1);
  return file;
}

Bytes table_text(const Reading *reading, Bytes file) {
  Bytes text = as_utf8(reading, file);
  if (memchr(text.data, 0, text.size))
    fail(reading->context, RICCI_ERROR_FILE, "'%s' is neither text nor a .npy or .npz file", reading->path);
  return text;
}

static bool is_capital(char byte) { return (byte >= 'A' && byte <= 'Z') || (unsigned char)byte >= 0x80; }

bool is_spreadsheet_error(Slice cell) {
  if (cell.end - cell.start < 2 || *cell.start != '#') return false;
  if (cell.start + strspn(cell.start, "#") >= cell.end) return true;
  for (const char *at = cell.start + 2; at < cell.end; at++)
    if (!is_capital(*at) && !strchr("0/!?_", *at)) return false;
  return is_capital(cell.start[1]);
}

// Without their punctuation, such errors could also be a header or a label that is commented out.
static bool starts_with_error(const char *text) {
  size_t length = strcspn(text, " \t,;\r\n");
  return is_spreadsheet_error((Slice){text, text + length}) && strcspn(text, "/!?\r\n") < length;
}

static void take_line(Lines *lines) {
  const char *start = lines->rest.data, *end = start + strcspn(start, "\r\n");
  size_t used = (size_t)(end - start) + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != 0);
  lines->rest = (Bytes){start + used, lines->rest.size - used};
  lines->line.end = end;
  lines->number++;
}

bool next_line(Lines *lines) {
  while (lines->rest.size) {
    lines->line.start = lines->rest.data;
    take_line(lines);
    const char *first = lines->line.start + strspn(lines->line.start, " \t");
    lines->is_marked = (*first == '#' && !starts_with_error(first)) || *first == '%';
    lines->is_comment =
        lines->is_marked && (first + 1 == lines->line.end || first[1] == ' ' || first[1] == '\t');
    if (first != lines->line.end) return true;
  }
  return false;
}

Slice without_marks(Slice line) {
  line.start += strspn(line.start, " \t#%");
  return line;
}

void extend_line(Lines *lines, const char *place) {
  while (lines->line.end <= place) take_line(lines);
}
