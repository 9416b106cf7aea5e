// The code that evaluates one fit, for either device.
#pragma once

#include "backend/backend.h"
#include "solve/each/fit_program.h"

typedef struct {
  // Its one launch has the arguments of the formula. On a CPU the entry is the function that evaluates, and on
  // a GPU a kernel that makes whole fits.
  Module module;
  int64_t scratch_bytes; // for the tensors that one fit stores
} FitCode;

// Lowers the program, and packs it if it is ragged.
FitCode generate_fit_code(FitProgram *fit, const Backend *backend, Target target);
