// Tables of what follows from a looked-up place.
#pragma once

#include "transform/laws/laws.h"

// The costs are those of a CPU.
Statements read_from_tables(Algebra *algebra, Statements statements);
