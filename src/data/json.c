// Nested lists of numbers as JSON or JSON Lines. NaN and Infinity are spelled as Python's json module does.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/cells.h"
#include "data/ragged.h"

enum { MAX_SKIPPED_DEPTH = 200 };

// The text is read twice: first to count, then to store.
typedef struct {
  Reading *reading;
  const char *text, *at, *member;
  int rank, number_depth; // the deepest list so far, and how many lists stand around a number; -1 before one
  int64_t items[RICCI_MAX_RANK + 2];    // so far, that stand inside that many lists
  int64_t *offsets[RICCI_MAX_RANK + 1]; // of the lists among those
  Numbers numbers;
  void *data;
  Dtype dtype;
} Json;

static _Noreturn void refuse(const Json *json, const char *reason) {
  int64_t line = 1;
  const char *start = json->text;
  for (const char *at = start; at < json->at; at++)
    if (*at == '\n') line++, start = at + 1;
  fail(json->reading->context, RICCI_ERROR_FILE, "'%s', line %" PRId64 ", column %td: %s", json->reading->path,
       line, json->at - start + 1, *json->at ? reason : "the file ends too early");
}

static char peek(Json *json) { return *(json->at += strspn(json->at, " \t\r\n")); }

static bool accept(Json *json, char wanted) {
  bool found = peek(json) == wanted;
  json->at += found;
  return found;
}

// Whether another item follows in a list or an object that has `count` so far.
static bool has_next(Json *json, int64_t count, char closing) {
  if (accept(json, closing)) return false;
  if (count && !accept(json, ','))
    refuse(json, closing == ']' ? "',' or ']' is missing" : "',' or '}' is missing");
  return true;
}

static Slice read_string(Json *json) {
  if (!accept(json, '"')) refuse(json, "a name in double quotes is missing");
  Slice string = {json->at, NULL};
  for (; *json->at != '"'; json->at += 1 + (*json->at == '\\' && json->at[1]))
    if (!*json->at) refuse(json, "");
  string.end = json->at++;
  return string;
}

static bool spells(Slice string, const char *name) {
  for (const char *at = string.start; at < string.end; at++) {
    char bytes[4] = {*at};
    unsigned code;
    if (*at == '\\' && at[1] == 'u' && strspn(at + 2, "0123456789abcdefABCDEF") >= 4) {
      code = (unsigned)strtoul((char[]){at[2], at[3], at[4], at[5], 0}, NULL, 16);
      int length = code < 0x80 ? 1 : code < 0x800 ? 2 : 3;
      for (int i = length - 1; i > 0; i--, code >>= 6) bytes[i] = (char)(0x80 | (code & 63));
      bytes[0] = (char)(code | (length == 1 ? 0 : length == 2 ? 0xc0 : 0xe0));
      at += 5;
    } else if (*at == '\\') {
      bytes[0] = *++at;
    }
    if (strncmp(name, bytes, strlen(bytes)) != 0) return false;
    name += strlen(bytes);
  }
  return !*name;
}

static void skip_value(Json *json, int depth) {
  if (depth > MAX_SKIPPED_DEPTH) refuse(json, "it is nested too deeply");
  char first = peek(json);
  if (first == '"') {
    read_string(json);
  } else if (first == '[' || first == '{') {
    json->at++;
    for (int64_t count = 0; has_next(json, count, first == '[' ? ']' : '}'); count++) {
      if (first == '{' && (read_string(json), !accept(json, ':'))) refuse(json, "':' is missing");
      skip_value(json, depth + 1);
    }
  } else {
    size_t length = strcspn(json->at, ",]} \t\r\n");
    if (!length) refuse(json, "a value is missing");
    json->at += length;
  }
}

static double read_number(Json *json) {
  bool is_quoted = accept(json, '"');
  size_t length = strcspn(json->at, "\",]} \t\r\n");
  char *end = (char *)json->at;
  if (length == 4 && !strncmp(json->at, "null", 4))
    refuse(json, "null is not a number; write NaN for a missing one");
  bool is_true = length == 4 && !strncmp(json->at, "true", 4),
       is_false = length == 5 && !strncmp(json->at, "false", 5);
  double value = is_true || is_false ? is_true : parse_real(json->at, &end);
  if (!length || (!is_true && !is_false && end != json->at + length) || (is_quoted && json->at[length] != '"'))
    refuse(json, format_string(json->reading->context, "'%.*s' is not a number",
                               (int)smaller(40, larger(1, (int64_t)length)), json->at));
  json->at += length + is_quoted;
  return value;
}

static void end_list(Json *json, int depth) {
  json->items[depth]++;
  if (json->data) json->offsets[depth][json->items[depth]] = json->items[depth + 1];
}

static void read_nested(Json *json, int depth) {
  bool is_list = peek(json) == '[';
  if (*json->at == '{') refuse(json, "there is an object; name one of its members, as in file.json:name");
  if (is_list ? json->number_depth >= 0 && depth >= json->number_depth : depth < json->rank)
    refuse(json, is_list ? "there is a list where others have a number"
                         : "there is a number where others have a list");
  if (!is_list) {
    double value = read_number(json);
    json->number_depth = depth;
    note_number(&json->numbers, value);
    if (json->data) write_element(json->data, json->dtype, json->items[depth], real_number(value));
    json->items[depth]++;
    return;
  }
  if (depth == RICCI_MAX_RANK) refuse(json, "the lists are nested too deeply");
  json->rank = (int)larger(json->rank, depth + 1);
  json->at++;
  for (int64_t count = 0; has_next(json, count, ']'); count++) read_nested(json, depth + 1);
  end_list(json, depth);
}

