// Derivatives of programs, as programs.
#pragma once

#include "ir/program.h"

Program *derive_program(Context *context, const Program *source, ricci_derivative kind, Names names);
// Each of the `saved` tensors that the derivative reads becomes a further input, and is not computed again.
Program *derive_from_saved(Context *context, const Program *source, ricci_derivative kind, Names names,
                           Names saved);
// A VJP that reads the `known` tensors where it would compute their sums again.
Program *derive_from_known(Context *context, const Program *source, Names names, Names known);
// The outputs of `source`, then the gradients of one of them, which need not be named if it is the only one.
Program *derive_with_value(Context *context, const Program *source, const char *objective, Names names);
// Names the parts whose derivatives would otherwise be computed many times.
void bring_to_normal_form(Program *program, bool is_for_reverse);
