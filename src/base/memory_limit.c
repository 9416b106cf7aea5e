#include "base/memory_limit.h"

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

static double memory_bytes = INFINITY, swap_bytes;

// Infinite if the file is missing, or says "max".
static double limit_in(const char *path) {
  char text[32] = "";
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return INFINITY;
  long long bytes = read(file, text, sizeof text - 1) > 0 ? strtoll(text, NULL, 10) : 0;
  close(file);
  return bytes > 0 ? (double)bytes : INFINITY;
}

// A container sees its own control group at the root, in either version.
static void find_limits(void) {
  struct sysinfo machine;
  if (sysinfo(&machine)) return;
  memory_bytes = fmin(
      (double)machine.totalram * machine.mem_unit,
      fmin(limit_in("/sys/fs/cgroup/memory.max"), limit_in("/sys/fs/cgroup/memory/memory.limit_in_bytes")));
  swap_bytes = (double)machine.totalswap * machine.mem_unit;
}

double memory_limit(bool with_swap) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_limits);
  return memory_bytes + (with_swap ? swap_bytes : 0);
}
