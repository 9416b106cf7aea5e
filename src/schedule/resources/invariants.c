// A stage in slabs runs its kernels again and again. Those that only prepare what all slabs read, such as
// tables and packed operands, run once before it.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

static bool is_invariant(Graph *graph, const Stage *stage, const Kernel *kernel, const Tensors *varying) {
  Nodes roots = kernel_roots(graph, kernel);
  FOR_EACH (root, roots) {
    if (depends_on(*root, stage->start)) return false;
  }
  Tensors read = {0}, written = {0};
  kernel_tensors(graph, kernel, &read, &written);
  FOR_EACH (tensor, read) {
    if (tensors_contain(varying, *tensor) || (*tensor)->scan.number) return false;
  }
  return kernel->kind == KERNEL_PANELS || written.items[0]->run;
}

void run_invariants_once(Scheduler *scheduler) {
  Schedule *schedule = scheduler->schedule;
  Schedule old = *schedule;
  schedule->stages.items = NULL;
  schedule->stages.count = schedule->stages.capacity = 0;
  FOR_EACH (stage, old.stages) {
    Stage before = {.counter = stage->counter}, rest = *stage;
    Tensors varying = {0};
    if (stage->start) rest.kernels = (Kernels){0};
    for (int i = 0; stage->start && i < stage->kernels.count; i++) {
      const Kernel *kernel = &stage->kernels.items[i];
      bool once = is_invariant(scheduler->graph, stage, kernel, &varying);
      PUSH(scheduler->context, *(once ? &before.kernels : &rest.kernels), *kernel);
      if (!once) kernel_tensors(scheduler->graph, kernel, &(Tensors){0}, &varying);
    }
    if (before.kernels.count) PUSH(scheduler->context, schedule->stages, before);
    PUSH(scheduler->context, schedule->stages, rest);
  }
}
