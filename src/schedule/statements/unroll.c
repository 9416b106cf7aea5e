// Short reducers are written out, so that the lanes of a vector are free for another index.
//
//   sum[k < 3](x[i,k])   becomes   x[i,0] + x[i,1] + x[i,2]
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "transform/lower.h"

enum { MAX_UNROLLED_NODES = 600 };

static Node *unrolled(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original;
  if (!op_is_reducer(node->op) || op_is_ranked(node->op) || node->op == OP_LOGSUMEXP ||
      !node->args[ARG_LOW]->known || !node->args[ARG_HIGH]->known)
    return node;
  const bool *keeps_products = rewriter->state;
  if (*keeps_products && is_short_product(graph, node)) return node;
  int64_t low = node->args[ARG_LOW]->value.integer, count = node->args[ARG_HIGH]->value.integer - low;
  Node *body = node->args[ARG_BODY];
  if (count < 1 || count > MAX_UNROLLED || count * nodes_under(graph->context, body).count > MAX_UNROLLED_NODES)
    return node;
  Nodes inner = nodes_under(graph->context, body);
  FOR_EACH (part, inner) {
    if (op_is_reducer((*part)->op) && count > 1 && depends_on(*part, canonical_index(graph, node->tag)))
      return node;
  }
  FoldState state = {{reducer_body_at(graph, node, make_int(graph, low)), make_int(graph, low)}};
  for (int64_t at = low + 1; at < low + count; at++) {
    Node *position = make_int(graph, at);
    state = fold_step(graph, node->op, state, reducer_body_at(graph, node, position), position);
  }
  return state.parts[op_gives_position(node->op)];
}

Node *unroll_reducers(Graph *graph, Node *node) {
  return simplify(graph, rewrite_with(graph, node, unrolled, &(bool){false}));
}

Node *unroll_all_but_products(Graph *graph, Node *node) {
  return simplify(graph, rewrite_with(graph, node, unrolled, &(bool){true}));
}
