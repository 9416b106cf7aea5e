// The strategy of each kernel. They are asked from the most particular to the most general, and the first that
// does not decline takes it. Each declines where its own estimate says that the next would be faster.
#include "schedule/scheduler.h"

typedef bool (*Strategy)(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);

bool decline(Scheduler *scheduler, const char *strategy, const char *reason) {
  PUSH(scheduler->context, scheduler->declined,
       format_string(scheduler->context, "%s, since %s", strategy, reason));
  return false;
}

void schedule_kernel(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  static const Strategy strategies[] = {schedule_nested, schedule_sort,    schedule_select, schedule_scatter,
                                        schedule_prefix, schedule_library, schedule_product, schedule_pair};
  tabulate_digits(scheduler, &kernel, scheduled);
  int first = scheduled->count;
  bool is_taken = false;
  scheduler->declined = (Names){0};
  for (size_t i = 0; !is_taken && i < sizeof strategies / sizeof *strategies; i++) {
    is_taken = strategies[i](scheduler, kernel, scheduled);
    if (kernel.kind == KERNEL_NESTED) kernel.kind = KERNEL_MAP;
  }
  if (!is_taken) schedule_map(scheduler, kernel, scheduled);
  // The others only prepare its operands or join its parts.
  Kernel *chief = &scheduled->items[first];
  for (int i = first; i < scheduled->count; i++)
    if (scheduled->items[i].work > chief->work) chief = &scheduled->items[i];
  chief->declined = scheduler->declined;
}
