#include "base/threads.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/cancel.h"
#include "base/context.h"
#include "base/openmp.h"
#include "base/system.h"

// Waking a sleeping thread takes longer than a small kernel, so threads poll for a moment before they sleep.
enum { POLLS_BEFORE_SLEEP = 2000 };

typedef struct {
  Task task;
  void *argument;
  int64_t count;
  int threads, joined;
  int processor; // of the caller
  Watch *watch;
  pthread_t caller;
  _Atomic int64_t next;
} Job;

static struct {
  pthread_mutex_t lock;
  pthread_cond_t posted, left;
  Job *job;
  bool busy;
  int workers;
  atomic_int active;
  atomic_uint generation;
} pool = {
    .lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER, .left = PTHREAD_COND_INITIALIZER};

int default_thread_count(void) {
  const char *stated = getenv("RICCI_THREADS");
  long count = stated ? strtol(stated, NULL, 10) : 0;
  if (count < 1) count = usable_processors();
  return (int)larger(1, smaller(count, MAX_THREADS));
}

static void pause_briefly(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  sched_yield();
#endif
}

static void drain(Job *job, int worker) {
  for (int64_t task; (task = atomic_fetch_add(&job->next, 1)) < job->count && !is_cancelled();)
    job->task(job->argument, task, worker);
}

// Takes part in the job at hand, if that needs another thread. It is called with the lock, and returns with it.
static void help(void) {
  Job *job = pool.job;
  if (!job || job->joined >= job->threads) return;
  int worker = job->joined++;
  pool.active++;
  pthread_mutex_unlock(&pool.lock);
  // The system may wake a worker on the processor of its caller, and leave it there for longer than a kernel
  // takes.
  move_away_from(job->processor);
  follow_watch(job->watch);
  drain(job, worker);
  follow_watch(NULL);
  pthread_mutex_lock(&pool.lock);
  if (--pool.active == 0) pthread_cond_signal(&pool.left);
}

static void *serve(void *unused) {
  (void)unused;
  for (unsigned seen = 0;;) {
    for (int poll = 0; poll < POLLS_BEFORE_SLEEP && pool.generation == seen; poll++) pause_briefly();
    pthread_mutex_lock(&pool.lock);
    while (pool.generation == seen) pthread_cond_wait(&pool.posted, &pool.lock);
    seen = pool.generation;
    help();
    pthread_mutex_unlock(&pool.lock);
  }
  return NULL;
}

static void forget_workers(void) {
  pthread_mutex_init(&pool.lock, NULL);
  pthread_cond_init(&pool.posted, NULL);
  pthread_cond_init(&pool.left, NULL);
  pool.job = NULL;
  pool.busy = false;
  pool.workers = 0;
  pool.active = 0;
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

bool start_thread(pthread_t *thread, void *(*function)(void *), void *argument, size_t stack_bytes) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes)) return false;
  pthread_attr_setstacksize(&attributes, stack_bytes);
  sigset_t all, outer;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &outer);
  bool has_started = pthread_create(thread, &attributes, function, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &outer, NULL);
  pthread_attr_destroy(&attributes);
  return has_started;
}

// Fewer workers than asked for still do the job.
static void start_workers(int wanted) {
  for (pthread_t thread; pool.workers < wanted && start_thread(&thread, serve, NULL, THREAD_STACK_BYTES);
       pool.workers++)
    pthread_detach(thread);
}

static bool post(Job *job, bool wakes_workers) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&pool.lock);
  bool available = !pool.busy;
  if (available) {
    pool.busy = true;
    pool.job = job;
  }
  if (available && wakes_workers) {
    if (pool.workers < job->threads - 1) start_workers(job->threads - 1);
    pool.generation++;
    pthread_cond_broadcast(&pool.posted);
  }
  pthread_mutex_unlock(&pool.lock);
  return available;
}

static void withdraw(void) {
  for (int poll = 0; poll < POLLS_BEFORE_SLEEP && pool.active; poll++) pause_briefly();
  pthread_mutex_lock(&pool.lock);
  pool.job = NULL;
  while (pool.active) {
    struct timespec wake = next_wake();
    if (pthread_cond_timedwait(&pool.left, &pool.lock, &wake) != ETIMEDOUT) continue;
    // The workers learn of a cancellation only through this thread.
    pthread_mutex_unlock(&pool.lock);
    is_cancelled();
    pthread_mutex_lock(&pool.lock);
  }
  pool.busy = false;
  pthread_mutex_unlock(&pool.lock);
}

static void lead(Job *job) {
  drain(job, 0);
  withdraw();
}

static void lead_or_help(void *argument) {
  Job *job = argument;
  if (pthread_equal(pthread_self(), job->caller)) {
    lead(job);
    return;
  }
  pthread_mutex_lock(&pool.lock);
  if (pool.job == job) help();
  pthread_mutex_unlock(&pool.lock);
}

void parallel_for(int threads, int64_t count, Task task, void *argument) {
  Job job = {
      task,           argument, count, (int)smaller(threads, count), 1, current_processor(), current_watch(),
      pthread_self(), 0};
  bool uses_openmp = job.threads > 1 && has_openmp_team(job.threads);
  if (job.threads <= 1 || !post(&job, !uses_openmp))
    drain(&job, 0);
  else if (uses_openmp)
    run_on_openmp_team(lead_or_help, &job);
  else
    lead(&job);
}
