// The pool is left to kernels, which would otherwise wait for seconds.
#include "base/jobs.h"

#include "base/threads.h"

typedef struct {
  void (*job)(Context *, void *, int);
  void *argument;
  int number;
  Context context;
  ricci_error error;
  pthread_t thread;
  bool has_thread;
} Job;

static void call(Context *context, void *argument) {
  const Job *job = argument;
  job->job(context, job->argument, job->number);
}

static void *attempt(void *argument) {
  Job *job = argument;
  context_try(&job->context, call, job, &job->error);
  return NULL;
}

static void release(void *context) { context_release(context); }

void run_side_by_side(Context *context, int count, void (*job)(Context *, void *, int), void *argument) {
  Job *jobs = NEW(context, Job, count);
  for (int n = 0; n < count; n++) {
    jobs[n] = (Job){.job = job, .argument = argument, .number = n};
    context_own(context, release, &jobs[n].context);
  }
  for (int n = 1; n < count; n++)
    jobs[n].has_thread = start_thread(&jobs[n].thread, attempt, &jobs[n], THREAD_STACK_BYTES);
  for (int n = 0; n < count; n++) {
    if (jobs[n].has_thread)
      pthread_join(jobs[n].thread, NULL);
    else
      attempt(&jobs[n]);
  }
  for (int n = 0; n < count; n++)
    if (jobs[n].error.status) fail(context, jobs[n].error.status, "%s", jobs[n].error.message);
}
