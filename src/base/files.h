// Whole files, and folders that last as long as a job.
#pragma once

#include <stdio.h>

#include "base/text.h"

typedef struct {
  const char *data;
  size_t size;
} Bytes;

// Memory of any size that is freed with the context; it is not zeroed.
void *allocate_large(Context *context, double bytes, const char *purpose) __attribute__((returns_nonnull));
// Names the cause that is in errno.
_Noreturn void fail_on_file(Context *context, const char *action, const char *path);
// The data ends with an added 0. Pipes will do.
Bytes read_file(Context *context, const char *path);
// A folder that only this user can enter. It goes, with all in it, when the context is released.
const char *make_temporary_folder(Context *context);
