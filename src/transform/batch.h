// Giving a program one more index, over samples that do not affect each other.
#pragma once

#include "ir/program.h"

// The named inputs and all outputs gain the axis. See ricci_formula_batch for its place.
Program *batch_program(Context *context, const Program *source, Names names);
