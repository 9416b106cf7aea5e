// The special functions that the C library lacks, in float64. Generated code has versions of its own, which
// are quicker, and tests hold the two against each other.
#pragma once

#include "ir/ops.h"

// `order` counts only for a function that has one.
double special_value(Op op, double order, double x);
