// The source of a pair kernel for a GPU.
#pragma once

#include "backend/emit/module.h"

const char *write_cuda_pair(Emitter *emitter, Launch *launch);
