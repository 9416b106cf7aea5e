#include "transform/laws/exponentials.h"

#include <float.h>
#include <math.h>

#include "transform/laws/laws.h"
#include "transform/laws/moments.h"

enum { MAX_FACTOR_DEPTH = 8 };

static bool sort_factors(Graph *graph, Node *node, const Node *index, Nodes steps, Exponential *split,
                         int depth) {
  Node **side = !has_any_of(node, steps) ? &split->weight : !depends_on(node, index) ? &split->scale : NULL;
  if (side) return (*side = optional_product(graph, split->product, *side, node));
  if (depth == MAX_FACTOR_DEPTH) return false;
  if (op_multiplies(node->op))
    return sort_factors(graph, node->args[0], index, steps, split, depth + 1) &&
           sort_factors(graph, node->args[1], index, steps, split, depth + 1);
  if (node->op != OP_EXP || node->args[0]->op != OP_SUB || split->own) return false;
  Node *a = node->args[0]->args[0], *b = make_unary(graph, OP_NEG, node->args[0]->args[1]);
  // What rounding took from a saved logsumexp is small, and so can be a factor.
  if (a->op == OP_SUB && without_guard(a->args[1]) != a->args[1] && !has_index_apart(b, a->args[1]))
    return sort_factors(graph, BINARY(make_unary(graph, OP_EXP, a), MUL, make_unary(graph, OP_EXP, b)), index,
                        steps, split, depth + 1);
  split->outer = has_any_of(a, steps) ? a : b;
  split->own = has_any_of(a, steps) ? b : a;
  return !has_any_of(split->own, steps) && !depends_on(split->outer, index);
}

bool split_exponential(Graph *graph, Node *term, const Node *index, Nodes steps, Exponential *split) {
  *split = (Exponential){.product = term->op == OP_CHAIN ? OP_CHAIN : OP_MUL};
  if (!sort_factors(graph, term, index, steps, split, 0) || !split->own) return false;
  if (!split->weight) split->weight = make_real(graph, 1);
  // In a derivative, a weight of 0 hides even a NaN.
  if (split->product == OP_CHAIN)
    split->own = make_ifelse(graph, BINARY(split->weight, EQ, make_real(graph, 0)), make_real(graph, -INFINITY),
                             split->own);
  return true;
}

Node *sum_from_peak(Graph *graph, const Exponential *split, Node *peak, Node *sum, Node *has_terms) {
  sum = make_binary(graph, split->product, sum, make_unary(graph, OP_EXP, BINARY(peak, ADD, split->outer)));
  return make_ifelse(graph, has_terms, optional_product(graph, split->product, split->scale, sum),
                     make_real(graph, 0));
}

Node *sum_by_running_results(Graph *graph, const Exponential *split, Node *has_terms,
                             Node *(*store)(Op, Node *term, void *state), void *state) {
  Node *peak = store(OP_MAXIMUM, split->own, state);
  // Terms of -inf are then infinitely far below it, and those of inf above.
  peak = make_ifelse(graph, BINARY(peak, EQ, make_real(graph, -INFINITY)), make_real(graph, -FLT_MAX),
                     make_ifelse(graph, make_is_finite(graph, peak), peak, make_real(graph, 0)));
  Node *term = make_binary(graph, split->product, split->weight,
                           make_unary(graph, OP_EXP, BINARY(split->own, SUB, peak)));
  return sum_from_peak(graph, split, peak, store(OP_SUM, term, state), has_terms);
}
