#pragma once

#include "ir/program.h"

struct ricci_formula {
  Context context;
  Program *program;
};
