#include "base/cancel.h"

#include "base/context.h"
#include "base/system.h"

// A check may be dear: Python's takes the GIL, which can last milliseconds while other threads run.
enum { NANOSECONDS_BETWEEN_CHECKS = 50000000, NANOSECONDS = 1000000000 };

typedef struct {
  ricci_cancel_check check;
  Watch *watch;
  int64_t due; // outlasts a watch, so that a fit of many short runs is checked too
} ThreadState;

static _Thread_local ThreadState this_thread;

ricci_cancel_check ricci_set_cancel_check(ricci_cancel_check check) {
  ricci_cancel_check outer = this_thread.check;
  this_thread.check = check;
  return outer;
}

void begin_watch(Watch *watch) {
  ThreadState *thread = &this_thread;
  *watch = (Watch){false, thread, thread->watch};
  thread->watch = watch;
}

ricci_status end_watch(Watch *watch, ricci_status status, ricci_error *error) {
  this_thread.watch = watch->outer;
  return watch->is_cancelled ? report(error, RICCI_ERROR_CANCELLED, "the call was cancelled") : status;
}

static int64_t coarse_time(void) {
  struct timespec time = rough_time();
  return (int64_t)time.tv_sec * NANOSECONDS + time.tv_nsec;
}

// The check may itself call the library, as a signal handler in Python can. Such a call stands apart.
static bool ask_caller(ThreadState *thread) {
  ThreadState outer = *thread;
  *thread = (ThreadState){0};
  bool answer = outer.check.is_cancelled(outer.check.state);
  *thread = outer;
  thread->due = coarse_time() + NANOSECONDS_BETWEEN_CHECKS;
  return answer;
}

bool is_cancelled(void) {
  ThreadState *thread = &this_thread;
  Watch *watch = thread->watch;
  if (!watch) return false;
  if (atomic_load_explicit(&watch->is_cancelled, memory_order_relaxed)) return true;
  if (watch->owner != thread || !thread->check.is_cancelled || coarse_time() < thread->due) return false;
  bool answer = ask_caller(thread);
  watch->is_cancelled = answer;
  return answer;
}

Watch *current_watch(void) { return this_thread.watch; }
void follow_watch(Watch *watch) { this_thread.watch = watch; }

struct timespec next_wake(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  long nanoseconds = time.tv_nsec + NANOSECONDS_BETWEEN_CHECKS;
  return (struct timespec){time.tv_sec + nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS};
}
