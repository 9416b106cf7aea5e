// A quick exponential gives 0 where its result would be subnormal. That shows if the logarithm of a sum of them
// is taken, or if something is divided by it. Sums then take their exponentials as squares, whose roots stay
// normal:
//
//   log(sum[j](exp(x[j])))   becomes   log(sum[j](exp(x[j] / 2)^2))
#include "transform/laws/laws.h"

static bool is_plain_exponential(const Node *node) {
  return node->op == OP_EXP && (node->args[0]->op != OP_SUB || node->args[0]->args[0]->op != OP_PINNED);
}

static Node *as_square(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->op == OP_PINNED ? original : rewrite_arguments(rewriter, original);
  if (!is_plain_exponential(node)) return node;
  Node *root = make_unary(graph, OP_EXP, make_binary(graph, OP_MUL, node->args[0], make_real(graph, 0.5)));
  return make_binary(graph, OP_MUL, root, root);
}

static Node *with_subnormal_terms(Rewriter *rewriter, Node *node) {
  if (node->op == OP_SUM) return rewrite_with(rewriter->graph, node, as_square, NULL);
  return node->nesting && node->op != OP_PINNED ? rewrite_arguments(rewriter, node) : node;
}

static bool sums_exponentials(Context *context, const Map *definitions, Node *node) {
  const Statement *definition = node->op == OP_LOAD ? map_get(definitions, node->tensor) : NULL;
  if (definition) node = definition->value;
  while (node->op == OP_DIV || node->op == OP_MUL)
    node = node->args[node->op == OP_MUL && node->args[1]->nesting];
  Nodes nodes = node->op == OP_SUM ? nodes_under(context, node) : (Nodes){0};
  FOR_EACH (part, nodes) {
    definition = (*part)->op == OP_LOAD ? map_get(definitions, (*part)->tensor) : NULL;
    if (is_plain_exponential(definition ? definition->value : *part)) return true;
  }
  return false;
}

Statements keep_tiny_exponentials(Graph *graph, Statements statements) {
  Map definitions = {0};
  bool shows_tiny_sums = false;
  FOR_EACH (statement, statements) {
    if (statement->tensor->scan.number) continue;
    Nodes nodes = nodes_under(graph->context, statement->value);
    FOR_EACH (item, nodes) {
      Op op = (*item)->op;
      if (op == OP_LOG || op == OP_LOG2 || op == OP_LOG10 || op == OP_DIV)
        shows_tiny_sums |= sums_exponentials(graph->context, &definitions, (*item)->args[op == OP_DIV]);
    }
    if (!statement->accumulates) map_put(graph->context, &definitions, statement->tensor, statement);
  }
  FOR_EACH (statement, statements) {
    if (shows_tiny_sums && !statement->tensor->scan.number)
      rewrite_roots(graph, statement, with_subnormal_terms, NULL);
  }
  return statements;
}
