// Which kernels compute a part of a pinned value; transform/laws/pins.c tells what those are. In
//
//   s[i,j] = sum[k](q[i,k] * x[j,k]);   y[i,j] = exp(pinned(s[i,j] / 8) - z[i])
//
// the first does. Another kernel may compute s again, so its terms must be added in the usual order.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

static void mark_kernel(Graph *graph, Kernel *kernel, Map *pinned) {
  Context *context = graph->context;
  Nodes nodes = nodes_under_all(context, kernel_roots(graph, kernel)), values = {0};
  FOR_EACH (store, kernel->stores) {
    if (map_get(pinned, store->tensor)) PUSH(context, values, store->value);
  }
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_PINNED) PUSH(context, values, *node);
  }
  Nodes parts = outer_nodes(context, values);
  FOR_EACH (part, parts) {
    kernel->is_pinned |= op_is_reducer((*part)->op);
    if ((*part)->op == OP_LOAD) map_visit(context, pinned, (*part)->tensor);
  }
}

void mark_pinned_kernels(Scheduler *scheduler) {
  Map pinned = {0};
  for (int i = scheduler->schedule->stages.count - 1; i >= 0; i--) {
    Kernels kernels = scheduler->schedule->stages.items[i].kernels;
    for (int n = kernels.count - 1; n >= 0; n--) mark_kernel(scheduler->graph, &kernels.items[n], &pinned);
  }
}
