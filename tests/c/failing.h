// Makes each place that allocates fail once. The linker leads the allocations of the library through failing.c.
#pragma once

#include <ricci/ricci.h>

// Nothing fails before this. It also forgets which places have failed.
void start_failing(void);
int failures_so_far(void);
// Whether the call failed, which it may only for want of memory, and only if an allocation did.
bool ran_out(ricci_status status, const ricci_error *reported, int line);

// Calls again with the same objects, which a failure must have left usable.
#define PERSIST(call)                                                                                          \
  while (ran_out(call, &error, __LINE__)) continue
