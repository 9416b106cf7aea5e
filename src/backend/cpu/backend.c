// The CPU back end: its target, and the loading and running of its kernels.
#include "backend/backend.h"

#include <dlfcn.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "backend/cpu/compiler.h"
#include "backend/cpu/generate.h"
#include "backend/cpu/processor.h"
#include "base/cancel.h"
#include "base/memory_limit.h"
#include "base/replace.h"
#include "base/system.h"
#include "base/threads.h"

typedef struct {
  const Launch *launch;
  void **arguments;
  const LaunchSite *site;
  int64_t first_task, run_length;
} Job;

static Target find_target(Context *context, int device, const ricci_plan_options *options) {
  (void)context, (void)device;
  const char *limit = getenv("RICCI_VECTOR_BITS");
  int bytes = widest_vector_bytes();
  while (limit && *limit && bytes > 16 && 8L * bytes > strtol(limit, NULL, 10)) bytes /= 2;
  int threads = options->threads ? (int)smaller(options->threads, MAX_THREADS) : default_thread_count();
  return (Target){.vector_bytes = bytes,
                  .vector_registers = bytes == 64 ? 32 : 16,
                  .multiplies_bfloats = bytes == 64 && has_bfloat_products(),
                  .threads = threads,
                  .memory_bytes = memory_limit(false)};
}

static void *load(Context *context, int device, Bytes binary) {
  (void)device;
  // The loader knows a library by its path, so no two may have the same.
  static atomic_uint count;
  const char *path = format_string(context, "%s/kernels-%u.so", make_temporary_folder(context), count++);
  replace_file_with_bytes(context, path, binary);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail(context, RICCI_ERROR_DEVICE, "cannot load compiled kernels (TMPDIR must allow programs to run): %s",
         dlerror());
  bool (**watcher)(void) = dlsym(library, "is_cancelled");
  if (watcher) *watcher = is_cancelled;
  return library;
}

static void *find_kernel(Context *context, int device, void *loaded, const Launch *launch) {
  (void)device;
  void *entry = dlsym(loaded, launch->name);
  if (!entry) fail(context, RICCI_ERROR_DEVICE, "the compiled library lacks %s", launch->name);
  return entry;
}

static void run_tasks(void *argument, int64_t run, int worker) {
  const Job *job = argument;
  const LaunchSite *site = job->site;
  char *scratch = site->scratch ? site->scratch + (size_t)worker * site->scratch_bytes : NULL;
  for (int64_t task = run * job->run_length; task < smaller((run + 1) * job->run_length, job->launch->tasks);
       task++) {
    void **arguments = job->arguments;
    for (const Launch *launch = job->launch; launch <= job->launch + site->followers; launch++) {
      ((void (*)(void *, int64_t, char *))launch->entry)(arguments, job->first_task + task, scratch);
      arguments += launch->arguments.count;
    }
  }
}

// A new result is mostly fresh memory, and to fault it in small pages can take longer than to compute it.
static void ask_for_huge_pages(const Launch *launch, void *const *arguments) {
  const uintptr_t page = 2 << 20;
  for (int i = 0; i < launch->arguments.count; i++) {
    const Tensor *tensor =
        launch->arguments.items[i].kind == ARGUMENT_TENSOR ? launch->arguments.items[i].tensor : NULL;
    if (!tensor || tensor->output < 0 || tensor->rows || tensor_bytes(tensor) < 8 * (double)page) continue;
    bool is_rising = true;
    for (int axis = 0; axis < tensor->rank; axis++) is_rising &= tensor->strides[axis] >= 0;
    uintptr_t skipped = -(uintptr_t)arguments[i] % page;
    if (is_rising)
      use_huge_pages((char *)arguments[i] + skipped, ((uintptr_t)tensor_bytes(tensor) - skipped) / page * page);
  }
}

static ricci_status launch_kernel(const Launch *launch, void *arguments, const LaunchSite *site,
                                  ricci_error *error) {
  (void)error;
  enum { LEAST_SHARED_WORK = 1 << 18, RUN_WORK = 1 << 22, RUNS_FOR_EACH_THREAD = 32 };
  Job job = {launch, arguments, site, 0, launch->tasks};
  bool is_shared = site->followers || launch->kernel->work >= LEAST_SHARED_WORK;
  if (is_shared) {
    // A thread takes small tasks in runs, and so reads its memory in order.
    double runs = fmax(launch->kernel->work / RUN_WORK, RUNS_FOR_EACH_THREAD * site->threads);
    job.run_length = larger(1, (int64_t)((double)launch->tasks / runs));
    ask_for_huge_pages(launch, arguments);
  }
  for (int round = 0; round < launch->rounds; round++, job.first_task += launch->tasks) {
    if (is_shared)
      parallel_for(site->threads, divide_up(launch->tasks, job.run_length), run_tasks, &job);
    else
      run_tasks(&job, 0, 0);
  }
  return RICCI_OK;
}

const Backend cpu_backend = {find_target, generate_cpu_module, describe_c_compiler, run_c_compiler,
                             load,        find_kernel,         launch_kernel};
