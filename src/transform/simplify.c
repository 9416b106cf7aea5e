// Rewrites of a lowered expression that lose no accuracy.
#include "transform/lower.h"

static bool is_never_negative(const Node *node) {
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
