#include "base/stack.h"

#include <pthread.h>

#include "base/cancel.h"
#include "base/system.h"
#include "base/threads.h"

// The deepest formula takes about a third of this.
enum { ENOUGH_BYTES = 2 << 20 };

typedef struct {
  Context *context;
  void (*job)(Context *, void *);
  void *argument;
  ricci_error *error;
  Watch *watch;
  ricci_status status;
  pthread_mutex_t lock;
  pthread_cond_t ended;
  bool has_ended;
} Attempt;

// The stack of a coroutine lies elsewhere, and is taken to be large enough.
static bool is_short_of_stack(void) {
  static _Thread_local void *lowest;
  if (!lowest) lowest = end_of_stack();
  return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest < ENOUGH_BYTES;
}

static void *make_attempt(void *argument) {
  Attempt *attempt = argument;
  follow_watch(attempt->watch);
  attempt->status = context_try(attempt->context, attempt->job, attempt->argument, attempt->error);
  pthread_mutex_lock(&attempt->lock);
  attempt->has_ended = true;
  pthread_cond_signal(&attempt->ended);
  pthread_mutex_unlock(&attempt->lock);
  return NULL;
}

static bool ends_soon(Attempt *attempt) {
  struct timespec wake = next_wake();
  pthread_mutex_lock(&attempt->lock);
  if (!attempt->has_ended) pthread_cond_timedwait(&attempt->ended, &attempt->lock, &wake);
  bool has_ended = attempt->has_ended;
  pthread_mutex_unlock(&attempt->lock);
  return has_ended;
}

ricci_status context_try_on_thread(Context *context, void (*job)(Context *, void *), void *argument,
                                   size_t stack_bytes, ricci_error *error) {
  Attempt attempt = {context,
                     job,
                     argument,
                     error,
                     current_watch(),
                     RICCI_OK,
                     PTHREAD_MUTEX_INITIALIZER,
                     PTHREAD_COND_INITIALIZER,
                     false};
  pthread_t thread;
  if (!start_thread(&thread, make_attempt, &attempt, stack_bytes))
    return report(error, RICCI_ERROR_MEMORY, "out of memory: no thread can be started");
  // The job learns of a cancellation only through this thread.
  while (!ends_soon(&attempt)) is_cancelled();
  pthread_join(thread, NULL);
  pthread_cond_destroy(&attempt.ended);
  pthread_mutex_destroy(&attempt.lock);
  return attempt.status;
}

ricci_status context_try_deep(Context *context, void (*job)(Context *, void *), void *argument,
                              ricci_error *error) {
  return is_short_of_stack() ? context_try_on_thread(context, job, argument, THREAD_STACK_BYTES, error)
                             : context_try(context, job, argument, error);
}

ricci_status run_deep_job(void (*job)(Context *, void *), void *argument, ricci_error *error) {
  Context context = {0};
  ricci_status status = context_try_deep(&context, job, argument, error);
  context_release(&context);
  return status;
}
