// Giving costly terms statements of their own, so that derivatives read their values and share their adjoints.
#pragma once

#include "ir/program.h"

// Names the long reducers, and if asked the costly functions, that change with the variables and have at most
// `most_elements` values. The program is bound.
void name_costly_terms(Program *program, Names variables, bool with_functions, double most_elements);

// Ranges up to this length are written out.
enum { SHORT_RANGE = 4 };
