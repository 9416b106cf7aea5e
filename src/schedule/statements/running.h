// Running results that the prefix strategy does not take as they stand.
#pragma once

#include "transform/laws/laws.h"

// Reducers up to a strided or computed bound, or over looked-up terms, take linear time as others do.
Statements read_running_results(Algebra *algebra, Statements statements);
