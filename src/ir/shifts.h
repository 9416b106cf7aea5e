// What to write instead of a shifted read, such as x[i-1], that leaves its axis.
#pragma once

#include "ir/program.h"

// One subscript of a tensor.
typedef struct {
  const Tensor *tensor;
  int axis, base;
  Node *subscript;
  bool is_target;                 // of a `+=`
  const char *const *index_names; // of canonical indices, by their number
} Access;

// Sentences to end an error with: for a subscript below the axis, and for one above it. They stay as they are
// if the subscript is no shift. It makes no node, so threads may share the program.
void advise_on_shift(Context *context, Access access, const char *advice[2]);
