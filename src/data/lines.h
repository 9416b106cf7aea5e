// The text of a file, and its lines.
#pragma once

#include "data/formats.h"

typedef struct {
  const char *start, *end;
} Slice;

// Starts as {text}.
typedef struct {
  Bytes rest;
  Slice line;
  int64_t number;
  bool is_marked, is_comment; // whether it starts with # or %, and whether a blank follows that
} Lines;

// The file in UTF-8, without a byte-order mark.
Bytes table_text(const Reading *reading, Bytes file);
// Moves to the next line that is not blank; false at the end.
bool next_line(Lines *lines);
Slice without_marks(Slice line);
// What a spreadsheet writes in place of a value, in any language: #N/A, #WERT!, #NV or ####.
bool is_spreadsheet_error(Slice cell);
// Adds to the line the following ones, up to the end of the one that holds `place`.
void extend_line(Lines *lines, const char *place);
