// A map and the map that reads it at the same place become one kernel, and what only they share is not stored.
//
//   top[i] = max(x[i,0], x[i,1]);  y[i,k] = exp(x[i,k] - top[i])
//
// becomes
//
//   for each i:   top = max(x[i,0], x[i,1]);  y[i,0] = exp(x[i,0] - top);  y[i,1] = exp(x[i,1] - top)
//
// Short indices that only one of them has are written out, so nothing is computed twice.
#include <stdlib.h>

#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "transform/lower.h"

// A larger kernel takes longer to compile than the two, and runs out of registers.
enum { MOST_JOINED_NODES = 1200, MOST_JOINED_STORES = 48, MOST_JOINED_DEPTH = 100 };

static bool is_elementwise(const Scheduler *scheduler, const Kernel *kernel) {
  if (kernel->kind != KERNEL_MAP || !is_plain_kernel(kernel)) return false;
  FOR_EACH (store, kernel->stores) {
    if (store->condition || store->value->nesting || store->tensor->scan.number ||
        is_looked_up(load_at(scheduler->graph, store->tensor, store->subscripts)))
      return false;
  }
  return true;
}

static Nodes reads_of_results(Graph *graph, const Kernel *host, Nodes roots) {
  Nodes nodes = nodes_under_all(graph->context, roots), reads = {0};
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && store_of(host, (*node)->tensor)) PUSH(graph->context, reads, *node);
  }
  return reads;
}

// The index at which all the reads take what the host stores along `row`; NULL if they have no such one.
static Node *index_along(const Kernel *host, Nodes reads, const Node *row) {
  Node *found = NULL;
  FOR_EACH (read, reads) {
    const Statement *store = store_of(host, (*read)->tensor);
    for (int axis = 0; axis < (*read)->count; axis++) {
      if (!depends_on(store->subscripts.items[axis], row)) continue;
      Node *own = only_index((*read)->args[axis]);
      if (!own || (found && own != found)) return NULL;
      found = own;
    }
  }
  return found && known_size(found) == known_size(row) && found->high->is_capacity == row->high->is_capacity
             ? found
             : NULL;
}

// Gives the guest the host's names for the indices that they share, and returns those.
static Nodes share_indices(Graph *graph, const Kernel *host, Kernel *guest) {
  Nodes reads = reads_of_results(graph, host, kernel_roots(graph, guest)), shared = {0};
  guest->indices = nodes_without(graph->context, guest->indices, NULL);
  FOR_EACH (row, host->indices) {
    Node *own = index_along(host, reads, *row);
    int at = own ? nodes_find(&guest->indices, own) : -1;
    if (at < 0) continue;
    substitute_in_kernel(graph, guest, own, *row);
    PUSH(graph->context, shared, guest->indices.items[at] = *row);
  }
  return shared;
}

static bool write_out_others(Graph *graph, Kernel *kernel, Nodes shared) {
  double copies = indices_size(graph, kernel->indices) / indices_size(graph, shared);
  if (!(copies <= MAX_UNROLLED) || copies * kernel->stores.count > MOST_JOINED_STORES) return false;
  Nodes indices = kernel->indices;
  FOR_EACH (index, indices) {
    if (nodes_find(&shared, *index) >= 0) continue;
    if ((*index)->high->is_capacity || known_size(*index) < 1) return false;
    unroll_index(graph, kernel, *index);
  }
  return true;
}

// A product that is not stored might be fused into a sum, and a pinned value would then round otherwise.
static bool pins_results(Graph *graph, const Kernel *host, const Kernel *guest) {
  Nodes nodes = nodes_under_all(graph->context, kernel_roots(graph, guest));
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_PINNED && reads_of_results(graph, host, just(graph->context, *node)).count)
      return true;
  }
  return false;
}

static Node *fastest_index(Graph *graph, const Kernel *kernel, const Statement *store) {
  Node *target = load_at(graph, store->tensor, store->subscripts), *fastest = NULL;
  FOR_EACH (index, kernel->indices) {
    if (!fastest || llabs(step_along(graph, target, *index)) < llabs(step_along(graph, target, fastest)))
      fastest = *index;
  }
  return fastest;
}

static bool join_reader(Scheduler *scheduler, Kernel *kernel, Kernel guest) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Kernel host = *kernel;
  if (!is_elementwise(scheduler, &host) || pins_results(graph, &host, &guest)) return false;
  Nodes shared = share_indices(graph, &host, &guest);
  if (!write_out_others(graph, &host, shared) || !write_out_others(graph, &guest, shared) ||
      host.stores.count + guest.stores.count > MOST_JOINED_STORES ||
      reads_of_results(graph, &guest, kernel_roots(graph, &host)).count ||
      fastest_index(graph, &host, host.stores.items) != fastest_index(graph, &host, guest.stores.items))
    return false;
  Rewriter values = {.graph = graph};
  Statements stores = {0};
  FOR_EACH (store, host.stores) {
    // Any other type is rounded as it is stored.
    if (store->tensor->type != TYPE_REAL || store->tensor->dtype == scheduler->schedule->real)
      map_put(context, &values.done, load_at(graph, store->tensor, store->subscripts),
              cast(graph, store->value, store->tensor->type));
    PUSH(context, stores, *store);
  }
  FOR_EACH (store, guest.stores) {
    Statement joined = *store;
    joined.value = rewrite(&values, store->value);
    if (joined.value->depth > MOST_JOINED_DEPTH ||
        reads_of_results(graph, &host, just(context, joined.value)).count)
      return false;
    PUSH(context, stores, joined);
  }
  host.stores = stores;
  if (nodes_under_all(context, kernel_roots(graph, &host)).count > MOST_JOINED_NODES) return false;
  *kernel = host;
  return true;
}

Kernels fuse_readers(Scheduler *scheduler, Kernels kernels) {
  Kernels fused = {0};
  FOR_EACH (kernel, kernels) {
    Kernel *host = is_elementwise(scheduler, kernel) ? find_source(scheduler->graph, &fused, kernel) : NULL;
    if (!host || !join_reader(scheduler, host, *kernel)) PUSH(scheduler->context, fused, *kernel);
  }
  return fused;
}

static void drop_stores_of(Context *context, Kernel *kernel, const Map *shared) {
  Statements kept = {0};
  FOR_EACH (store, kernel->stores) {
    if (store->tensor->output >= 0 || map_get(shared, store->tensor) ||
        can_fault(context, just(context, store->value)))
      PUSH(context, kept, *store);
  }
  if (kept.count) kernel->stores = kept;
}

void drop_unread_stores(Scheduler *scheduler) {
  Context *context = scheduler->context;
  Map used = {0}, shared = {0};
  FOR_EACH (stage, scheduler->schedule->stages) {
    FOR_EACH (kernel, stage->kernels) {
      Tensors tensors = {0};
      kernel_tensors(scheduler->graph, kernel, &tensors, &tensors);
      FOR_EACH (tensor, tensors) {
        if (!map_visit(context, &used, *tensor)) map_visit(context, &shared, *tensor);
      }
    }
  }
  FOR_EACH (stage, scheduler->schedule->stages) {
    FOR_EACH (kernel, stage->kernels) {
      if (is_elementwise(scheduler, kernel)) drop_stores_of(context, kernel, &shared);
    }
  }
}
