// A step of the normal form that comes before derivatives.
#pragma once

#include "ir/program.h"

// Names the terms of running results, and makes scans of running products, so that their derivatives take
// linear time.
void name_running_terms(Program *program);
