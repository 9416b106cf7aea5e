#include "failing.h"

#include <errno.h>
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/context.h"

// A place is an allocation together with its callers.
enum { CALLERS = 4, TABLE_SIZE = 1 << 18 };

static uint64_t places[TABLE_SIZE];
static _Atomic int failures, failures_seen;
static bool has_started;

void start_failing(void) {
  memset(places, 0, sizeof places);
  has_started = true;
}

int failures_so_far(void) { return failures; }

bool ran_out(ricci_status status, const ricci_error *reported, int line) {
  bool is_due = failures > failures_seen;
  failures_seen = failures;
  if (!status) return false;
  if (is_due && strstr(reported->message, "memory")) return true;
  fprintf(stderr, "line %d: %s\n", line, reported->message);
  exit(1);
}

__attribute__((noinline)) static bool is_new_place(void) {
  void *callers[CALLERS + 2];
  uint64_t place = 1;
  if (!has_started) return false;
  for (int i = backtrace(callers, COUNT_OF(callers)); i-- > 0;)
    place = (place ^ (uintptr_t)callers[i]) * 0x9e3779b97f4a7c15U;
  size_t at = place >> 46;
  while (places[at] && places[at] != place) at = (at + 1) % TABLE_SIZE;
  if (places[at]) return false;
  places[at] = place;
  failures++;
  errno = ENOMEM;
  return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker chooses these names.
#define WRAP(Result, name, parameters, arguments, failure)                                                     \
  Result __real_##name parameters;                                                                             \
  Result __wrap_##name parameters {                                                                            \
    if (!is_new_place()) return __real_##name arguments;                                                       \
    failure;                                                                                                   \
  }

WRAP(void *, malloc, (size_t bytes), (bytes), return NULL)
WRAP(void *, calloc, (size_t count, size_t bytes), (count, bytes), return NULL)
WRAP(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes), return NULL)
WRAP(char *, strdup, (const char *text), (text), return NULL)
WRAP(char *, realpath, (const char *path, char *result), (path, result), return NULL)
WRAP(FILE *, fdopen, (int file, const char *mode), (file, mode), return NULL)
// An arena takes memory from the system only now and then, but any request may be the one.
WRAP(void *, allocate, (Context * context, size_t bytes), (context, bytes),
     fail(context, RICCI_ERROR_MEMORY, "out of memory"))
WRAP(void *, list_reserve, (Context * context, void *items, int count, int *capacity, size_t bytes),
     (context, items, count, capacity, bytes), fail(context, RICCI_ERROR_MEMORY, "out of memory"))
WRAP(ricci_status, cuda_allocate, (int device, size_t bytes, void **memory, ricci_error *reported),
     (device, bytes, memory, reported), return report(reported, RICCI_ERROR_MEMORY, "out of memory"))
WRAP(ricci_status, cuda_allocate_pinned, (int device, size_t bytes, void **memory, ricci_error *reported),
     (device, bytes, memory, reported), return report(reported, RICCI_ERROR_MEMORY, "out of memory"))
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
