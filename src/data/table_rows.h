// Which lines of a table are its rows. Below the header, a line with the table's number of cells and a digit is
// one, unless it is a comment or gives units. So if it cannot be read, that is an error and not a lost row.
#pragma once

#include "data/cells.h"

typedef struct {
  Reading *reading;
  Lines lines; // at the present row
  Dialect dialect;
  int64_t width, count;    // of the cells in a row, and of the rows so far
  const int *wanted_by;    // negative for the columns that may hold anything; NULL if there are none
  int64_t first_row_line;  // titles and the header lie above it; 0 if the header has been passed
  int64_t last_names_line; // the last of those that has only words, or 0
  bool has_header, is_below_header, is_quiet;
} TableRows;

// For a table whose header, if it has one, is not read. The first line that `is_row` gives the separator and,
// unless it is known, the width.
void find_first_row(TableRows *rows, bool (*is_row)(Slice, char));
// Moves to the next row, which goes on while a quoted cell does.
bool next_row(TableRows *rows);
