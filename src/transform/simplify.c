// Rewrites of a lowered expression that lose no accuracy.
#include <math.h>

#include "ir/interval.h"
#include "ir/linear.h"
#include "transform/lower.h"

bool is_never_negative(const Node *node) {
  if (node->op == OP_CONSTANT) return number_real(node->value) >= 0;
  if (node->op == OP_ADD) return is_never_negative(node->args[1]) && is_never_negative(node->args[0]);
  if (node->op == OP_SUM) return is_never_negative(node->args[ARG_BODY]);
  return node->op == OP_ABS || (node->op == OP_MUL && node->args[0] == node->args[1]);
}

// A square root keeps the order of its arguments, so only the one that is picked needs it.
static Node *without_inner_root(Graph *graph, Node *reducer) {
  Op op = reducer->op;
  Node *body = reducer->args[ARG_BODY];
  bool picks = op == OP_MINIMUM || op == OP_SMALLEST || op_gives_position(op);
  if (!picks || body->op != OP_SQRT || !is_never_negative(body->args[0])) return reducer;
  Node *index, *root = open_reducer(graph, reducer, &index);
  Node *picked = make_reducer(graph, op, index, root->args[0], reducer_rank(reducer));
  return op_gives_position(op) ? picked : make_unary(graph, OP_SQRT, picked);
}

static Node *simplified(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = rewrite_arguments(rewriter, original);
  if (op_is_reducer(node->op)) return without_inner_root(graph, node);
  bool constant = node->known && node->count > 0;
  for (int i = 0; i < node->count; i++) constant &= node->args[i]->op == OP_CONSTANT;
  if (constant)
    return node->type == TYPE_BOOL ? make_bool(graph, node->value.integer) : make_number(graph, node->value);
  Node **args = node->args;
  switch (node->op) {
  case OP_IFELSE: return args[0]->op == OP_CONSTANT ? args[args[0]->value.integer ? 1 : 2] : node;
  case OP_AND:
    for (int side = 0; side < 2; side++)
      if (is_constant(args[side], 1)) return args[!side];
    return node;
  case OP_REAL: return cast(graph, args[0], TYPE_REAL);
  case OP_NE:
    return args[0]->op == OP_INT && args[0]->args[0]->type == TYPE_BOOL && is_constant(args[1], 0)
               ? args[0]->args[0]
               : node;
  case OP_NEG: return args[0]->op == OP_NEG ? args[0]->args[0] : node;
  case OP_MUL: return is_constant(args[0], 1) ? args[1] : is_constant(args[1], 1) ? args[0] : node;
  default: return node;
  }
}

Node *simplify(Graph *graph, Node *node) { return rewrite_with(graph, node, simplified, NULL); }

static Node *decided_comparison(Graph *graph, Node *node, Interval gap) {
  bool at_each = true, at_any = false;
  for (int sign = -1; sign <= 1; sign++) {
    if (sign < 0 ? gap.least >= 0 : sign > 0 ? gap.most <= 0 : gap.least > 0 || gap.most < 0) continue;
    bool holds = op_apply(node->op, (Number[4]){integer_number(sign), integer_number(0)}).integer;
    at_each &= holds;
    at_any |= holds;
  }
  return at_each == at_any ? make_bool(graph, at_each) : node;
}

static Node *decided_by_ranges(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->known ? original : rewrite_arguments(rewriter, original), **args = node->args;
  bool compares = node->op >= OP_LT && node->op <= OP_NE;
  if (node->known || !(compares || node->op == OP_MIN || node->op == OP_MAX || node->op == OP_CHECKED) ||
      args[0]->type != TYPE_INT || can_fault(graph->context, (Nodes){args, 2, 2}))
    return node;
  Interval first = interval_of(graph, args[0]), gap = interval_of(graph, int_subtract(graph, args[0], args[1]));
  // A number without bounds could wrap around.
  if (first.is_capacity || gap.is_capacity || !isfinite(first.most - first.least) ||
      !isfinite(gap.most - gap.least))
    return node;
  if (compares) return decided_comparison(graph, node, gap);
  if (node->op == OP_CHECKED) return first.least >= 0 && gap.most < 0 ? args[0] : node;
  return gap.least >= 0 || gap.most <= 0 ? args[(gap.least >= 0) == (node->op == OP_MIN)] : node;
}

Node *within_ranges(Graph *graph, Node *node) {
  node = rewrite_with(graph, in_linear_form(graph, node), decided_by_ranges, NULL);
  return in_linear_form(graph, simplify(graph, node));
}
