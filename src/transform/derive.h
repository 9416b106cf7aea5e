// Derivatives of programs, as programs.
#pragma once

#include "ir/program.h"

Program *derive_program(Context *context, const Program *source, ricci_derivative kind, Names names);
