// Fitting a program to the tensors of a call: types, shapes and the checks between them.
#pragma once

#include "ir/layout.h"

typedef struct {
  Program *program; // a copy in which every node has its type, and every extent is known
  Dtype real;       // what the call computes in
} BoundProgram;

// `outputs` may be NULL, for row-major results.
BoundProgram bind_program(Context *context, const Program *source, const DLTensor *inputs,
                          const DLTensor *outputs);

bool is_host_scalar(const DLTensor *tensor);
// Whether `given` has the type, shape, strides and, where that matters, value that `tensor` was bound to.
bool tensor_matches(const Tensor *tensor, const DLTensor *given);
