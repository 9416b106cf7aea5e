#include "ir/extents.h"

static Node *follow_ties(Rewriter *rewriter, Node *node) {
  Node *tied = map_get(rewriter->state, node);
  return tied ? rewrite(rewriter, tied) : rewrite_arguments(rewriter, node);
}

static bool can_tie(Context *context, Node *size, Node *extent) {
  Nodes nodes = nodes_under(context, extent);
  return size->op == OP_SIZE && nodes_find(&nodes, size) < 0;
}

void unify_extents(Program *program) {
  Graph *graph = program->graph;
  Map ties = {0};
  FOR_EACH (agreement, program->agreements) {
    for (int i = 1; i < agreement->axes.count && !agreement->limit; i++) {
      Node *first = rewrite_with(graph, agreement->axes.items[0].extent, follow_ties, &ties);
      Node *other = rewrite_with(graph, agreement->axes.items[i].extent, follow_ties, &ties);
      if (can_tie(graph->context, other, first))
        map_put(graph->context, &ties, other, first);
      else if (can_tie(graph->context, first, other))
        map_put(graph->context, &ties, first, other);
    }
  }
  Rewriter rewriter = {graph, follow_ties, &ties, {0}};
  FOR_EACH (statement, program->statements) {
    *statement = rewrite_statement(&rewriter, statement);
  }
  FOR_EACH (item, program->tensors) {
    for (int axis = 0; axis < (*item)->rank; axis++)
      (*item)->extents[axis] = rewrite(&rewriter, tensor_extent(graph, *item, axis));
  }
}
