// A GPU's thread takes a block of results that share most of their reads, where no tile serves.
//
//   y[h,i,j] = sum[e](q[h,i,e] * (k[h,j,e] + r[i,j,e]))
//
// has three reads for each term. With 2 x 2 x 4 values of h, i and j in a thread, it has one. In the same way,
// a convolution of few terms reads a pixel's neighbours once for many channels.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// A multiprocessor does so many operations while it reads one number for all lanes, one for each from a cache,
// or one for each from memory.
enum { COMMON_READ_WORK = 1, LANE_READ_WORK = 8, MEMORY_WORK = 32 };
// Smaller kernels do not repay the time to compile longer code.
enum { LEAST_TERMS = 1 << 22, MOST_BLOCK_NODES = 1000 };
// Of the whole block, and of each doubling.
static const double LEAST_GAIN = 1.5, LEAST_STEP_GAIN = 1.08;

typedef struct {
  Node *node;
  double work; // for one result by itself
} Part;

typedef struct {
  Graph *graph;
  Kernel *kernel;
  LIST(Part) parts;
  Nodes bounds;
  double terms;
  int *counts; // of the block, along each index
} Sharing;

static double access_work(const Sharing *sharing, const Node *access, const Node *lane, double count) {
  double elements = tensor_elements(access->tensor);
  // Outside reducers, the reads of small tensors count for little beside the store.
  if (!lane || !depends_on(access, lane) || (count == 1 && elements <= CACHED_ELEMENTS))
    return COMMON_READ_WORK;
  return 2 * elements > count * indices_size(sharing->graph, sharing->kernel->indices) ? MEMORY_WORK
                                                                                       : LANE_READ_WORK;
}

static void add_parts(Sharing *sharing, Nodes roots, const Node *inner, double count) {
  Context *context = sharing->graph->context;
  const Kernel *kernel = sharing->kernel;
  const Node *lane = kernel->has_lanes ? kernel->indices.items[kernel->indices.count - 1] : inner;
  Nodes nodes = outer_nodes(context, roots);
  FOR_EACH (item, nodes) {
    Node *node = *item;
    if (node->type == TYPE_INT || node->known || (inner && !depends_on(node, inner))) continue;
    double work = node->op == OP_LOAD ? access_work(sharing, node, lane, count) : operations[node->op].cost;
    PUSH(context, sharing->parts, (Part){node, count * work});
  }
}

// False if the results of a block would not take their terms in one loop.
static bool find_parts(Sharing *sharing) {
  Graph *graph = sharing->graph;
  Nodes roots = kernel_roots(graph, sharing->kernel), reducers = outer_reducers(graph->context, roots);
  add_parts(sharing, roots, NULL, 1);
  FOR_EACH (reducer, reducers) {
    Node *inner, *term = open_reducer(graph, *reducer, &inner);
    if (op_is_ranked((*reducer)->op) || term->nesting) return false;
    PUSH(graph->context, sharing->bounds, BINARY(inner->low, LT, inner->high));
    add_parts(sharing, just(graph->context, term), inner, index_size(graph, inner));
    PUSH(graph->context, sharing->parts,
         (Part){*reducer, index_size(graph, inner) * operations[(*reducer)->op].cost});
    sharing->terms = fmax(sharing->terms, index_size(graph, inner));
  }
  return true;
}

static double work_of_a_result(const Sharing *sharing) {
  Nodes indices = sharing->kernel->indices;
  double total = 0;
  FOR_EACH (part, sharing->parts) {
    double work = part->work;
    for (int i = 0; i < indices.count; i++)
      if (!depends_on(part->node, indices.items[i])) work /= sharing->counts[i];
    total += work;
  }
  return total;
}

static bool may_grow(const Sharing *sharing, int at) {
  const Node *index = sharing->kernel->indices.items[at];
  FOR_EACH (bound, sharing->bounds) {
    if (depends_on(*bound, index)) return false;
  }
  return !index->high->is_capacity && known_size(index) > sharing->counts[at];
}

// Doubles the side that saves most; false if none saves enough.
static bool grow(Sharing *sharing) {
  double least = work_of_a_result(sharing) / LEAST_STEP_GAIN;
  int chosen = -1;
  for (int at = sharing->kernel->indices.count - 1 - sharing->kernel->has_lanes; at >= 0; at--) {
    if (!may_grow(sharing, at)) continue;
    sharing->counts[at] *= 2;
    double work = work_of_a_result(sharing);
    sharing->counts[at] /= 2;
    if (work >= least) continue;
    least = work;
    chosen = at;
  }
  if (chosen >= 0) sharing->counts[chosen] *= 2;
  return chosen >= 0;
}

static void take_block(const Sharing *sharing) {
  Graph *graph = sharing->graph;
  Kernel *kernel = sharing->kernel;
  Nodes indices = kernel->indices;
  // The reads of one term now keep the memory busy, and those of several would not fit the registers.
  kernel->held_terms = 0;
  kernel->reads_early = false;
  for (int at = 0; at < indices.count; at++) {
    Node *index = indices.items[at];
    bool is_lane = kernel->has_lanes && at == indices.count - 1;
    // Blocks that read the same follow each other closely, and find it in the cache.
    if (sharing->counts[at] > 1 || is_lane)
      kernel->indices = nodes_ending_in(graph->context, kernel->indices, index);
    if (sharing->counts[at] > 1)
      take_patch_along(graph, kernel, index,
                       (int)divide_up(known_size(index), divide_up(known_size(index), sharing->counts[at])));
  }
}

void share_reads(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  Sharing sharing = {.graph = graph, .kernel = kernel, .terms = 1};
  double results = indices_size(graph, kernel->indices);
  if (!scheduler->target->is_gpu || kernel->indices.count <= kernel->has_lanes || !is_plain_kernel(kernel) ||
      !find_parts(&sharing) || results * sharing.terms < LEAST_TERMS)
    return;
  sharing.counts = NEW(graph->context, int, kernel->indices.count);
  for (int at = 0; at < kernel->indices.count; at++) sharing.counts[at] = 1;
  // A long reducer is shared out among threads too.
  double threads = results * ceil(sharing.terms / MAX_UNROLLED), alone = work_of_a_result(&sharing);
  double most = fmin(fmin((double)MAX_UNROLLED / kernel->stores.count, 4 * threads / LEAST_GPU_THREADS),
                     (double)MOST_BLOCK_NODES / sharing.parts.count);
  for (int size = 2; size <= most && grow(&sharing);) size *= 2;
  if (alone >= LEAST_GAIN * work_of_a_result(&sharing)) take_block(&sharing);
}
