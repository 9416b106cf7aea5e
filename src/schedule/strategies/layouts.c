// Copies in a better layout, around a pair tile. Where a batch index runs fastest in memory,
//
//   y[i,j,b] = f(sum[k](u[i,k,b] * v[b,k,j]))
//
// a tile would use one element of each cache line. So it becomes
//
//   turned[i,b,k] = u[i,k,b];   sums[i,b,j] = sum[k](turned[i,b,k] * v[b,k,j]);   y[i,j,b] = f(sums[i,b,j])
//
// in which the first and the last take all b for a few k or j at a time, and so use whole lines.
#include <math.h>
#include <stdlib.h>

#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// A smaller tensor stays in the cache from one batch to the next.
enum { LEAST_TURNED_ELEMENTS = 1 << 17 };
// The share of each line that a tile has to use.
static const double LEAST_CPU_CONTIGUITY = 0.2, LEAST_GPU_CONTIGUITY = 0.4;

static double distance(Graph *graph, const Node *access, const Node *index) {
  int64_t step = step_along(graph, access, index);
  if (step == IRREGULAR_STEP && !listed_offset(graph, access, index, &step)) return INFINITY;
  return step ? (double)llabs(step) : INFINITY;
}

// The indices of the node in the order of the access, but for a tiled one, which is last: the faster of the
// two, or on a GPU the `other`, along which it moves four at a time. There are none if the tile can take the
// access as it is. One that `is_reread` is worth a copy whichever index runs fastest in it.
static Nodes better_layout(const Scheduler *scheduler, const Node *node, const Node *access, Node *one,
                           Node *other, bool is_reread) {
  Graph *graph = scheduler->graph;
  if (!depends_on(access, one) || !depends_on(access, other) ||
      fmax(contiguity(graph, access, one), contiguity(graph, access, other)) >=
          (scheduler->target->is_gpu ? LEAST_GPU_CONTIGUITY : LEAST_CPU_CONTIGUITY))
    return (Nodes){0};
  Node *last = distance(graph, access, one) < distance(graph, access, other) ? one : other;
  if (scheduler->target->is_gpu) last = other;
  if (known_size(last) < MAX_UNROLLED) last = last == one ? other : one;
  Nodes axes = {0};
  bool has_fast_batch = false;
  FOR_EACH (item, node->free) {
    Node *index = *item;
    if (index->op != OP_INDEX) continue;
    if (!has_known_range(index) || !is_constant(index->low, 0) || index->high->is_capacity) return (Nodes){0};
    if (index == last) continue;
    has_fast_batch |= index != one && index != other && distance(graph, access, index) == 1;
    PUSH(graph->context, axes, index);
    for (Node **at = &axes.items[axes.count - 1];
         at > axes.items && distance(graph, access, at[-1]) < distance(graph, access, index); at--) {
      at[0] = at[-1];
      at[-1] = index;
    }
  }
  PUSH(graph->context, axes, last);
  double elements = indices_size(graph, axes);
  bool repays = (has_fast_batch || is_reread) && axes.count <= RICCI_MAX_RANK &&
                elements >= LEAST_TURNED_ELEMENTS && elements <= tensor_elements(access->tensor) &&
                elements * dtype_size(scheduler->schedule->real) <= scheduler->room / 2;
  return repays ? axes : (Nodes){0};
}

// A CPU's vectors lie along the last axis. For each, it runs through the axes that are faster in the access.
static Kernels turning_map(Scheduler *scheduler, Nodes axes, const Node *access, Statements stores) {
  Graph *graph = scheduler->graph;
  Kernel kernel = {.kind = KERNEL_MAP, .stores = stores, .has_lanes = true, .group = 1, .rows_at_once = 1};
  Kernels kernels = {0};
  if (scheduler->target->is_gpu) {
    kernel.indices = axes;
    schedule_map(scheduler, kernel, &kernels);
    return kernels;
  }
  double along = distance(graph, access, axes.items[axes.count - 1]);
  FOR_EACH (axis, axes) {
    Nodes *loops = distance(graph, access, *axis) < along ? &kernel.serial : &kernel.indices;
    PUSH(graph->context, *loops, *axis);
  }
  kernel.work = indices_size(graph, axes) * (MAX_UNROLLED + expression_work(graph, stores.items[0].value));
  PUSH(graph->context, kernels, kernel);
  return kernels;
}

