// The types in which a caller wants the real results of a call.
#pragma once

#include "ir/layout.h"

// All zero if the caller states none.
typedef struct {
  const DLDataType *outputs; // one for each, which is zero for the type that the call computes in; may be NULL
  bool needs_float64;
  Dtype operands; // if it has 16 bits, those of products may be rounded to it
} ResultTypes;

// `given` may be NULL.
ResultTypes take_result_types(Context *context, const Program *source, const ricci_type_options *given);
// Of an output of the bound program, in a call that computes in `real`.
Dtype result_dtype(const ResultTypes *types, const Tensor *output, Dtype real);
