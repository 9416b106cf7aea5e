#include "transform/laws/equalities.h"

#include <math.h>

#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { MAX_CONDITION_DEPTH = 8 };

Node *neutral_term(Graph *graph, Op op, Type type) {
  return empty_reduction(graph, op == OP_ARGMIN ? OP_MINIMUM : op == OP_ARGMAX ? OP_MAXIMUM : op, type);
}

bool is_finite_shift(const Node *node) {
  return node->op == OP_SUB && node->args[1]->op == OP_LOAD && node->args[1]->tensor->is_finite;
}

static void find_equalities(Graph *graph, Node *node, Node *neutral, int depth, Nodes *found) {
  Node **args = node->args;
  Op op = node->op;
  if (depth++ > MAX_CONDITION_DEPTH) return;
  if (op == OP_PINNED) find_equalities(graph, args[0], neutral, depth, found);
  if (op == OP_IFELSE && equals_constant(args[2], neutral)) {
    find_equalities(graph, args[0], make_int(graph, 0), depth, found);
    find_equalities(graph, args[1], neutral, depth, found);
  }
  if (!is_constant(neutral, 0)) return;
  if (op == OP_EXP && is_finite_shift(args[0]))
    find_equalities(graph, args[0]->args[0], make_real(graph, -INFINITY), depth, found);
  Nodes inner = {0};
  if (op == OP_SUM) find_equalities(graph, args[ARG_BODY], neutral, depth, &inner);
  FOR_EACH (equality, inner) {
    if (!depends_on(*equality, canonical_index(graph, node->tag))) PUSH(graph->context, *found, *equality);
  }
  if (op == OP_EQ) PUSH(graph->context, *found, node);
  // A real product is NaN if its other factor is not finite.
  bool vanishes = op == OP_AND || op == OP_CHAIN || op == OP_NEG || op == OP_REAL ||
                  (op == OP_INT && args[0]->type == TYPE_BOOL) || (op == OP_MUL && node->type == TYPE_INT);
  for (int i = 0; i < node->count; i++) {
    const Node *other = args[node->count - 1 - i];
    if (vanishes || (op == OP_MUL && other->known && isfinite(number_real(other->value))))
      find_equalities(graph, args[i], neutral, depth, found);
  }
}

Nodes equalities_in(Graph *graph, Node *node, Node *neutral) {
  Nodes found = {0};
  find_equalities(graph, node, neutral, 0, &found);
  return found;
}
