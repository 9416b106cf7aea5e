#include "base/stack.h"

#include <errno.h>
#include <pthread.h>

#include "base/cancel.h"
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
} Attempt;

// The stack of a coroutine lies elsewhere, and is taken to be large enough.
static bool is_short_of_stack(void) {
  static _Thread_local void *lowest;
  pthread_attr_t attributes;
  if (!lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &lowest, &(size_t){0});
    pthread_attr_destroy(&attributes);
  }
  return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest < ENOUGH_BYTES;
}

static void *make_attempt(void *argument) {
  Attempt *attempt = argument;
  follow_watch(attempt->watch);
  attempt->status = context_try(attempt->context, attempt->job, attempt->argument, attempt->error);
  return NULL;
}

ricci_status context_try_on_thread(Context *context, void (*job)(Context *, void *), void *argument,
                                   size_t stack_bytes, ricci_error *error) {
  Attempt attempt = {context, job, argument, error, current_watch(), RICCI_OK};
  pthread_t thread;
  if (!start_thread(&thread, make_attempt, &attempt, stack_bytes))
    return report(error, RICCI_ERROR_MEMORY, "out of memory: no thread can be started");
  for (struct timespec wake = next_wake(); pthread_timedjoin_np(thread, NULL, &wake) == ETIMEDOUT;
       wake = next_wake())
    is_cancelled();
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
