// The columns of a table, by name.
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "data/table_rows.h"
#include "runtime/options.h"

typedef struct {
  Reading reading;
  const char *const *names;
  int count;
  const ricci_table_options *options;
  ricci_array **arrays;
  bool allows_gaps;

  Names header;
  int *wanted_by;   // for each column, the position of its name, or -1
  Numbers *numbers; // for each name
  Dtype *dtypes;    // NULL while the table is being measured
} Request;

// From the closest on. A looser one counts only if no title is closer.
typedef enum { SAME, SAME_LETTERS, SAME_WORDS, UNLIKE } Likeness;

static int folded(char byte) {
  return byte == ' ' || byte == '-' ? '_' : byte >= 'A' && byte <= 'Z' ? byte + 32 : byte;
}

// "Flow rate (l/s)" has the words of flow_rate.
static Likeness compare(const char *title, const char *name) {
  if (same_string(title, name)) return SAME;
  if (strcasecmp(title, name) == 0) return SAME_LETTERS;
  for (; *name; name++, title++)
    if (folded(*title) != folded(*name)) return UNLIKE;
  const char *unit = title + strspn(title, " ");
  bool is_unit = unit > title && (*unit == '(' || *unit == '[') && unit[strcspn(unit, ")]")] &&
                 !unit[strcspn(unit, ")]") + 1];
  return !*title || is_unit ? SAME_WORDS : UNLIKE;
}

// The first of the closest columns from `first` on, or -1.
static int find_column(const Names *header, int first, const char *name) {
  int found = -1;
  Likeness best = UNLIKE;
  for (int column = first; column < header->count; column++) {
    Likeness likeness = compare(header->items[column], name);
    if (likeness < best) found = column, best = likeness;
  }
  return found;
}

static int count_matches(const Request *request, const Names *header) {
  int matches = 0;
  for (int i = 0; i < request->count; i++) matches += find_column(header, 0, request->names[i]) >= 0;
  return matches;
}

typedef struct {
  Names names;
  Lines lines;
  char separator;
  int matches;
  bool fits; // the next line with a number
} Header;

static Names split_line(Context *context, Slice line, char separator) {
  Names cells = {0};
  while (line.start) {
    Slice cell = next_cell(&line, separator);
    PUSH(context, cells, format_string(context, "%.*s", (int)(cell.end - cell.start), cell.start));
  }
  return cells;
}

// `numbers` is moved on to the next line that has one.
static Header as_header(const Request *request, Lines lines, Lines *numbers) {
  Slice line = lines.is_marked ? without_marks(lines.line) : lines.line;
  Header header = {.lines = lines, .separator = guess_separator(line)};
  header.names = split_line(request->reading.context, line, header.separator);
  header.matches = count_matches(request, &header.names);
  while (numbers->number <= lines.number || numbers->is_marked ||
         !has_number(numbers->line, guess_separator(numbers->line)))
    if (!next_line(numbers)) return header;
  int cells = 0;
  for (Slice row = numbers->line; row.start; cells++) next_cell(&row, header.separator);
  header.fits = cells == header.names.count;
  return header;
}

static int merit(const Header *header) {
  return 4 * header->matches + 2 * header->fits + !header->lines.is_marked;
}

// Of the lines above the numbers, the one that names the most of the columns. Among those, one with as many
// cells as the rows goes first, then one that is no comment, then the last.
static void find_header(Request *request, TableRows *rows) {
  // A title such as "Run,5" looks like data, so that numbers end the search only once the names have been
  // found.
  enum { MAX_TITLE_LINES = 1000 };
  Header best = {.lines = rows->lines, .separator = ' '};
  int64_t rival_line = 0;
  for (Lines lines = rows->lines, numbers = lines; next_line(&lines);) {
    Header header = as_header(request, lines, &numbers);
    bool is_data = !lines.is_marked &&
                   (best.fits && best.matches ? has_number : starts_table)(lines.line, header.separator);
    if (is_data && (best.matches == request->count || lines.number - best.lines.number > MAX_TITLE_LINES))
      break;
    if (is_data ? header.matches <= best.matches : best.names.count && merit(&header) < merit(&best)) continue;
    bool is_rival = best.matches && best.fits && (!best.lines.is_marked || lines.is_marked);
    rival_line = is_rival ? best.lines.number : 0;
    best = header;
  }
  if (rival_line)
    add_note(&request->reading, ", line %" PRId64 ": this line was taken for the header, and not line %" PRId64,
             best.lines.number, rival_line);
  request->header = best.names;
  rows->lines = best.lines;
  rows->dialect.separator = best.separator;
  rows->has_header = rows->is_below_header = true;
}

