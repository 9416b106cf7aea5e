// On a GPU, additions of whole rows are first ordered by their target, so that most are summed in registers.
//
//   y[to[e], f] += x[of[e], f]
//
// becomes
//
//   for each e:   ticket[e] = count[to[e]]++
//   start = the running sum of count
//   for each e:   order[start[to[e]] + ticket[e]] = e
//   for each run of 32 in that order, and each f:   add the sums of neighbours with one target atomically
//
// Runs have one length however skewed the targets are. Few targets get several counters each.
#include <math.h>

#include "ir/digits.h"
#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum {
  LEAST_ADDITIONS = 1 << 22,
  LEAST_WIDTH = 12,
  LEAST_FOR_EACH_TARGET = 2,
  RUN = 32,
  LEAST_COUNTERS = 1 << 17
};
enum { MOST_STORES = 4, LEAST_LANES = 8 };

static Tensor *define_positions(Scheduler *scheduler, const char *name, Node *index, Node *value,
                                Kernel *kernel) {
  Nodes axes = just(scheduler->context, index);
  Tensor *tensor = add_intermediate(scheduler, name, TYPE_INT, axes);
  *kernel = make_kernel(scheduler, &(Statement){tensor, axes, axes, value, false, NULL}, NULL);
  return tensor;
}

// Appends the kernels that order the values of `source` by `key`, and returns that order.
static Tensor *add_order(Scheduler *scheduler, Node *source, Node *key, int64_t keys, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Node *zero = make_int(graph, 0), *spread = make_parameter(graph, divide_up(LEAST_COUNTERS, keys));
  Node *counter = make_index(graph, "counter", zero, make_parameter(graph, keys * spread->value.integer));
  Node *own = int_combine(graph, make_binary(graph, OP_MUL, key, spread), 1,
                          make_op(graph, OP_DIGIT, (Node *[]){source, make_int(graph, 1), spread}));
  Kernel kernel;
  Tensor *counts = define_positions(scheduler, "counts", counter, zero, &kernel);
  schedule_map(scheduler, kernel, scheduled);
  Tensor *tickets = define_positions(scheduler, "tickets", source,
                                     make_unary(graph, OP_TICKET, make_load(graph, counts, &own, 1)), &kernel);
  tickets->dtype = DTYPE_I32;
  // It takes no patches, whose overlap would draw a ticket twice.
  kernel.has_lanes = true;
  kernel.scatter.counts = counts;
  PUSH(graph->context, *scheduled, kernel);
  Node *earlier = make_index(graph, "counter", zero, counter);
  Tensor *starts = define_positions(
      scheduler, "starts", counter,
      make_reducer(graph, OP_SUM, earlier, make_load(graph, counts, &earlier, 1), NULL), &kernel);
  schedule_prefix(scheduler, kernel, scheduled);
  Tensor *order = add_intermediate(scheduler, "order", TYPE_INT, just(graph->context, source));
  order->dtype = DTYPE_I32;
  Node *place = int_combine(graph, make_load(graph, starts, &own, 1), 1, make_load(graph, tickets, &source, 1));
  kernel = make_kernel(
      scheduler,
      &(Statement){order, just(graph->context, source), just(graph->context, place), source, false, NULL},
      NULL);
  kernel.has_lanes = true;
  PUSH(graph->context, *scheduled, kernel);
  return order;
}

// Each thread takes several values of the lanes' index, which share the reads that find the rows.
static void widen_threads(Graph *graph, Kernel *kernel, Node *lane) {
  int count = (int)larger(1, smaller(MOST_STORES, known_size(lane) / LEAST_LANES));
  Node *first =
      make_index(graph, lane->name, lane->low, make_parameter(graph, divide_up(known_size(lane), count)));
  Statements stores = {0};
  for (int n = 0; n < count; n++) {
    Kernel copy = *kernel;
    Node *own = int_combine(graph, first, n, first->high), *exists = make_binary(graph, OP_LT, own, lane->high);
    substitute_in_kernel(graph, &copy, lane,
                         n ? make_binary(graph, OP_MIN, own, int_offset(graph, lane->high, -1)) : first);
    copy.stores.items[0].condition = exists;
    PUSH(graph->context, stores, copy.stores.items[0]);
  }
  kernel->stores = stores;
  kernel->indices = nodes_with(graph->context, nodes_without(graph->context, kernel->indices, lane), first);
}

// The one axis of the target that the colliding indices pick, if no owner has a say in it; otherwise -1.
static int sorted_axis(const Statement *store, Nodes sources) {
  int found = -1;
  for (int axis = 0; axis < store->subscripts.count; axis++) {
    int picking = 0;
    FOR_EACH (index, sources) {
      picking += depends_on(store->subscripts.items[axis], *index);
    }
    if (picking && (found >= 0 || picking < store->subscripts.items[axis]->free.count)) return -1;
    if (picking) found = axis;
  }
  return found;
}

bool schedule_sorted_scatter(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  const Statement *store = kernel.stores.items;
  Nodes sources = {0}, owners = {0}, digits;
  FOR_EACH (index, kernel.indices) {
    if ((*index)->high->is_capacity) return false;
    Nodes *kind = owns_its_targets(graph, store, *index) ? &owners : &sources;
    PUSH(context, *kind, *index);
  }
  int axis = sorted_axis(store, sources);
  double count = indices_size(graph, sources), width = indices_size(graph, owners);
  const char *name = "ordering the additions by target";
  if (!sources.count || !owners.count || axis < 0 || kernel.serial.count || store->tensor->dtype != DTYPE_F64 ||
      store->tensor->rows || store->value->nesting || width < LEAST_WIDTH)
    return decline(scheduler, name, "they are not plain rows, each with one target");
  if (count * width < LEAST_ADDITIONS || count < LEAST_FOR_EACH_TARGET * (double)store->tensor->shape[axis])
    return decline(scheduler, name, "they are few");
  if (count > INT32_MAX || 16 * (count + 2 * LEAST_COUNTERS) > scheduler->room / 4)
    return decline(scheduler, name, "workspace_limit leaves no room for their order");
  Node *source = sources.count > 1 ? fuse_indices(graph, sources, &digits) : sources.items[0];
  for (int i = 0; i < sources.count && sources.count > 1; i++)
    substitute_in_kernel(graph, &kernel, sources.items[i], digits.items[i]);
  Tensor *order = add_order(scheduler, source, kernel.stores.items[0].subscripts.items[axis],
                            store->tensor->shape[axis], scheduled);

  Node *run =
      make_index(graph, "run", make_int(graph, 0), make_parameter(graph, divide_up(known_size(source), RUN)));
  Node *first = make_binary(graph, OP_MUL, run, make_int(graph, RUN));
  Node *position = make_index(graph, source->name, first,
                              make_binary(graph, OP_MIN, source->high, int_offset(graph, first, RUN)));
  substitute_in_kernel(graph, &kernel, source, make_load(graph, order, &position, 1));
  Statement *own = &kernel.stores.items[0];
  if (own->condition) own->value = make_ifelse(graph, own->condition, own->value, make_real(graph, 0));
  kernel.kind = KERNEL_RUNS;
  kernel.indices = nodes_joined(context, just(context, run), owners);
  kernel.serial = just(context, position);
  kernel.scatter.sorted_axis = axis;
  widen_threads(graph, &kernel, owners.items[owners.count - 1]);
  PUSH(context, *scheduled, kernel);
  return true;
}
