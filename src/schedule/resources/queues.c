// Kernels that do not wait for each other go to different queues, where that pays. A scan leaves most of a GPU
// idle, and has many small kernels around it. A kernel on tensor cores has few long blocks, and ends with many
// multiprocessors idle.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// Above what the parts of a reducer take, and the packed operands of most products.
enum { UNSHARED_BY_SCANS = 17 << 20, UNSHARED_BY_PRODUCTS = 64 << 20 };
// With less, the host takes longer over the marks than the GPU saves. With more, the idle end is too short a
// share to repay the memory.
static const double LEAST_OVERLAPPED_WORK = 0x1p30, MOST_OVERLAPPED_WORK = 0x1p40;

typedef struct {
  Tensors read, written;
  int known[MAX_QUEUES]; // for each queue, the last mark that has passed when this kernel has ended
} Step;

int64_t unshared_for_queues(const Schedule *schedule) {
  if (!schedule->target.is_gpu || schedule->stages.count != 1 || schedule->stages.items[0].start ||
      schedule->stages.items[0].kernels.count >= MAX_MARKS)
    return 0;
  int products = 0;
  FOR_EACH (kernel, schedule->stages.items[0].kernels) {
    KernelKind kind = kernel->kind;
    if (kind == KERNEL_SCAN) return UNSHARED_BY_SCANS;
    products += (kind == KERNEL_PRODUCT || kind == KERNEL_NESTED || kind == KERNEL_TENSOR_REDUCE) &&
                kernel->work >= LEAST_OVERLAPPED_WORK && kernel->work < MOST_OVERLAPPED_WORK;
  }
  return products > 1 ? UNSHARED_BY_PRODUCTS : 0;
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
