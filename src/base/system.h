// What POSIX has no call for. Each system has one file that answers these: system_linux.c, system_macos.c.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

enum { PATH_BYTES = 4096 };

// How many this process can keep busy, within its affinity and its container's quota.
int usable_processors(void);
// Negative if it is not known.
int current_processor(void);
// Moves this thread to another processor, if it is on that one.
void move_away_from(int processor);
// False if this process has certainly started a program since it was forked.
bool may_be_forked(void);
// A monotonic clock that is quick to read, and right to some milliseconds.
struct timespec rough_time(void);

typedef struct {
  double memory, swap; // the first within the container's limit, and infinite if it is not known
} MemoryBytes;
MemoryBytes usable_memory(void);
// Only a hint.
void use_huge_pages(void *start, size_t bytes);
// The lowest address of this thread's stack, or NULL.
void *end_of_stack(void);

// A descriptor of a new file in `folder` that goes when it is closed, or -1 if there can be none.
int open_unnamed_file(const char *folder);
// Keeps such a file under a new `path`. Returns 0, or -1 and sets errno.
int name_file(int descriptor, const char *path);

// Each fills `path`, or returns false.
bool find_program(char path[PATH_BYTES]);
// The first shared library of this process whose file name holds `part`.
bool find_loaded_library(const char *part, char path[PATH_BYTES]);
// The C math library of this process, as a file that a linker can read.
bool find_math_library(char path[PATH_BYTES]);
