// Places the intermediates, so that those that are never alive together share memory.
#include <math.h>
#include <stdlib.h>

#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum { ALIGNMENT = 256 };

typedef struct {
  Tensor *tensor;
  int first, last; // kernels
  int64_t bytes;
  int number;
} Lifetime;
typedef LIST(Lifetime) Lifetimes;

static void note_use(Context *context, Lifetimes *lifetimes, Tensor *tensor, int number) {
  if (tensor->input >= 0 || tensor->output >= 0 || tensor->is_local) return;
  FOR_EACH (lifetime, *lifetimes) {
    if (lifetime->tensor != tensor) continue;
    lifetime->last = (int)larger(lifetime->last, number);
    return;
  }
  PUSH(context, *lifetimes,
       (Lifetime){tensor, number, number, round_up((int64_t)fmin(tensor_bytes(tensor), 0x1p48), ALIGNMENT),
                  lifetimes->count});
}

static Lifetimes find_lifetimes(Schedule *schedule) {
  Graph *graph = schedule->program->graph;
  Lifetimes lifetimes = {0};
  int number = 0;
  FOR_EACH (stage, schedule->stages) {
    FOR_EACH (kernel, stage->kernels) {
      Tensors used = {0};
      // The kernels of a relay run together.
      for (int i = 0; i <= kernel->followers; i++) kernel_tensors(graph, kernel + i, &used, &used);
      FOR_EACH (tensor, used) {
        note_use(graph->context, &lifetimes, *tensor, number);
        note_use(graph->context, &lifetimes, *tensor, number + kernel->followers);
      }
      schedule->scratch_bytes =
          (size_t)larger((int64_t)schedule->scratch_bytes, round_up((int64_t)kernel->scratch_bytes, ALIGNMENT));
      number++;
    }
  }
  return lifetimes;
}

void check_order(const Schedule *schedule) {
  Graph *graph = schedule->program->graph;
  Map is_written = {0};
  FOR_EACH (stage, schedule->stages) {
    FOR_EACH (kernel, stage->kernels) {
      Tensors read = {0}, written = {0};
      kernel_tensors(graph, kernel, &read, &written);
      FOR_EACH (tensor, written) {
        map_visit(graph->context, &is_written, *tensor);
      }
      FOR_EACH (item, read) {
        const Tensor *tensor = *item;
        if (tensor->input < 0 && !tensor->scan.number && !tensor->is_local && tensor_elements(tensor) > 0 &&
            !map_get(&is_written, tensor))
          fail(graph->context, RICCI_ERROR_FORMULA, "internal error: '%s' is read before it is written",
               tensor->name);
      }
    }
  }
}

// The kernels of a stage in slabs run again, so what enters or leaves it stays alive throughout, as do states.
static void extend_over_slabs(const Schedule *schedule, Lifetimes *lifetimes) {
  int first = 0;
  FOR_EACH (stage, schedule->stages) {
    int last = first + stage->kernels.count - 1;
    FOR_EACH (lifetime, *lifetimes) {
      bool is_inside = lifetime->first >= first && lifetime->last <= last && !lifetime->tensor->scan.number;
      if (!stage->start || is_inside || lifetime->last < first || lifetime->first > last) continue;
      lifetime->first = (int)smaller(lifetime->first, first);
      lifetime->last = (int)larger(lifetime->last, last);
    }
    first = last + 1;
  }
}

// What enters a pass is needed again for its next turn, and what leaves it may be written a part in each.
static void extend_over_passes(const Schedule *schedule, Lifetimes *lifetimes) {
  int first = 0, next = 0;
  for (int i = 0; i < schedule->stages.count; i++) {
    const Stage *stage = &schedule->stages.items[i];
    next += stage->kernels.count;
    if (i + 1 < schedule->stages.count && stage[1].counter == stage->counter) continue;
    FOR_EACH (lifetime, *lifetimes) {
      if (!stage->counter || lifetime->last < first || lifetime->first >= next) continue;
      if (lifetime->last >= next) lifetime->first = (int)smaller(lifetime->first, first);
      if (lifetime->first < first) lifetime->last = (int)larger(lifetime->last, next - 1);
    }
    first = next;
  }
}

static int64_t lowest_free_offset(const Lifetimes *lifetimes, const Lifetime *new) {
  int64_t offset = ALIGNMENT;
  for (bool moved = true; moved;) {
    moved = false;
    for (const Lifetime *old = lifetimes->items; old < new; old++) {
      int64_t start = old->tensor->offset;
      if (old->last < new->first || new->last < old->first || start + old->bytes <= offset ||
          offset + new->bytes <= start)
        continue;
      offset = start + old->bytes;
      moved = true;
    }
  }
  return offset;
}

// Large tensors are placed first, since small ones fit the gaps between them.
static int larger_first(const void *first, const void *second) {
  const Lifetime *a = first, *b = second;
  return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->number - b->number;
}

void lay_out_workspace(Schedule *schedule, int64_t limit, int64_t unshared_bytes) {
  Lifetimes lifetimes = find_lifetimes(schedule);
  extend_over_slabs(schedule, &lifetimes);
  extend_over_passes(schedule, &lifetimes);
  FOR_EACH (lifetime, lifetimes) {
    if (lifetime->bytes <= unshared_bytes) lifetime->last = INT32_MAX;
  }
  if (lifetimes.count) qsort(lifetimes.items, (size_t)lifetimes.count, sizeof(Lifetime), larger_first);
  int64_t end = schedule->can_fault ? FAULT_RECORD_BYTES : 0;
  FOR_EACH (lifetime, lifetimes) {
    lifetime->tensor->offset = lowest_free_offset(&lifetimes, lifetime);
    end = larger(end, lifetime->tensor->offset + lifetime->bytes);
  }
  if (schedule->scratch_bytes) {
    // Scratch memory is aligned when the plan runs, since the caller's workspace need not be.
    schedule->scratch_offset = (size_t)end;
    end += ALIGNMENT;
    int64_t fitting = (limit - end) / (int64_t)schedule->scratch_bytes;
    schedule->scratch_threads = (int)larger(1, smaller(schedule->target.threads, fitting));
    end += schedule->scratch_threads * (int64_t)schedule->scratch_bytes;
  }
  schedule->workspace_bytes = (size_t)end;
}
