// Axes that a lowered program only ever takes together become one.
#pragma once

#include "ir/program.h"

void merge_axes(Program *program);
