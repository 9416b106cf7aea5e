// Writing a file so that its path holds either what it did before, or all of the new content.
#pragma once

#include "base/files.h"

// For what users keep: it is on the disk before it takes the place of the old file.
void replace_file(Context *context, const char *path, void (*write)(Context *, FILE *, const void *),
                  const void *content);
// For what can be made again: it does not wait for the disk.
void replace_file_with_bytes(Context *context, const char *path, Bytes bytes);
