#include "ir/rewrite.h"

Node *rewrite(Rewriter *rewriter, Node *node) {
  if (!node) return NULL;
  Node *result = map_get(&rewriter->done, node);
  if (result) return result;
  result = rewriter->visit ? rewriter->visit(rewriter, node) : rewrite_arguments(rewriter, node);
  map_put(rewriter->graph->context, &rewriter->done, node, result);
  return result;
}

Node *rewrite_arguments(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  if (node->count == 0) return node;
  if (op_is_reducer(node->op)) {
    Node *low = rewrite(rewriter, node->args[ARG_LOW]), *high = rewrite(rewriter, node->args[ARG_HIGH]);
    Node *index = make_index(graph, node->name, low, high);
    Node *body = rewrite(rewriter, reducer_body_at(graph, node, index));
    return make_reducer(graph, node->op, index, body, rewrite(rewriter, reducer_rank(node)));
  }
  Node *args[RICCI_MAX_RANK];
  for (int i = 0; i < node->count; i++) args[i] = rewrite(rewriter, node->args[i]);
  return remake(graph, node, args);
}

Node *rewrite_index(Rewriter *rewriter, Node *index) {
  Node *low = rewrite(rewriter, index->low), *high = rewrite(rewriter, index->high);
  Node *fresh = make_index(rewriter->graph, index->name, low, high);
  map_put(rewriter->graph->context, &rewriter->done, index, fresh);
  return fresh;
}

Node *rewrite_with(Graph *graph, Node *node, Node *(*visit)(Rewriter *, Node *), void *state) {
  return rewrite(&(Rewriter){graph, visit, state, {0}}, node);
}

void collect_nodes(Context *context, Node *root, Map *seen, Nodes *order) {
  if (!root || !map_visit(context, seen, root)) return;
  for (int i = 0; i < root->count; i++) collect_nodes(context, root->args[i], seen, order);
  PUSH(context, *order, root);
}

Nodes nodes_under(Context *context, Node *root) {
  Nodes order = {0};
  collect_nodes(context, root, &(Map){0}, &order);
  return order;
}

Nodes nodes_under_all(Context *context, Nodes roots) {
  Nodes order = {0};
  Map seen = {0};
  FOR_EACH (root, roots) {
    collect_nodes(context, *root, &seen, &order);
  }
  return order;
}

static void add_indices(Context *context, const Node *node, Nodes *indices) {
  FOR_EACH (index, node->free) {
    add_indices(context, (*index)->low, indices);
    add_indices(context, (*index)->high, indices);
    nodes_add(context, indices, *index);
  }
}

Nodes indices_needed(Context *context, Nodes nodes) {
  Nodes indices = {0};
  FOR_EACH (node, nodes) {
    add_indices(context, *node, &indices);
  }
  return indices;
}

Nodes indices_in_order(Context *context, Node *node) {
  Nodes nodes = nodes_under(context, node), indices = {0};
  FOR_EACH (item, nodes) {
    if ((*item)->op == OP_INDEX && depends_on(node, *item)) PUSH(context, indices, *item);
  }
  return indices;
}

// A lowered program has no means, so none of its own reducers is mistaken for such a key.
Node *closed_over(Graph *graph, Node *node, Nodes indices, Nodes ranges) {
  for (int i = 0; i < indices.count; i++) {
    const Node *range = ranges.items[i];
    Node *index = make_index(graph, range->name, make_number(graph, range->low->value),
                             range->high->is_capacity ? range->high : make_number(graph, range->high->value));
    node = make_reducer(graph, OP_MEAN, index, substitute_one(graph, node, indices.items[i], index), NULL);
  }
  return node;
}
