// A scan leaves most of a GPU idle, and has many small kernels around it. Those that do not wait for each other
// go to different queues.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

typedef struct {
  Tensors read, written;
  int known[MAX_QUEUES]; // for each queue, the last mark that has passed when this kernel has ended
} Step;

bool has_queues(const Schedule *schedule) {
  if (!schedule->target.is_gpu || schedule->stages.count != 1 || schedule->stages.items[0].start) return false;
  const Kernels *kernels = &schedule->stages.items[0].kernels;
  FOR_EACH (kernel, *kernels) {
    if (kernel->kind == KERNEL_SCAN) return kernels->count < MAX_MARKS;
  }
  return false;
}

static bool share_memory(const Tensor *a, const Tensor *b) {
  if (a == b) return true;
  if (a->input >= 0 || a->output >= 0 || a->is_local || b->input >= 0 || b->output >= 0 || b->is_local)
    return false;
  return (double)a->offset < (double)b->offset + tensor_bytes(b) &&
         (double)b->offset < (double)a->offset + tensor_bytes(a);
}

static bool any_share_memory(Tensors first, Tensors second) {
  FOR_EACH (a, first) {
    FOR_EACH (b, second) {
      if (share_memory(*a, *b)) return true;
    }
  }
  return false;
}

static bool must_follow(const Step *later, const Step *earlier) {
  return any_share_memory(earlier->written, later->read) ||
         any_share_memory(earlier->written, later->written) || any_share_memory(earlier->read, later->written);
}

// A queue whose last kernel has to be waited for anyway, or else the one that has been idle for longest.
static int choose_queue(const int *needed, const int *last) {
  int chosen = 0;
  for (int queue = 0; queue < MAX_QUEUES; queue++)
    if (needed[queue] == last[queue] && last[queue] > 0) return queue;
  for (int queue = 1; queue < MAX_QUEUES; queue++) chosen = last[queue] < last[chosen] ? queue : chosen;
  return chosen;
}

// Waits for the marks that are needed, the latest first, unless they are known to have passed.
static void add_waits(Kernels kernels, const Step *steps, const int *needed, Turn *turn, int *known) {
  for (int mark = kernels.count; mark > 0; mark--) {
    Turn *marked = &kernels.items[mark - 1].turn;
    if (needed[marked->queue] != mark || known[marked->queue] >= mark) continue;
    turn->waits[turn->wait_count++] = mark;
    marked->is_awaited = true;
    for (int queue = 0; queue < MAX_QUEUES; queue++)
      known[queue] = (int)larger(known[queue], steps[mark].known[queue]);
  }
}

void assign_queues(Schedule *schedule) {
  Graph *graph = schedule->program->graph;
  Kernels kernels = schedule->stages.items[0].kernels;
  Step *steps = NEW(graph->context, Step, kernels.count + 1);
  int last[MAX_QUEUES] = {0};
  for (int mark = 1; mark <= kernels.count; mark++) {
    Step *step = &steps[mark];
    Turn *turn = &kernels.items[mark - 1].turn;
    int needed[MAX_QUEUES] = {0};
    kernel_tensors(graph, &kernels.items[mark - 1], &step->read, &step->written);
    for (int earlier = 1; earlier < mark; earlier++) {
      for (int queue = 0; queue < MAX_QUEUES && must_follow(step, &steps[earlier]); queue++)
        needed[queue] = (int)larger(needed[queue], steps[earlier].known[queue]);
    }
    turn->queue = choose_queue(needed, last);
    for (int queue = 0; queue < MAX_QUEUES; queue++) step->known[queue] = steps[last[turn->queue]].known[queue];
    add_waits(kernels, steps, needed, turn, step->known);
    if (turn->queue && !last[turn->queue] && !turn->wait_count) turn->waits[turn->wait_count++] = 0;
    step->known[turn->queue] = last[turn->queue] = mark;
  }
  add_waits(kernels, steps, last, &schedule->last_turn, steps[last[0]].known);
  schedule->has_queues = true;
}
