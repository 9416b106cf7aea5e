// Subscripts from the data that are checked apart from the terms that use them.
#pragma once

#include "transform/laws/laws.h"

Statements check_look_ups_once(Algebra *algebra, Statements statements);
