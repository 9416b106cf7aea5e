// The source of a pair kernel for a GPU.
#pragma once

#include "backend/emit/module.h"

// What all kernels of a pair have: the formula's share, in pair_hooks.cu.
void fill_pair_hooks(Emitter *emitter, Holes *holes);
const char *write_cuda_pair(Emitter *emitter, Launch *launch);
// The code of a register tile. On tensor cores, that is what a block in doubt falls back on.
const char *write_plain_tile(Emitter *emitter, Holes *holes);
