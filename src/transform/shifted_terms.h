// Naming the terms that a sliding window meets again and again, before a reverse derivative is taken.
#pragma once

#include "ir/program.h"

void name_shifted_terms(Program *program);
