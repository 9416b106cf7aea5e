#include "base/memory_limit.h"

#include <pthread.h>

#include "base/system.h"

static MemoryBytes bytes;
static void find_limits(void) { bytes = usable_memory(); }

double memory_limit(bool with_swap) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_limits);
  return bytes.memory + (with_swap ? bytes.swap : 0);
}