static Statements one_store(Context *context, Tensor *tensor, Nodes axes, Node *value) {
  Statements stores = {0};
  PUSH(context, stores, (Statement){tensor, {0}, axes, value, false, NULL});
  return stores;
}

void append_kernels(Context *context, Kernels *scheduled, Kernels more) {
  FOR_EACH (kernel, more) {
    PUSH(context, *scheduled, *kernel);
  }
}

Node *turned_operand(Scheduler *scheduler, Node *operand, Node *line, Node *depth, bool is_reread,
                     Kernels *scheduled) {
  Context *context = scheduler->context;
  Nodes nodes = outer_nodes(context, just(context, operand));
  FOR_EACH (read, nodes) {
    Nodes axes =
        (*read)->op == OP_LOAD ? better_layout(scheduler, operand, *read, line, depth, is_reread) : (Nodes){0};
    if (!axes.count || !allows_lanes(context, operand, axes.items[axes.count - 1])) continue;
    Tensor *turned = add_intermediate(scheduler, "turned", TYPE_REAL, axes);
    append_kernels(context, scheduled,
                   turning_map(scheduler, axes, *read, one_store(context, turned, axes, operand)));
    return load_at(scheduler->graph, turned, axes);
  }
  return NULL;
}

// The operand, with copies of those parts that all its lines would gather anew, such as the points of a kernel.
static Node *with_staged_parts(Scheduler *scheduler, Node *operand, Node *along, Kernels *scheduled) {
  Context *context = scheduler->context;
  Kernel packing = {.kind = KERNEL_MAP, .stores = one_store(context, NULL, (Nodes){0}, operand)};
  FOR_EACH (index, operand->free) {
    if ((*index)->op != OP_INDEX) continue;
    if ((*index != along && !has_known_range(*index)) || (*index)->high->is_capacity) return operand;
    if (*index != along) PUSH(context, packing.indices, *index);
  }
  if (!depends_on(operand, along)) return operand;
  PUSH(context, packing.indices, along);
  stage_parts(scheduler, &packing, false, scheduled);
  return packing.stores.items[0].value;
}

void turn_operands(Scheduler *scheduler, Kernel *kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  PairTile *pair = &kernel->pair;
  Rewriter rewriter = {.graph = graph};
  for (int side = LEFT; side <= RIGHT && !pair->needed; side++) {
    FOR_EACH (operand, pair->operands[side].values) {
      Node *line = side == LEFT ? pair->row : pair->column;
      Node *copy = turned_operand(scheduler, *operand, line, pair->depth, false, scheduled);
      if (!copy)
        copy = with_staged_parts(scheduler, *operand,
                                 pair->operands[side].contiguous_in_depth ? pair->depth : line, scheduled);
      if (copy != *operand) map_put(graph->context, &rewriter.done, *operand, copy);
    }
  }
  if (rewriter.done.count) match_operands(graph, replace_operands(&rewriter, kernel, pair), pair);
}

Kernels turn_results(Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  const PairTile *pair = &kernel->pair;
  const Statement *store = &kernel->stores.items[0];
  Node *target = load_at(graph, store->tensor, store->subscripts);
  if (store->condition || kernel->stores.count > 1) return (Kernels){0};
  Nodes axes = better_layout(scheduler, target, target, pair->row, pair->column, false);
  if (!axes.count || axes.count != kernel->indices.count ||
      !allows_lanes(graph->context, store->value, axes.items[axes.count - 1]))
    return (Kernels){0};
  Tensor *sums = add_intermediate(scheduler, "sums", TYPE_REAL, axes);
  replace_reducer(graph, kernel->stores, pair->reducer, load_at(graph, sums, axes));
  Kernels turning = turning_map(scheduler, axes, target, kernel->stores);
  kernel->stores = one_store(graph->context, sums, axes, pair->reducer);
  return turning;
}
