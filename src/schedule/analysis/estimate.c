#include "schedule/analysis/estimate.h"

#include "schedule/analysis/work.h"

// A device does about so many operations while it moves a byte, or starts a kernel.
enum { BYTE_WORK = 8, GPU_LAUNCH_WORK = 1 << 26, CPU_LAUNCH_WORK = 1 << 18 };
enum { GPU_LOOP_SLOWNESS = 2 };

static double runs_of(const Schedule *schedule, const Stage *stage) {
  return (double)(stage->counter ? schedule->segments.count : 1) *
         (double)(stage->start ? divide_up(stage->extent, stage->slab) : 1);
}

static double launch_work(const Schedule *schedule) {
  return schedule->target.is_gpu ? GPU_LAUNCH_WORK : CPU_LAUNCH_WORK;
}

// Where a tile would have its operands in registers, a GPU's plain loop waits for each.
static double weighted_work(const Schedule *schedule, const Kernel *kernel) {
  Graph *graph = schedule->program->graph;
  bool waits = schedule->target.is_gpu && kernel->kind == KERNEL_MAP && kernel->rows_at_once == 1 &&
               outer_reducers(graph->context, kernel_roots(graph, kernel)).count;
  return waits ? GPU_LOOP_SLOWNESS * kernel->work : kernel->work;
}

double work_of_plain_kernels(const Schedule *schedule) {
  double work = 0;
  FOR_EACH (stage, schedule->stages) {
    FOR_EACH (kernel, stage->kernels) {
      if (kernel->kind == KERNEL_MAP || kernel->kind == KERNEL_PAIR || kernel->kind == KERNEL_SCAN ||
          shares_terms(kernel))
        work += runs_of(schedule, stage) * weighted_work(schedule, kernel);
      work += (runs_of(schedule, stage) - 1) * launch_work(schedule);
    }
  }
  return work;
}

double estimated_time(const Schedule *schedule) {
  double time = 0;
  FOR_EACH (stage, schedule->stages) {
    FOR_EACH (kernel, stage->kernels) {
      Tensors used = {0};
      double own = weighted_work(schedule, kernel) + launch_work(schedule);
      kernel_tensors(schedule->program->graph, kernel, &used, &used);
      // Each input and output is moved about once in any schedule.
      FOR_EACH (tensor, used) {
        if ((*tensor)->input < 0 && (*tensor)->output < 0) own += BYTE_WORK * tensor_bytes(*tensor);
      }
      time += runs_of(schedule, stage) * own;
    }
  }
  return time;
}
