// Fitting a program to the tensors of a call: types, shapes and the checks between them.
#pragma once

#include "ir/layout.h"

typedef struct {
  Program *program; // a copy in which every node has its type, and every extent is known
  Dtype real;       // what the call computes in
} BoundProgram;

// For a program without ragged tensors. `outputs` may be NULL, for row-major results.
BoundProgram bind_program(Context *context, const Program *source, const DLTensor *inputs,
                          const DLTensor *outputs);
// Its two steps. Between them, ragged results need their rows, and agreements that vary by row their check.
BoundProgram bind_inputs(Context *context, const Program *source, const DLTensor *inputs, Rows *const *rows,
                         bool needs_float64);
void bind_outputs(Program *program, const DLTensor *outputs);

bool varies_by_row(const Agreement *agreement);
// `limit` may be NULL. If they do not agree, `first` and `second` tell two that differ.
bool extents_agree(const Number *extents, int count, const Number *limit, int *first, int *second);
_Noreturn void reject_extents(Context *context, const Program *program, const Agreement *agreement,
                              const Number *extents, int first, int second, const char *row);

bool is_host_scalar(const DLTensor *tensor);
// Whether `given` has the type, shape, strides and, where that matters, value that `tensor` was bound to.
bool tensor_matches(const Tensor *tensor, const DLTensor *given);
