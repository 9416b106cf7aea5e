// Naming the terms that a sliding window meets again and again.
#pragma once

#include "ir/bind.h"

// Before a reverse derivative is taken.
void name_shifted_terms(Program *program);
// Before a program is lowered. Sizes then tell where it saves work.
void name_repeated_shifted_terms(BoundProgram bound);
