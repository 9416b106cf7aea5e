// Cancelling a call. Only the thread that made the call asks the caller's check; those that help it see a flag.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "ricci/ricci.h"

// A stretch of work that may be left unfinished. Outside one nothing is cancelled, so no task is ever skipped
// for code that does not expect it.
typedef struct Watch {
  atomic_bool is_cancelled;
  const void *owner; // the thread that began it
  struct Watch *outer;
} Watch;

void begin_watch(Watch *watch);
// `status`, or RICCI_ERROR_CANCELLED if the work was cancelled, whose results then mean nothing.
ricci_status end_watch(Watch *watch, ricci_status status, ricci_error *error);

// Takes some nanoseconds, on the calling thread and on any that helps it. Once true, it stays so for the watch.
// The calling thread may run code of the caller here, so it must hold no lock.
bool is_cancelled(void);

// A thread that helps with a call follows its watch, which may be NULL.
Watch *current_watch(void);
void follow_watch(Watch *watch);
// When a thread that waits for its helpers should wake to call `is_cancelled`, on the clock of pthread's waits.
struct timespec next_wake(void);
