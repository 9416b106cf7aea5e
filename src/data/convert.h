// Converting runs of elements from any type that arrays come in to one that tensors hold.
#pragma once

#include "ir/layout.h"

// The first type that holds every value of `type`, uint64 aside, and is not of 16 bits; false if it is not a
// kind of number.
bool dtype_that_holds(DLDataType type, Dtype *dtype);
// `step` is in bytes. False if an integer or bool cannot hold one of the values.
bool convert_run(void *to, Dtype dtype, const char *from, DLDataType type, int64_t step, int64_t count);
