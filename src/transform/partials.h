// The Jacobian of a program, read off its reads: each read of a variable gives one family of entries.
#pragma once

#include "ir/program.h"

// `width` entries in each of `rows` rows. The rows count through all outputs, each in row-major order.
typedef struct {
  int variable; // the position of the input that is read
  int64_t first_row, row_step, rows, width;
  // The elements that are read, as places in the variable's memory. They are an output of `places`, of
  // width x rows or, where all rows agree, of width alone. Without such an output they are all `place`.
  int places_output;
  bool places_vary_by_row;
  int64_t place;
} Family;

typedef struct {
  LIST(Family) families;
  Program *values; // for each family an output of width x rows; entries in one place add up
  Program *places;
  bool places_read_data;
} Partials;

// Takes over a bound program whose variables have no gaps. Both results must run only where the program itself
// finds no subscript out of bounds. False if the places change with the variables, or cannot be told.
bool read_partials(Program *program, Names variables, bool unrolls, Partials *partials);
