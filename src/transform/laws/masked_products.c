// A condition on the terms of a product goes to the factors that it follows, which leaves a plain product:
//
//   sum[k if m[o,k] > 0](x[n,k] * w[o,k])   becomes   sum[k](x[n,k] * ifelse(m[o,k] > 0, w[o,k], -0))
//
// A term that is left out must not pass on a NaN from its other factor. So -0 marks it, every true 0 becomes
// +0, and this product is 0 at a mark. Like `chain`, it is first taken as a plain one.
#include "transform/laws/laws.h"

enum { LEAST_SIDE = 8, LEAST_TERMS = 1 << 18 };

// The indices of the results that only the first factor has.
static Nodes side_of(Context *context, const Node *factor, const Node *other, const Node *sum) {
  Nodes side = {0};
  FOR_EACH (index, factor->free) {
    if (!depends_on(other, *index) && depends_on(sum, *index)) PUSH(context, side, *index);
  }
  return side;
}

static bool find_sides(Graph *graph, Node *const *factors, const Node *sum, Nodes sides[2]) {
  for (int side = 0; side < 2; side++)
    sides[side] = side_of(graph->context, factors[side], factors[!side], sum);
  return indices_size(graph, sides[0]) >= LEAST_SIDE && indices_size(graph, sides[1]) >= LEAST_SIDE;
}

bool is_masked_product(Graph *graph, const Node *term, const Node *sum) {
  while (term->op == OP_SUM || (term->op == OP_IFELSE && is_constant(term->args[2], 0)))
    term = term->args[term->op == OP_IFELSE];
  return sum->op == OP_SUM && op_multiplies(term->op) && find_sides(graph, term->args, sum, (Nodes[2]){0});
}

// Gives each part of the condition to the factors that it brings no index of the other side. False if one is
// left.
static bool share_out(Graph *graph, Node *condition, const Nodes sides[2], Node *masks[2]) {
  if (condition->op == OP_AND)
    return share_out(graph, condition->args[0], sides, masks) &&
           share_out(graph, condition->args[1], sides, masks);
  bool is_taken = false;
  for (int side = 0; side < 2; side++) {
    if (has_any_of(condition, sides[!side])) continue;
    masks[side] = masks[side] ? BINARY(masks[side], AND, condition) : condition;
    is_taken = true;
  }
  return is_taken;
}

static Node *marked(Graph *graph, Node *factor, Node *mask) {
  if (factor->op != OP_EXP) factor = BINARY(factor, ADD, make_real(graph, 0));
  return mask ? make_ifelse(graph, mask, factor, make_real(graph, -0.0)) : factor;
}

// The node with the conditions around its product moved into that; NULL if they cannot be.
static Node *moved_inside(Graph *graph, Node *node, Node *condition, const Node *whole, double terms) {
  Node **args = node->args, *index;
  if (node->op == OP_IFELSE && is_constant(args[2], 0))
    return moved_inside(graph, args[1], condition ? BINARY(condition, AND, args[0]) : args[0], whole, terms);
  if (node->op == OP_SUM) {
    Node *term = open_reducer(graph, node, &index);
    term = moved_inside(graph, term, condition, whole, terms * index_size(graph, index));
    return term ? make_reducer(graph, OP_SUM, index, term, NULL) : NULL;
  }
  if (node->op != OP_MUL || node->type != TYPE_REAL || !condition || terms < LEAST_TERMS) return NULL;
  Nodes sides[2];
  Node *masks[2] = {0};
  if (!find_sides(graph, args, whole, sides) || !share_out(graph, condition, sides, masks)) return NULL;
  return BINARY(marked(graph, args[0], masks[0]), MARKED_MUL, marked(graph, args[1], masks[1]));
}

static Node *with_masked_factors(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  if (!node->nesting || node->op == OP_PINNED) return node;
  Node *moved =
      node->op == OP_SUM ? moved_inside(graph, node, NULL, node, indices_size(graph, node->free)) : NULL;
  return rewrite_arguments(rewriter, moved ? moved : node);
}

Node *mask_factors(Graph *graph, Node *node) { return rewrite_with(graph, node, with_masked_factors, NULL); }
