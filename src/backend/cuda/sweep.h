// The sweeps of a GPU.
#pragma once

#include "backend/emit/module.h"

const char *write_cuda_two_sided(Emitter *emitter, Launch *launch);
// Any of the three kernels of a sweep on tensor cores.
const char *write_tensor_sweep(Emitter *emitter, Launch *launch);
