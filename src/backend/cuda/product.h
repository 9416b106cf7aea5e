// The two kernels of a product on tensor cores.
#pragma once

#include "backend/emit/module.h"

const char *write_cuda_panels(Emitter *emitter, Launch *launch);
const char *write_cuda_product(Emitter *emitter, Launch *launch);
