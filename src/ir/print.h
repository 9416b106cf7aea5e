// Programs in the notation.
#pragma once

#include "ir/program.h"

// Text that parses back to the same program. It adds nodes to the program's graph.
const char *print_program(Program *program);
