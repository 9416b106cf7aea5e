// The kernel of sums whose terms hold products.
#pragma once

#include "backend/emit/module.h"

const char *write_cuda_nested(Emitter *emitter, Launch *launch);
