// The rules that every program keeps. A failure here is a fault in a pass, and is reported as an error.
#pragma once

#include "ir/program.h"

void verify_program(const Program *program);
