// Whether the fits of a formula share no unknown, and which axes of its tensors count them.
#pragma once

#include "ir/program.h"
#include "ricci/each.h"

typedef struct {
  int of[RICCI_MAX_EACH_INDICES];
} FitAxes;

typedef struct {
  Names indices;
  Map varying; // the tensors that depend on unknowns, each with a bit for each variable among its sources
  Map axes;    // the FitAxes of those that an output needs, and of all outputs
} Independence;

// Fails, with the cause, if one fit reads what depends on the unknowns of another.
Independence find_independence(const Program *program, Names variables, Names indices);

// Variables from the 64th on share the last bit.
static inline uint64_t variable_bit(int variable) { return 1ULL << smaller(variable, 63); }
// The bits of the variables that the tensor depends on.
uint64_t sources_of(const Independence *independence, const Tensor *tensor);
bool is_fit_axis(const Independence *independence, const Tensor *tensor, int axis);
