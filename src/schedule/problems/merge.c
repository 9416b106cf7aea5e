// Indices that run through memory as one become one.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

void merge_indices(Graph *graph, Kernel *kernel) {
  for (bool merged = !kernel->serial.count; merged;) {
    Nodes roots = kernel_roots(graph, kernel), nodes = nodes_under_all(graph->context, roots),
          indices = kernel->indices;
    merged = false;
    for (int pair = 0; pair < indices.count * indices.count && !merged; pair++) {
      Node *outer = indices.items[pair / indices.count], *inner = indices.items[pair % indices.count];
      bool is_value = nodes_find(&roots, outer) >= 0 || nodes_find(&roots, inner) >= 0;
      merged =
          outer != inner && !is_value && !inner->high->is_capacity && run_as_one(graph, nodes, outer, inner);
      if (!merged) continue;
      Node *both =
          make_index(graph, inner->name, inner->low, make_binary(graph, OP_MUL, outer->high, inner->high));
      substitute_in_kernel(graph, kernel, outer, make_int(graph, 0));
      substitute_in_kernel(graph, kernel, inner, both);
      kernel->indices = nodes_without(graph->context, indices, outer);
      kernel->indices.items[nodes_find(&kernel->indices, inner)] = both;
    }
  }
}
