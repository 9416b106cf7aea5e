// The folders in which tools are looked for: those that the host named, then the Python packages that are
// installed beside the program.
#pragma once

#include <stdbool.h>

// Offers each folder to `take` until that returns true, and tells whether it did.
bool search_folders(bool (*take)(const char *folder, void *state), void *state);
