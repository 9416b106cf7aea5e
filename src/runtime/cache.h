// Compiled kernels on disk. The cache only ever saves time: whatever is wrong with it, the caller compiles.
#pragma once

#include "base/files.h"

// `data` is NULL if there is no sound entry for the key. With NULL for the compiler, that of any will do.
Bytes cache_read(Context *context, const char *key, const char *compiler);
void cache_write(Context *context, const char *key, const char *compiler, Bytes binary);
