// The lines, cells and numbers of a table in text.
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
  bool is_comment;
} Lines;

// What the numbers seen so far need of their type; all zero before the first.
typedef struct {
  bool has_fraction, exceeds_float32;
} Numbers;

// The file in UTF-8, without a byte-order mark.
Bytes table_text(const Reading *reading, Bytes file);
// Moves to the next line that is not blank; false at the end.
bool next_line(Lines *lines);
// A space stands for any run of blanks.
char guess_separator(Slice line);
// Cuts the next cell off the line, without its blanks and quotes. The line's start is NULL after the last.
Slice next_cell(Slice *line, char separator);
bool has_number(Slice line, char separator);
bool starts_table(Slice line, char separator);
// Fails unless the cell holds a number.
double cell_number(const Reading *reading, Slice cell, char separator, int64_t line, int64_t column);
void note_number(Numbers *numbers, double value);
Dtype dtype_for_numbers(Numbers numbers, int real_bits);
