#include "data/table_rows.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  int64_t cells, filled;                          // `filled` leaves out the empty ones at the end
  int64_t wanted, empty, numbers, missing, words; // of the wanted cells; the rest are marks such as "-"
  bool has_digit, has_quantity;                   // the second for a digit that is no part of a name or a unit
} Survey;

static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
static bool is_wide_digit(const char *text) {
  return strncmp(text, "\uff10", 3) >= 0 && strncmp(text, "\uff19", 3) <= 0;
}
static bool is_letter(char byte) { return (byte | 32) >= 'a' && (byte | 32) <= 'z'; }

// As in x1, m^2, s-1, mg/100g, 1/s and 10^3.
static bool is_in_unit(Slice cell, const char *digits, const char *end) {
  const char *before = digits - (digits > cell.start && digits[-1] == '-');
  bool follows_unit = before > cell.start && (is_letter(before[-1]) || strchr("^*/_", before[-1]));
  return follows_unit || (end + 1 < cell.end && (*end == '^' || (*end == '/' && !is_digit(end[1]))));
}

static void survey_cell(Survey *survey, Slice cell, char separator) {
  bool has_letter = false;
  for (const char *at = cell.start, *end; at < cell.end; at = end) {
    for (end = at + 1; is_digit(*at) && end < cell.end && is_digit(*end);) end++;
    // Currency signs, mathematical ones and wide digits start with other bytes of UTF-8 than letters do.
    has_letter |= is_letter(*at) || ((unsigned char)*at > 0xc2 && !strchr("\xe2\xef", *at));
    survey->has_digit |= is_digit(*at) || is_wide_digit(at);
    survey->has_quantity |= (is_digit(*at) && !is_in_unit(cell, at, end)) || is_wide_digit(at);
  }
  survey->wanted++;
  if (cell.start == cell.end)
    survey->empty++;
  else if (is_number(cell, separator))
    survey->numbers++;
  else if (is_missing(cell))
    survey->missing++;
  else
    survey->words += has_letter;
}

static Survey survey_line(const TableRows *rows, Slice line) {
  Survey survey = {0};
  for (; line.start; survey.cells++) {
    Slice cell = next_cell(&line, rows->dialect.separator);
    if (cell.start != cell.end) survey.filled = survey.cells + 1;
    bool is_wanted = survey.cells < rows->width ? !rows->wanted_by || rows->wanted_by[survey.cells] >= 0
                                                : cell.start != cell.end;
    if (is_wanted) survey_cell(&survey, cell, rows->dialect.separator);
  }
  return survey;
}

static bool fits(const TableRows *rows, Survey survey) {
  return survey.filled <= rows->width && rows->width <= survey.cells;
}

static bool has_only_gaps(Survey survey) { return survey.missing + survey.empty == survey.wanted; }

static void note_line(const TableRows *rows, const char *what) {
  if (!rows->is_quiet) add_note(rows->reading, ", line %" PRId64 ": %s", rows->lines.number, what);
}

// A line such as "#2,40" or "#NV,40", which may be a comment that lacks its blank.
static bool marked_line_is_row(const TableRows *rows) {
  Survey whole = survey_line(rows, rows->lines.line), bare = survey_line(rows, without_marks(rows->lines.line));
  bool is_in_table = rows->is_below_header || rows->count;
  if (fits(rows, bare) && (bare.numbers == bare.wanted || (bare.numbers && !is_in_table))) {
    note_line(rows, "this row is commented out, and was skipped");
    return false;
  }
  bool has_values = rows->count ? whole.has_digit : whole.has_quantity;
  return is_in_table && fits(rows, whole) && (has_values || (whole.missing && has_only_gaps(whole)));
}

static bool line_above_header_is_row(TableRows *rows, Survey survey) {
  if (survey.filled != rows->width) return false;
  if (!survey.words) return survey.has_digit || survey.missing;
  if (survey.numbers || (survey.has_quantity && (rows->has_header || rows->width == 1)))
    note_line(rows, "this line was taken for the header, and skipped");
  rows->has_header = rows->is_below_header = true;
  return false;
}

