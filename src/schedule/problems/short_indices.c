// A short index is written out where its values share work.
//
//   y[i,k] = sum[j](f(a[i,j]) * b[j,k])   with k < 3, becomes three stores for each i, whose sums share
//   f(a[i,j])
#include <math.h>

#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "schedule/strategies/lane_costs.h"

enum { LEAST_SHARED_GATHERS = 4, SHORT_VECTOR = 4 };

// What a term's read or operation counts for writing the index out. It counts against that if the read fills a
// good part of a vector as it lies, and would then be taken apart.
static double gain_of(Graph *graph, const Node *node, const Node *index, bool is_gpu) {
  if (node->op != OP_LOAD) return depends_on(node, index) ? 0 : operations[node->op].cost;
  bool is_large = tensor_elements(node->tensor) > CACHED_ELEMENTS;
  if (!depends_on(node, index)) return is_large ? FAR_READ_WORK : 1;
  if (known_size(index) <= SHORT_VECTOR || step_along(graph, node, index) != 1) return 0;
  return is_gpu ? -(double)(is_looked_up(node) * known_size(index) * FAR_READ_WORK) : -(double)is_large;
}

// Where each row has a range of its own, a CPU's lanes take either its terms or the index. The first must add
// up the lanes of each value, which few terms do not repay.
static bool is_better_as_lanes(const Scheduler *scheduler, const Node *index, const Node *inner,
                               double shared) {
  if (scheduler->target->is_gpu || has_known_range(inner) || known_size(index) <= SHORT_VECTOR) return false;
  double lanes = target_lanes(scheduler->target, scheduler->schedule->real), values = (double)known_size(index),
         terms = index_size(scheduler->graph, inner);
  return terms * ceil(values / lanes) * (shared + 2) <
         ceil(terms / lanes) * (shared + 2 * values) + values * LANE_MERGE_WORK;
}

static double work_shared_across(const Scheduler *scheduler, Node *value, Node *index) {
  Graph *graph = scheduler->graph;
  Nodes reducers = outer_reducers(graph->context, (Nodes){&value, 1, 1});
  double work = 0;
  FOR_EACH (reducer, reducers) {
    Node *inner, *term = open_reducer(graph, *reducer, &inner);
    if (!depends_on(term, index) || depends_on(inner->low, index) || depends_on(inner->high, index)) continue;
    Nodes nodes = nodes_under(graph->context, term);
    double own = 0;
    FOR_EACH (node, nodes) {
      if ((*node)->has_load && depends_on(*node, inner))
        own += gain_of(graph, *node, index, scheduler->target->is_gpu);
    }
    if (own < 0 || !is_better_as_lanes(scheduler, index, inner, own)) work += own;
  }
  return fmax(0, work);
}

// Whether several reads that a vector along `lane` has to gather are the same for all values of `index`.
// One that many more elements share is copied into a better order instead.
static bool shares_gathers_across(const Scheduler *scheduler, const Kernel *kernel, Node *value,
                                  const Node *index, const Node *lane) {
  Graph *graph = scheduler->graph;
  Nodes nodes = outer_nodes(graph->context, just(graph->context, value));
  int shared = 0;
  FOR_EACH (read, nodes) {
    shared += (*read)->op == OP_LOAD && depends_on(*read, lane) && !depends_on(*read, index) &&
              step_along(graph, *read, lane) != 1 &&
              !repays_staging(scheduler, indices_size(graph, (*read)->free),
                              indices_size(graph, kernel->indices) / index_size(graph, index));
  }
  return shared >= LEAST_SHARED_GATHERS;
}

// Whether a remainder is taken of the index alone, which is then a constant.
static bool is_divided(Context *context, Node *value, const Node *index) {
  Nodes nodes = outer_nodes(context, just(context, value));
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_MOD && (*node)->type == TYPE_INT && (*node)->free.count == 1 &&
        depends_on(*node, index))
      return true;
  }
  return false;
}

// The short index whose values share most; NULL if none shares anything, or there is no room for its stores.
static Node *index_to_unroll(const Scheduler *scheduler, const Kernel *kernel, Node *value) {
  Graph *graph = scheduler->graph;
  bool is_gpu = scheduler->target->is_gpu;
  Nodes nodes = nodes_under_all(graph->context, kernel_roots(graph, kernel));
  Node *chosen = NULL;
  double most = 0;
  for (int i = kernel->indices.count - 1; i >= 0; i--) {
    Node *index = kernel->indices.items[i], *last = kernel->indices.items[kernel->indices.count - 1];
    int64_t stores = known_size(index) * kernel->stores.count;
    int64_t unrolled_nodes = 0;
    FOR_EACH (node, nodes) {
      unrolled_nodes += depends_on(*node, index) ? known_size(index) : 1;
    }
    if (stores > MAX_UNROLLED || unrolled_nodes > MAX_KERNEL_NODES) continue;
    double shared = work_shared_across(scheduler, value, index) +
                    (!is_gpu && shares_gathers_across(scheduler, kernel, value, index, last));
    shared += known_size(index) <= SHORT_VECTOR && is_divided(graph->context, value, index);
    if (shared <= most) continue;
    most = shared;
    chosen = index;
  }
  return chosen;
}

void unroll_short_indices(const Scheduler *scheduler, Kernel *kernel) {
  Node *value = kernel->stores.items[0].value;
  for (Node *index; (index = index_to_unroll(scheduler, kernel, value));)
    unroll_index(scheduler->graph, kernel, index);
}
