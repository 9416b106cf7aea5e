// Axes that must agree get one expression for their extent, so that later passes see them as equal.
#pragma once

#include "ir/program.h"

// The agreements keep the separate extents, which they check.
void unify_extents(Program *program);
