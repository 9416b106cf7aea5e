// The two-sided sweep of a CPU.
#pragma once

#include "backend/emit/module.h"

const char *write_cpu_two_sided(Emitter *emitter, Launch *launch);
