// The cells and numbers of a table in text.
#pragma once

#include "data/lines.h"

typedef struct {
  char separator;                 // a space stands for any run of blanks
  int64_t point_line, comma_line; // the first with each decimal mark, or 0
} Dialect;

// What the numbers seen so far need of their type; all zero before the first.
typedef struct {
  bool has_fraction, exceeds_float32;
} Numbers;

char guess_separator(Slice line);
// Cuts the next cell off the line, without its blanks and quotes. The line's start is NULL after the last.
Slice next_cell(Slice *line, char separator);
// Extends the line while a quoted cell goes on.
void take_quoted_lines(Lines *lines, char separator);
bool is_number(Slice cell, char separator);
// Such as NA or #N/A.
bool is_missing(Slice cell);
bool has_number(Slice line, char separator);
bool starts_table(Slice line, char separator);
// Fails unless the cell holds a number, with the same decimal mark as those before it.
double cell_number(const Reading *reading, Slice cell, Dialect *dialect, int64_t line, int64_t column);
void note_number(Numbers *numbers, double value);
Dtype dtype_for_numbers(Reading *reading, Numbers numbers);
