// It compiles for macOS, but has never been run.
#include "base/system.h"

#ifdef __APPLE__
#include <errno.h>
#include <mach-o/dyld.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysctl.h>
#include <unistd.h>

int usable_processors(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }

// Threads cannot choose their processor.
int current_processor(void) { return -1; }
void move_away_from(int processor) { (void)processor; }

bool may_be_forked(void) { return true; }

struct timespec rough_time(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_RAW_APPROX, &time);
  return time;
}

// Swap has no set size, but grows on demand. As much again as the memory is a guess.
MemoryBytes usable_memory(void) {
  uint64_t bytes = 0;
  if (sysctlbyname("hw.memsize", &bytes, &(size_t){sizeof bytes}, NULL, 0)) return (MemoryBytes){INFINITY, 0};
  return (MemoryBytes){(double)bytes, (double)bytes};
}

void use_huge_pages(void *start, size_t bytes) { (void)start, (void)bytes; }

void *end_of_stack(void) {
  return (char *)pthread_get_stackaddr_np(pthread_self()) - pthread_get_stacksize_np(pthread_self());
}

// Every file has a name.
int open_unnamed_file(const char *folder) {
  (void)folder;
  return -1;
}

int name_file(int descriptor, const char *path) {
  (void)descriptor, (void)path;
  errno = ENOTSUP;
  return -1;
}

bool find_program(char path[PATH_BYTES]) {
  char started[PATH_BYTES];
  return _NSGetExecutablePath(started, &(uint32_t){PATH_BYTES}) == 0 && realpath(started, path);
}

bool find_loaded_library(const char *part, char path[PATH_BYTES]) {
  for (uint32_t i = 0; i < _dyld_image_count(); i++) {
    const char *image = _dyld_get_image_name(i), *name = image ? strrchr(image, '/') : NULL;
    if (name && strstr(name, part)) return snprintf(path, PATH_BYTES, "%s", image) > 0;
  }
  return false;
}

// The system's libraries exist only in the loader's cache.
bool find_math_library(char path[PATH_BYTES]) {
  (void)path;
  return false;
}
#endif
