#include "ir/extents.h"

static Node *follow_ties(Rewriter *rewriter, Node *original) {
  Node *node = rewrite_arguments(rewriter, original), *tied = map_get(rewriter->state, node);
  if (node->op == OP_ROW_SIZE) {
    tied = tensor_extent_at(rewriter->graph, node->tensor, node->count, node->args);
    if (tied == node) return node;
  }
  return tied ? rewrite(rewriter, tied) : node;
}

static bool mentions_axis(Context *context, Node *extent, const Node *size) {
  Nodes nodes = nodes_under(context, extent);
  FOR_EACH (node, nodes) {
    if ((*node)->op == size->op && (*node)->tensor == size->tensor && (*node)->tag == size->tag) return true;
  }
  return false;
}

// Statements above that definition could not use such an extent, and neither could the definition itself.
static bool reads_defined_tensor(Context *context, Node *extent) {
  Nodes nodes = nodes_under(context, extent);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && (*node)->tensor->input < 0) return true;
  }
  return false;
}

// Whether the subscripts of `size` are indices that visit all rows, and `extent` depends on no others.
static bool covers_all_rows(Graph *graph, Map *ties, Node *size, Node *extent) {
  Nodes subscripts = {size->args, size->count, size->count};
  for (int axis = 0; axis < size->count; axis++) {
    Node *index = size->args[axis];
    if (index->op != OP_INDEX || nodes_find(&subscripts, index) != axis || !is_constant(index->low, 0) ||
        rewrite_with(graph, index->high, follow_ties, ties) !=
            rewrite_with(graph, tensor_extent_at(graph, size->tensor, axis, size->args), follow_ties, ties))
      return false;
  }
  FOR_EACH (index, extent->free) {
    if (nodes_find(&subscripts, *index) < 0) return false;
  }
  return true;
}

// A ragged axis is tied only to another, and so is a dense one.
static bool tie(Graph *graph, Map *ties, Node *size, Node *extent) {
  if (size->op != (extent->free.count ? OP_ROW_SIZE : OP_SIZE) || mentions_axis(graph->context, extent, size) ||
      reads_defined_tensor(graph->context, extent) || !covers_all_rows(graph, ties, size, extent))
    return false;
  if (size->op == OP_SIZE)
    map_put(graph->context, ties, size, extent);
  else
    tensor_set_extent(graph, size->tensor, size->count, extent, size->args);
  return true;
}

void unify_extents(Program *program) {
  Graph *graph = program->graph;
  Map ties = {0};
  FOR_EACH (agreement, program->agreements) {
    for (int i = 1; i < agreement->axes.count && !agreement->limit; i++) {
      Node *first = rewrite_with(graph, agreement->axes.items[0].extent, follow_ties, &ties);
      Node *other = rewrite_with(graph, agreement->axes.items[i].extent, follow_ties, &ties);
      if (!tie(graph, &ties, other, first)) tie(graph, &ties, first, other);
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