static void match_columns(Request *request) {
  Context *context = request->reading.context;
  const Names *header = &request->header;
  const char *path = request->reading.path;
  request->wanted_by = NEW(context, int, header->count + 1);
  for (int column = 0; column < header->count; column++) request->wanted_by[column] = -1;
  for (int i = 0; i < request->count; i++) {
    const char *name = request->names[i];
    int column = find_column(header, 0, name);
    if (!header->count)
      fail(context, RICCI_ERROR_FILE, "'%s' has no header line with a column '%s': name its columns", path,
           name);
    if (column < 0 || request->wanted_by[column] >= 0)
      fail(context, RICCI_ERROR_FILE, "'%s' has no column '%s'; its columns are %s.%s", path, name,
           names_join(context, header), suggestion(context, name, header));
    int rival = find_column(header, column + 1, name);
    if (rival >= 0 && compare(header->items[rival], name) == compare(header->items[column], name))
      fail(context, RICCI_ERROR_FILE, "'%s' has two columns named '%s': '%s' and '%s'", path, name,
           header->items[column], header->items[rival]);
    request->wanted_by[column] = i;
  }
}

// Gives their number.
static int64_t read_rows(Request *request, TableRows rows) {
  rows.is_quiet = request->dtypes != NULL;
  while (next_row(&rows)) {
    Slice line = rows.lines.line;
    int column = 0, filled = 0;
    for (; line.start; column++) {
      Slice cell = next_cell(&line, rows.dialect.separator);
      int wanted = column < request->header.count ? request->wanted_by[column] : -1;
      if (cell.start != cell.end) filled = column + 1;
      if (wanted < 0) continue;
      bool is_gap = request->allows_gaps && (cell.start == cell.end || is_missing(cell));
      double value =
          is_gap ? NAN : cell_number(&request->reading, cell, &rows.dialect, rows.lines.number, column);
      if (!is_gap) note_number(&request->numbers[wanted], value);
      if (request->dtypes)
        write_element(request->arrays[wanted]->tensor.data, request->dtypes[wanted], rows.count - 1,
                      real_number(value));
    }
    if (column < request->header.count || filled > request->header.count)
      fail(request->reading.context, RICCI_ERROR_FILE,
           "'%s', line %" PRId64 ": there are %d cells, but %d columns are named: %s", request->reading.path,
           rows.lines.number, column, request->header.count,
           names_join(request->reading.context, &request->header));
  }
  return rows.count;
}

static void read_columns(Context *context, void *argument) {
  Request *request = argument;
  Reading *reading = &request->reading;
  ricci_table_options options;
  take_options(context, &options, sizeof options, request->options);
  reading->context = context;
  reading->real_bits = options.real_bits;
  if (!reading->path || request->count < 1 || !request->names)
    fail(context, RICCI_ERROR_ARGUMENT, "name a file and at least one of its columns");
  TableRows rows = {.reading = reading, .lines.rest = table_text(reading, read_file(context, reading->path))};
  for (Lines ahead = rows.lines; next_line(&ahead) && ahead.number <= options.skip;) rows.lines = ahead;
  for (int i = 0; i < options.column_count; i++) PUSH(context, request->header, options.columns[i]);
  if (!options.column_count) find_header(request, &rows);
  match_columns(request);
  rows.width = request->header.count;
  rows.wanted_by = request->wanted_by;
  if (options.column_count) find_first_row(&rows, has_number);
  request->numbers = NEW(context, Numbers, request->count);
  int64_t count = read_rows(request, rows);
  if (!count)
    fail(context, RICCI_ERROR_FILE, "'%s' holds no rows of numbers%s%s", reading->path,
         reading->notes.count ? "; " : "", reading->notes.count ? reading->notes.items[0] : "");
  request->dtypes = NEW(context, Dtype, request->count);
  for (int i = 0; i < request->count; i++) {
    request->dtypes[i] = dtype_for_numbers(reading, request->numbers[i]);
    DLTensor model = {.ndim = 1, .dtype = dtype_to_dlpack(request->dtypes[i]), .shape = &count};
    require_ok(context, ricci_array_create(&model, &request->arrays[i], context->error));
  }
  read_rows(request, rows);
  hand_over_notes(reading, request->arrays[0]);
}

static ricci_status serve(Request *request, ricci_error *error) {
  for (int i = 0; i < request->count; i++) request->arrays[i] = NULL;
  ricci_status status = run_job(read_columns, request, error);
  for (int i = 0; status && i < request->count; i++) {
    ricci_array_destroy(request->arrays[i]);
    request->arrays[i] = NULL;
  }
  return status;
}

ricci_status ricci_columns_read(const char *path, const char *const *names, int count,
                                const ricci_table_options *options, ricci_array **arrays, ricci_error *error) {
  return serve(&(Request){{.path = path}, names, count, options, arrays, .allows_gaps = false}, error);
}

ricci_status ricci_columns_read_with_gaps(const char *path, const char *const *names, int count,
                                          const ricci_table_options *options, ricci_array **arrays,
                                          ricci_error *error) {
  return serve(&(Request){{.path = path}, names, count, options, arrays, .allows_gaps = true}, error);
}
