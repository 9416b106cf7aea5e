// The system's C compiler, or else that of Zig.
#pragma once

#include "base/files.h"
#include "schedule/schedule.h"

const char *describe_c_compiler(Context *context, const Target *target);
// Gives a shared library.
Bytes run_c_compiler(Context *context, const Target *target, const char *source);
