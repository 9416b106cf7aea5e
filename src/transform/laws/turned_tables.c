// A tensor that is looked up many times, at the same places for each value of an index, is copied with that
// index last.
//
//   y[q,n] = sum[m](T[q, m, code[n,m]])   becomes   turned[m,c,q] = T[q,m,c]
//                                                   y[q,n] = sum[m](turned[m, code[n,m], q])
//
// Each look-up then reads neighbours, in place of one number from each of many tables.
#include "ir/layout.h"
#include "transform/laws/laws.h"

enum { LEAST_TABLES = 8, LEAST_REUSE = 8, LEAST_LOOK_UPS = 1 << 20 };

// The longest axis that an index takes whole, and that no other subscript depends on; -1 if there is none, if
// nothing is looked up, or if neighbours are read already.
static int axis_of_tables(const Node *read) {
  const Tensor *tensor = read->tensor;
  int chosen = -1;
  bool is_looked_up = false;
  for (int axis = 0; axis < read->count; axis++) {
    const Node *index = read->args[axis];
    if (tensor->strides[axis] == 1 && tensor->shape[axis] > 1) is_looked_up = index->has_load && !index->known;
    bool is_own =
        has_known_range(index) && known_size(index) == tensor->shape[axis] && !index->high->is_capacity;
    for (int other = 0; other < read->count; other++)
      is_own &= other == axis || !depends_on(read->args[other], index);
    if (is_own && (chosen < 0 || tensor->shape[axis] > tensor->shape[chosen])) chosen = axis;
  }
  return is_looked_up && chosen >= 0 && tensor->shape[chosen] >= LEAST_TABLES ? chosen : -1;
}

static Node *turned(Rewriter *rewriter, Node *original) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *read = original->has_load && !original->known ? rewrite_arguments(rewriter, original) : original;
  if (read->op != OP_LOAD || read->type != TYPE_REAL || read->tensor->rows || read->tensor->scan.number)
    return read;
  int last = axis_of_tables(read);
  double look_ups = last < 0 ? 0 : indices_size(graph, read->free), elements = tensor_elements(read->tensor);
  if (look_ups < LEAST_LOOK_UPS || look_ups < LEAST_REUSE * elements ||
      elements * dtype_size(algebra->real) > algebra->room / 2)
    return read;
  Nodes axes = indices_of_axes(graph, read->tensor);
  if (!are_dense(axes)) return read;
  Node *element = load_at(graph, read->tensor, axes);
  Node *copy =
      define_once(algebra, "turned", nodes_ending_in(graph->context, axes, axes.items[last]), element, element);
  return substitute(graph, copy, axes.items, read->args, read->count);
}

Statements turn_tables(Algebra *algebra, Statements statements) {
  return rewrite_outside_scans(algebra, statements, turned, algebra);
}
