#include "base/openmp.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>

#include "base/system.h"
#include "ricci/ricci.h"

// GCC compiles a parallel region to a call of GOMP_parallel, and so LLVM's and Intel's runtimes have it too.
static struct {
  void (*parallel)(void (*member)(void *), void *argument, unsigned threads, unsigned flags);
  int (*max_threads)(void), (*in_parallel)(void);
  int processors;
} openmp;

static _Thread_local bool is_wanted;

bool ricci_use_openmp_threads(bool uses) {
  bool outer = is_wanted;
  is_wanted = uses;
  return outer;
}

// In the child of a fork, the runtime would wait forever for the threads of the parent.
static void forget_openmp(void) { openmp.parallel = NULL; }

static void find_openmp(void) {
  if (may_be_forked() || pthread_atfork(NULL, NULL, forget_openmp)) return;
  *(void **)&openmp.max_threads = dlsym(RTLD_DEFAULT, "omp_get_max_threads");
  *(void **)&openmp.in_parallel = dlsym(RTLD_DEFAULT, "omp_in_parallel");
  if (openmp.max_threads && openmp.in_parallel)
    *(void **)&openmp.parallel = dlsym(RTLD_DEFAULT, "GOMP_parallel");
  openmp.processors = usable_processors();
}

bool has_openmp_team(int threads) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!is_wanted) return false;
  pthread_once(&once, find_openmp);
  int size = openmp.parallel && !openmp.in_parallel() ? openmp.max_threads() : 0;
  return threads <= size && size <= openmp.processors;
}

// A region with fewer threads would make the runtime end the others, and start them again for the next.
void run_on_openmp_team(void (*member)(void *), void *argument) { openmp.parallel(member, argument, 0, 0); }
