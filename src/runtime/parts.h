// The kernels of a module, compiled in several parts at once.
#pragma once

#include "backend/backend.h"

typedef struct {
  int count, kernel_count;
  int *part_of; // each kernel
  Bytes *binaries;
} Parts;

Parts compile_in_parts(Context *context, const Backend *backend, const Target *target, const Module *module);
// All parts make one entry of the cache, which so serves any number of processors.
Bytes pack_parts(Context *context, Parts parts);
// The binaries point into `packed`.
Parts unpack_parts(Context *context, Bytes packed);
