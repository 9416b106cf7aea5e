#include "transform/laws/keyed_rows.h"

bool find_key(const Node *access, KeyedRows *keyed) {
  *keyed = (KeyedRows){0};
  for (int axis = 0; axis < access->count; axis++) {
    Node *subscript = access->args[axis];
    if (subscript->op == OP_INDEX || subscript->known) continue;
    if (keyed->key || !subscript->has_load || subscript->nesting) return false;
    *keyed = (KeyedRows){.key = subscript, .rows = subscript->free, .keys = access->tensor->shape[axis]};
  }
  for (int axis = 0; keyed->key && axis < access->count; axis++)
    if (nodes_find(&keyed->rows, access->args[axis]) >= 0) return false;
  return keyed->rows.count && keyed->rows.count <= RICCI_MAX_RANK && keyed->keys > 0 &&
         are_dense(access->free) && !access->tensor->rows;
}

Nodes without_rows(Context *context, const KeyedRows *keyed, Nodes indices) {
  FOR_EACH (row, keyed->rows) {
    indices = nodes_without(context, indices, *row);
  }
  return indices;
}

Node *with_key(Graph *graph, const KeyedRows *keyed, Node *node, Node *key) {
  Rewriter rewriter = {.graph = graph};
  map_put(graph->context, &rewriter.done, keyed->key, key);
  return rewrite(&rewriter, node);
}

// The rows that are left out have a last key of their own.
void count_rows(Algebra *algebra, KeyedRows *keyed) {
  Graph *graph = algebra->graph;
  Node *counter = keyed->group = counting(graph, "g", keyed->keys + 1), *key = keyed->key;
  if (keyed->condition) key = make_ifelse(graph, keyed->condition, key, make_parameter(graph, keyed->keys));
  keyed->own_key = define_over(algebra, "keys", keyed->rows, key);
  keyed->count = define_over(algebra, "counts", just(graph->context, counter), make_int(graph, 0));
  keyed->count->tensor->is_accumulated = true;
  keyed->rank =
      define_over(algebra, "ranks", keyed->rows,
                  make_unary(graph, OP_TICKET, substitute_one(graph, keyed->count, counter, keyed->own_key)));
  if (known_size(counter) <= INT32_MAX && indices_size(graph, keyed->rows) <= INT32_MAX)
    keyed->own_key->tensor->dtype = keyed->rank->tensor->dtype = DTYPE_I32;
}
