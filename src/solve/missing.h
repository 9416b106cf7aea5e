// The data that belong to one residual, so that a NaN among them can leave it out.
#pragma once

#include "ir/program.h"
#include "ricci/params.h"

typedef struct {
  Names tests;       // conditions such as "isnan(t[i])"
  Names inputs;      // that they read
  bool gives_ranges; // each index stands alone in an axis of the output's extent, and in no other
} MissingTests;

// In terms of `indices`, the names for the axes of the output. `spare` starts no name of the program. The
// blocks of `params`, which may be NULL, are no data.
MissingTests find_missing_tests(Program *program, Tensor *output, Names indices, const char *spare,
                                const ricci_params *params);
