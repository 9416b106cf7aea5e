// From statements to kernels, and from several kernels to one.
#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/problems/groups.h"
#include "schedule/scheduler.h"

enum { MAX_STORES = 32, FUSION_REACH = 8 };

// Without atomic additions, one thread reads each counter and raises it, so the tickets are in the order of the
// indices. The kernel goes to no strategy, since a patch could draw a ticket twice.
static Kernel drawing_tickets(const Scheduler *scheduler, Kernel kernel) {
  Graph *graph = scheduler->graph;
  Node *counter = kernel.stores.items[0].value->args[0];
  kernel.kind = KERNEL_CELLS;
  kernel.work = 16 * indices_size(graph, kernel.indices);
  if (adds_atomically(scheduler->target)) {
    kernel.has_lanes = true;
    kernel.scatter.counts = counter->tensor;
    return kernel;
  }
  Nodes subscripts = {counter->args, counter->count, 0}, indices = kernel.indices;
  kernel.stores.items[0].value = counter;
  PUSH(graph->context, kernel.stores,
       (Statement){counter->tensor, {0}, subscripts, make_int(graph, 1), ADDS, NULL});
  kernel.indices = (Nodes){0};
  FOR_EACH (index, indices) {
    PUSH(graph->context, *(nodes_find(&subscripts, *index) >= 0 ? &kernel.indices : &kernel.serial), *index);
  }
  return kernel;
}

Kernel make_kernel(Scheduler *scheduler, const Statement *statement, Tensor *labels) {
  Graph *graph = scheduler->graph;
  Kernel kernel = {.kind = labels ? KERNEL_SELECT : KERNEL_MAP, .group = 1, .rows_at_once = 1};
  Rewriter renamer = {.graph = graph};
  FOR_EACH (item, statement->indices) {
    Node *old = *item, *position = old->low;
    if ((kernel.serial.count && statement->tensor->scan.number) || !has_known_range(old)) {
      PUSH(graph->context, kernel.serial, rewrite_index(&renamer, old));
      continue;
    }
    if (known_size(old) > 1) {
      Node *index = make_index(graph, old->name, make_int(graph, 0), int_subtract(graph, old->high, old->low));
      PUSH(graph->context, kernel.indices, index);
      position = int_combine(graph, index, 1, old->low);
      kernel.collides |= statement->accumulates && !owns_its_targets(graph, statement, old);
    }
    map_put(graph->context, &renamer.done, old, position);
  }
  Statement loose = *statement;
  loose.indices = (Nodes){0};
  Statement store = rewrite_statement(&renamer, &loose);
  if (!labels) store.value = count_short_ranks(graph, store.value);
  if (labels) {
    store.value = open_reducer(graph, store.value, &kernel.selection.index);
    kernel.selection.label = kernel.selection.index;
    kernel.selection.labels = labels;
  }
  PUSH(graph->context, kernel.stores, store);
  if (store.value->op == OP_TICKET) return drawing_tickets(scheduler, kernel);
  if (labels || !is_plain_kernel(&kernel)) return kernel;
  // A pair tile takes a short index into its rows or columns, or else as a batch.
  Nodes reducers = outer_reducers(graph->context, just(graph->context, store.value));
  if (reducers.count == 1 && has_nested_products(scheduler, kernel.indices, reducers.items[0])) {
    kernel.kind = KERNEL_NESTED;
    return kernel;
  }
  if (reducers.count != 1 || !has_pair_shape(graph, kernel.indices, reducers.items[0]) ||
      is_better_unpacked(graph, kernel.indices, reducers.items[0], scheduler->schedule)) {
    if (reducers.count != 1 || !is_running(graph, kernel.indices, reducers.items[0]))
      unroll_short_indices(scheduler, &kernel);
    return kernel;
  }
  merge_indices(graph, &kernel);
  group_sides(graph, &kernel, outer_reducers(graph->context, kernel_roots(graph, &kernel)).items[0]);
  return kernel;
}

