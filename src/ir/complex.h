// Which values of a formula, as it was written, are complex. That follows from which of its inputs are.
#pragma once

#include "ir/program.h"

typedef struct {
  Context *context;
  Map tensors;  // the complex ones
  Map nodes;    // answers so far
  bool has_any; // also if an operation merely could take a complex value, as `conj` does
} ComplexTypes;

// Names that are no inputs of the program are passed over.
ComplexTypes find_complex_types(const Program *program, Names inputs);
bool is_complex_value(ComplexTypes *types, const Node *node);
// The first argument that is complex and may not be; -1 if there is none.
int misused_argument(ComplexTypes *types, const Node *node);
