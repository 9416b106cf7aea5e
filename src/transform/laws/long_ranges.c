// A long range that moves cannot be one depth together with other axes. So it is summed first:
//
//   sum[t >= s, h](p[h,t,s] * g[h,t,d])
//
// becomes
//
//   own[h,s,d] = sum[t >= s](p[h,t,s] * g[h,t,d]);   sum[h](own[h,s,d])
//
// Such are the gradients of keys and values that several heads of causal attention share.
#include <math.h>

#include "ir/layout.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { LEAST_MOVING_TERMS = 16, LEAST_RATIO = 2 };

static Node *with_long_range_inside(Rewriter *rewriter, Node *node) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  if (node->nesting < 2) return node;
  Nodes fixed = {0}, moving = {0};
  Node *term = node;
  for (Node *index; term->op == OP_SUM && term->type == TYPE_REAL;) {
    term = open_reducer(graph, term, &index);
    PUSH(context, *(has_known_range(index) ? &fixed : &moving), index);
  }
  Nodes axes = nodes_joined(context, fixed, node->free);
  if (moving.count != 1 || !fixed.count || !are_dense(axes) || axes.count >= RICCI_MAX_RANK - 2 ||
      index_size(graph, moving.items[0]) < fmax(LEAST_MOVING_TERMS, LEAST_RATIO * indices_size(graph, fixed)) ||
      dtype_size(algebra->real) * indices_size(graph, axes) > algebra->room / 2 ||
      !is_masked_product(graph, term, node) || can_fault(context, just(context, node)))
    return rewrite_arguments(rewriter, node);
  Node *total = define_over(algebra, "own", axes, make_reducer(graph, OP_SUM, moving.items[0], term, NULL));
  for (int i = fixed.count - 1; i >= 0; i--) total = make_reducer(graph, OP_SUM, fixed.items[i], total, NULL);
  return total;
}

Node *sum_long_ranges_first(Algebra *algebra, Node *node) {
  return rewrite_with(algebra->graph, node, with_long_range_inside, algebra);
}