// For lines before the first row.
static bool line_is_row(TableRows *rows) {
  Survey survey = survey_line(rows, rows->lines.line);
  bool is_named = !rows->first_row_line, is_last = rows->lines.number + 1 == rows->first_row_line;
  // A lone "" is a missing value, or else the blank line of a single column.
  if (!survey.filled && !is_named && !is_last) return rows->is_below_header = false;
  if (!rows->is_below_header) return line_above_header_is_row(rows, survey);
  if (!fits(rows, survey) ||
      (survey.words && survey.has_quantity && rows->lines.number < rows->last_names_line)) {
    // In a single column, a blank may as well lie within a cell, as in "< 0.01".
    if (is_named || (rows->width == 1 && is_last && survey.has_quantity)) return true;
    if (survey.has_quantity) note_line(rows, "this line was taken for a title, and skipped");
    return false;
  }
  if (survey.numbers || survey.has_quantity || has_only_gaps(survey)) return true;
  // Beside a label, these may also be words for missing values.
  if (is_named) note_line(rows, "this line was taken for units, and skipped");
  return false;
}

// A block of titles such as "Date,2024-01-05" may have the table's number of cells too.
static void find_last_names(TableRows *rows) {
  for (Lines ahead = rows->lines; next_line(&ahead) && ahead.number < rows->first_row_line;) {
    Survey survey = survey_line(rows, ahead.line);
    if (!ahead.is_marked && fits(rows, survey) && survey.words == survey.wanted && !survey.has_quantity)
      rows->last_names_line = ahead.number;
  }
}

void find_first_row(TableRows *rows, bool (*is_row)(Slice, char)) {
  for (Lines ahead = rows->lines; next_line(&ahead);) {
    rows->dialect.separator = guess_separator(ahead.line);
    if (ahead.is_marked || !is_row(ahead.line, rows->dialect.separator)) continue;
    rows->first_row_line = ahead.number;
    if (!rows->width) rows->width = survey_line(rows, ahead.line).filled;
    find_last_names(rows);
    return;
  }
  rows->lines.rest.size = 0;
}

static bool has_only_separators(Slice line) {
  size_t length = (size_t)(line.end - line.start);
  return strspn(line.start, " \t,;\"") >= length && strcspn(line.start, ",;\t\r\n") < length;
}

// Pandas names columns by their numbers if they have no other names.
static bool counts_columns(const TableRows *rows) {
  Slice line = rows->lines.line;
  for (int64_t column = 0; column < rows->width; column++) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, column);
    Slice cell = line.start ? next_cell(&line, rows->dialect.separator) : line;
    if (!cell.start || cell.end - cell.start != length || memcmp(cell.start, digits, (size_t)length) != 0)
      return false;
  }
  // Many a single column starts with 0, but its zero would have a point if the next number does.
  const char *next = rows->lines.rest.data + strspn(rows->lines.rest.data, "\r\n");
  return *next && (rows->width > 1 || next[strcspn(next, ".\r\n")] == '.');
}

bool next_row(TableRows *rows) {
  Lines *lines = &rows->lines;
  for (int64_t previous = lines->number; next_line(lines);) {
    if (has_only_separators(lines->line)) continue;
    bool is_early = lines->number < rows->first_row_line;
    // What stands above a blank line was a title after all.
    if (is_early && lines->number > previous + 1) rows->is_below_header = false;
    previous = lines->number;
    if (lines->is_comment || (lines->is_marked && !marked_line_is_row(rows))) continue;
    if (!is_early) take_quoted_lines(lines, rows->dialect.separator);
    bool is_in_doubt = !lines->is_marked && (is_early || (!rows->first_row_line && !rows->count));
    if (is_in_doubt && !line_is_row(rows)) continue;
    if (!rows->count && !rows->has_header && counts_columns(rows))
      note_line(rows, "this line was read as a row; if it only numbers the columns, begin it with '# '");
    rows->count++;
    return true;
  }
  return false;
}