// A member is taken from an object, or from each object in a list.
static void read_record(Json *json, int depth) {
  if (!json->member) {
    read_nested(json, depth);
    return;
  }
  if (!depth && accept(json, '[')) {
    json->rank = (int)larger(json->rank, 1);
    for (int64_t count = 0; has_next(json, count, ']'); count++) read_record(json, 1);
    end_list(json, 0);
    return;
  }
  if (!accept(json, '{')) refuse(json, "there is no object to take a member from");
  const char *start = json->at - 1;
  int found = 0;
  for (int64_t count = 0; has_next(json, count, '}'); count++) {
    bool is_wanted = spells(read_string(json), json->member);
    if (!accept(json, ':')) refuse(json, "':' is missing");
    if (is_wanted && !found++)
      read_nested(json, depth);
    else
      skip_value(json, 0);
  }
  if (found == 1) return;
  json->at = start;
  refuse(json, format_string(json->reading->context, "the object has %s member '%s'",
                             found ? "more than one" : "no", json->member));
}

static void read_document(Json *json, bool is_lines) {
  json->at = json->text;
  json->rank = is_lines;
  json->number_depth = -1;
  memset(json->items, 0, sizeof json->items);
  do read_record(json, is_lines);
  while (is_lines && peek(json));
  if (is_lines) end_list(json, 0);
}

void read_json(Reading *reading, Bytes file, const char *member, bool is_lines) {
  Context *context = reading->context;
  Json json = {.reading = reading, .text = table_text(reading, file).data, .member = member};
  read_document(&json, is_lines);
  if (peek(&json)) read_document(&json, is_lines = true);
  for (int depth = 0; depth < json.rank; depth++)
    json.offsets[depth] = new_offsets(context, (double)json.items[depth]);
  json.dtype = dtype_for_numbers(reading, json.numbers);
  json.data = shape_array(context, reading->array, json.dtype, &json.items[json.rank], 1, false);
  read_document(&json, is_lines);
  int packed = (int)larger(0, json.rank - 1); // the depth whose items the first axis of the values counts
  while (packed && find_odd_row(json.offsets[packed], json.items[packed]) < 0) packed--;
  for (int depth = 1; depth <= packed; depth++)
    add_offsets(
        reading,
        &(DLTensor){
            json.offsets[depth], {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &(int64_t){json.items[depth] + 1}, NULL, 0});
  ricci_array *array = reading->array;
  array->tensor.ndim = json.rank - packed;
  int64_t stride = 1;
  for (int axis = array->tensor.ndim - 1; axis >= 0; stride *= array->shape[axis--]) {
    array->shape[axis] = axis ? json.offsets[packed + axis][1] : json.items[packed + 1];
    array->strides[axis] = stride;
  }
}

typedef struct {
  FILE *file;
  const DLTensor *values;
  Dtype dtype;
  const ricci_rows *levels[RICCI_MAX_RANK];
  int level_count;
} Printer;

static void print_number(const Printer *printer, int64_t place) {
  Number value = read_element(dltensor_data(printer->values), printer->dtype, place);
  char digits[REAL_DIGITS_BYTES];
  if (!value.is_real) {
    fprintf(printer->file, "%" PRId64, value.integer);
  } else if (isfinite(value.real)) {
    write_shortest_real(digits, value.real, printer->dtype != DTYPE_F64);
    fputs(digits, printer->file);
  } else {
    fputs(isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity", printer->file);
  }
}

// `item` is a row of the level `depth`; past the levels, it is a place in the values.
static void print_item(const Printer *printer, int depth, int64_t item) {
  const DLTensor *values = printer->values;
  int axis = depth - printer->level_count + 1;
  if (axis >= values->ndim) {
    print_number(printer, item);
    return;
  }
  const int64_t *offsets = axis > 0 ? NULL : ricci_rows_host_offsets(printer->levels[depth]) + item;
  int64_t step = axis < 0 ? 1 : dltensor_stride(values, axis), first = offsets ? offsets[0] * step : item;
  int64_t count = offsets ? offsets[1] - offsets[0] : values->shape[axis];
  fputc('[', printer->file);
  for (int64_t i = 0; i < count && !ferror(printer->file); i++) {
    if (i) fputs(", ", printer->file);
    print_item(printer, depth + 1, first + i * step);
  }
  fputc(']', printer->file);
}

void write_json(Context *context, FILE *file, const DLTensor *values, const ricci_rows *rows, bool as_lines) {
  Printer printer = {.file = file, .values = values, .dtype = dtype_of(context, values)};
  printer.level_count = list_levels(rows, printer.levels);
  bool has_brackets = values->ndim && !as_lines;
  int64_t count = rows ? ricci_rows_count(printer.levels[0]) : values->ndim ? values->shape[0] : 1;
  if (has_brackets) fputc('[', file);
  for (int64_t row = 0; row < count && !ferror(file); row++) {
    if (row && !as_lines) fputs(",\n ", file);
    print_item(&printer, 0, rows || !values->ndim ? row : row * dltensor_stride(values, 0));
    if (as_lines) fputc('\n', file);
  }
  if (has_brackets) fputc(']', file);
}

void write_json_name(FILE *file, const char *name) {
  fputc('"', file);
  for (const unsigned char *at = (const unsigned char *)name; *at; at++)
    fprintf(file, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
  fputs("\": ", file);
}
