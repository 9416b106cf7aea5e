// The two kernels of squared distances from packed directions.
#pragma once

#include "backend/emit/module.h"

const char *write_cuda_directions(Emitter *emitter, Launch *launch);
const char *write_cuda_distances(Emitter *emitter, Launch *launch);
