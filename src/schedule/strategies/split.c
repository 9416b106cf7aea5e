// A long reduction with few results, as parts that run side by side and a kernel that joins them.
#include <math.h>

#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "transform/lower.h"

enum { PARTIAL_RESULTS_MIB = 16 };

// A known range from which the parts are cut, if that of the reducers moves; otherwise NULL.
static const Node *box_of_terms(Graph *graph, const Kernel *kernel, Node *low, Node *high) {
  if (kernel->pair.is_bounded) return kernel->pair.box;
  if (low->known && high->known) return NULL;
  Interval terms = interval_of(graph, make_index(graph, "term", low, high));
  bool is_filled = !terms.is_capacity && terms.least >= 0 && terms.most < 2 * range_size(graph, low, high);
  return is_filled
             ? make_index(graph, "term", make_int(graph, 0), make_parameter(graph, (int64_t)terms.most + 1))
             : NULL;
}

int64_t most_parts(Scheduler *scheduler, const Kernel *kernel) {
  Nodes reducers = outer_reducers(scheduler->context, kernel_roots(scheduler->graph, kernel));
  if (!reducers.count || !is_plain_kernel(kernel) || kernel->indices.count >= RICCI_MAX_RANK) return 1;
  Node *low = reducers.items[0]->args[ARG_LOW], *high = reducers.items[0]->args[ARG_HIGH];
  double bytes = 0;
  FOR_EACH (item, reducers) {
    const Node *reducer = *item;
    if (op_is_ranked(reducer->op) || is_pinned_sum(reducer) || reducer->args[ARG_LOW] != low ||
        reducer->args[ARG_HIGH] != high)
      return 1;
    bytes += reducer->type == TYPE_REAL ? dtype_size(scheduler->schedule->real) : 16;
  }
  if ((!low->known || !high->known) && !box_of_terms(scheduler->graph, kernel, low, high)) return 1;
  double room = fmin(scheduler->room / 4, PARTIAL_RESULTS_MIB << 20);
  return larger(1, (int64_t)(room / bytes / indices_size(scheduler->graph, kernel->indices)));
}

typedef struct {
  Scheduler *scheduler;
  Kernel *kernel;
  Node *index, *term;
} Partial;

static Node *store_partial(Op op, void *state) {
  const Partial *partial = state;
  Graph *graph = partial->scheduler->graph;
  Kernel *kernel = partial->kernel;
  Node *value = make_reducer(graph, op, partial->index, partial->term, NULL);
  FOR_EACH (store, kernel->stores) {
    if (store->value == value) return load_at(graph, store->tensor, kernel->indices);
  }
  Tensor *tensor = add_intermediate(partial->scheduler, "parts", value->type, kernel->indices);
  PUSH(graph->context, kernel->stores,
       (Statement){.tensor = tensor, .subscripts = kernel->indices, .value = value});
  return load_at(graph, tensor, kernel->indices);
}

static Node *divided_up(Graph *graph, Node *a, Node *b) {
  return make_binary(graph, OP_FLOOR_DIV, int_offset(graph, int_combine(graph, a, 1, b), -1), b);
}

// Below its capacity, a length is still spread over all parts, while they stay worth their stores.
static Node *size_of_parts(const Scheduler *scheduler, Node *length, int64_t parts, int64_t multiple) {
  Graph *graph = scheduler->graph;
  int64_t terms = round_up(divide_up(length->value.integer, parts), multiple);
  if (!length->is_capacity) return make_parameter(graph, terms);
  Node *step = make_parameter(graph, divide_up(length->value.integer, terms) * multiple);
  return make_binary(
      graph, OP_MAX, make_binary(graph, OP_MUL, divided_up(graph, length, step), make_int(graph, multiple)),
      make_parameter(graph, smaller(terms, (scheduler->target->is_gpu ? 1L : 8L) * BLOCK_TERMS)));
}

Kernel split_reducers(Scheduler *scheduler, Kernel *kernel, int64_t parts, int64_t multiple) {
  Graph *graph = scheduler->graph;
  Nodes reducers = outer_reducers(graph->context, kernel_roots(graph, kernel));
  Node *low = reducers.items[0]->args[ARG_LOW], *high = reducers.items[0]->args[ARG_HIGH];
  const Node *box = box_of_terms(graph, kernel, low, high);
  Node *length = box ? box->high : int_subtract(graph, high, low),
       *size = size_of_parts(scheduler, length, parts, multiple);
  Node *count = length->is_capacity
                    ? divided_up(graph, length, size)
                    : make_parameter(graph, divide_up(length->value.integer, size->value.integer));
  Node *part = make_index(graph, "part", make_int(graph, 0), count);
  Node *first = int_combine(graph, box ? box->low : low, 1, make_binary(graph, OP_MUL, part, size));
  Node *index = make_index(graph, reducers.items[0]->name, box ? make_binary(graph, OP_MAX, low, first) : first,
                           make_binary(graph, OP_MIN, high, int_combine(graph, first, 1, size)));

  Kernel partial = *kernel,
         joining = {.kind = KERNEL_MAP, .indices = kernel->indices, .group = 1, .rows_at_once = 1};
  partial.part_terms = !box && !length->is_capacity && is_constant(low, 0) ? size->value.integer : 0;
  partial.stores = (Statements){0};
  partial.indices = (Nodes){0};
  PUSH(graph->context, partial.indices, part);
  FOR_EACH (outer, kernel->indices) {
    PUSH(graph->context, partial.indices, *outer);
  }
  Rewriter joiner = {.graph = graph};
  FOR_EACH (reducer, reducers) {
    Partial state = {scheduler, &partial, index, reducer_body_at(graph, *reducer, index)};
    map_put(graph->context, &joiner.done, *reducer,
            join_parts(graph, (*reducer)->op, part, store_partial, &state));
  }
  FOR_EACH (store, kernel->stores) {
    Statement joined = *store;
    joined.value = rewrite(&joiner, store->value);
    PUSH(graph->context, joining.stores, joined);
  }
  *kernel = partial;
  return joining;
}
