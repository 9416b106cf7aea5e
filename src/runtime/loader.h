// From the source of a module to kernels that can be launched: out of memory, the cache or the compiler.
#pragma once

#include "backend/backend.h"

// Sets the entry of each launch. With a negative device it only compiles.
ricci_status load_module(const Backend *backend, const Target *target, int device, Module *module,
                         ricci_error *error);
