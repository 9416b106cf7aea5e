// The code of strips.
#pragma once

#include "backend/emit/module.h"

const char *write_cpu_strips(Emitter *emitter, Launch *launch);