bool take_indices_of(Graph *graph, const Kernel *host, Kernel *guest) {
  if (host->indices.count != guest->indices.count) return false;
  for (int i = 0; i < host->indices.count; i++) {
    Node *own = guest->indices.items[i], *row = host->indices.items[i];
    if (!have_same_range(own, row)) return false;
    substitute_in_kernel(graph, guest, own, row);
  }
  guest->indices = host->indices;
  return true;
}

static bool can_join(Scheduler *scheduler, const Kernel *a, const Kernel *b) {
  if (b->kind == KERNEL_NESTED) return shares_inner_products(scheduler, *a, *b);
  if (a->indices.count != b->indices.count || a->stores.count + b->stores.count > MAX_STORES) return false;
  for (int i = 0; i < a->indices.count; i++)
    if (a->indices.items[i]->high != b->indices.items[i]->high) return false;
  const Node *first = NULL;
  int nodes = 0;
  for (int side = 0; side < 2; side++) {
    const Kernel *kernel = side ? b : a;
    if (kernel->kind != KERNEL_MAP || kernel->stores.items[0].condition || !is_plain_kernel(kernel))
      return false;
    Nodes roots = kernel_roots(scheduler->graph, kernel), reducers = outer_reducers(scheduler->context, roots);
    nodes += outer_nodes(scheduler->context, roots).count;
    // Scattered stores are quick only while their tensor has the cache to itself.
    FOR_EACH (subscript, kernel->stores.items[0].subscripts) {
      if ((*subscript)->has_load && !(*subscript)->known && !kernel->stores.items[0].tensor->rows) return false;
    }
    FOR_EACH (reducer, reducers) {
      first = first ? first : *reducer;
      bool same_range = (*reducer)->args[ARG_LOW] == first->args[ARG_LOW] &&
                        (*reducer)->args[ARG_HIGH] == first->args[ARG_HIGH];
      if (!same_range || has_pair_shape(scheduler->graph, kernel->indices, *reducer) ||
          is_running(scheduler->graph, kernel->indices, *reducer))
        return false;
    }
  }
  return nodes <= MAX_KERNEL_NODES;
}

static bool overlap(const Tensors *a, const Tensors *b) {
  FOR_EACH (tensor, *a) {
    if (tensors_contain(b, *tensor)) return true;
  }
  return false;
}

// An earlier kernel that reads some of the same, with nothing from there on that `kernel` waits for.
static Kernel *find_host(Scheduler *scheduler, const Kernels *earlier, const Kernel *kernel) {
  if (kernel->kind != KERNEL_MAP && kernel->kind != KERNEL_NESTED) return NULL;
  Tensors read = {0}, written = {0};
  kernel_tensors(scheduler->graph, kernel, &read, &written);
  for (int i = earlier->count - 1; i >= 0 && i >= earlier->count - FUSION_REACH; i--) {
    Tensors host_read = {0}, host_written = {0};
    kernel_tensors(scheduler->graph, &earlier->items[i], &host_read, &host_written);
    if (overlap(&read, &host_written)) return NULL;
    // Single numbers that read nothing are not worth a launch each.
    bool are_numbers = !kernel->indices.count && !read.count && !host_read.count;
    if ((are_numbers || overlap(&read, &host_read)) && can_join(scheduler, &earlier->items[i], kernel))
      return &earlier->items[i];
  }
  return NULL;
}

Kernels fuse_kernels(Scheduler *scheduler, Kernels kernels) {
  Kernels fused = {0};
  FOR_EACH (kernel, kernels) {
    Kernel *host = find_host(scheduler, &fused, kernel);
    if (!host) {
      PUSH(scheduler->context, fused, *kernel);
      continue;
    }
    take_indices_of(scheduler->graph, host, kernel);
    FOR_EACH (store, kernel->stores) {
      PUSH(scheduler->context, host->stores, *store);
    }
  }
  return fused;
}
