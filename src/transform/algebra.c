#include "transform/algebra.h"

#include <math.h>

enum { MAX_FACTORS = 16 };

static bool is_plain_factor(const Node *node) {
  return node->op == OP_CONSTANT && isfinite(number_real(node->value));
}

// Moves signs and constant factors into `factor`. Returns the rest, or NULL if nothing is left.
static Node *split_factor(Node *node, double *factor) {
  if (is_plain_factor(node)) {
    *factor *= number_real(node->value);
    return NULL;
  }
  if (node->op == OP_NEG) {
    *factor = -*factor;
    return split_factor(node->args[0], factor);
  }
  for (int side = 0; side < 2 && node->op == OP_MUL; side++) {
    if (!is_plain_factor(node->args[side])) continue;
    *factor *= number_real(node->args[side]->value);
    return split_factor(node->args[!side], factor);
  }
  return node;
}

static Node *make_factor(Graph *graph, double factor) {
  return factor == floor(factor) && fabs(factor) < 1e9 ? make_int(graph, (int64_t)factor)
                                                       : make_real(graph, factor);
}

static Node *join_factor(Graph *graph, double factor, Node *rest) {
  if (factor == 0) return NULL;
  if (!rest) return make_factor(graph, factor);
  if (fabs(factor) == 1) return factor > 0 ? rest : make_unary(graph, OP_NEG, rest);
  return make_binary(graph, OP_MUL, make_factor(graph, factor), rest);
}

Node *scale(Graph *graph, double factor, Node *node) {
  if (!node) return NULL;
  Node *rest = split_factor(node, &factor);
  return join_factor(graph, factor, rest);
}

Node *add_terms(Graph *graph, Node *a, Node *b) {
  if (!a || !b) return a ? a : b;
  double first = 1, second = 1;
  Node *left = split_factor(a, &first), *right = split_factor(b, &second);
  if (left == right) return join_factor(graph, first + second, left);
  if (second < 0) return make_binary(graph, OP_SUB, a, join_factor(graph, -second, right));
  if (first < 0) return make_binary(graph, OP_SUB, b, join_factor(graph, -first, left));
  return make_binary(graph, OP_ADD, a, b);
}

Node *only_if(Graph *graph, Node *condition, Node *node) {
  if (!node) return NULL;
  double factor = 1;
  Node *rest = split_factor(node, &factor);
  return join_factor(graph, factor,
                     make_ifelse(graph, condition, rest ? rest : make_int(graph, 1), make_int(graph, 0)));
}

static bool is_indicator(const Node *node) {
  return node->op == OP_IFELSE && is_constant(node->args[1], 1) && is_constant(node->args[2], 0);
}

Node *chain(Graph *graph, Node *a, Node *b) {
  if (!a || !b) return NULL;
  double factor = 1;
  a = split_factor(a, &factor);
  b = split_factor(b, &factor);
  if (!a || !b) return join_factor(graph, factor, a ? a : b);
  if (is_indicator(a)) return scale(graph, factor, only_if(graph, a->args[0], b));
  if (is_indicator(b)) return scale(graph, factor, only_if(graph, b->args[0], a));
  return join_factor(graph, factor, make_binary(graph, OP_CHAIN, a, b));
}

Node *sum_over(Graph *graph, Node *index, Node *node) {
  if (!node) return NULL;
  double factor = 1;
  Node *rest = split_factor(node, &factor);
  return join_factor(graph, factor, make_reducer(graph, OP_SUM, index, rest ? rest : make_int(graph, 1), NULL));
}

Node *real_or_zero(Graph *graph, Node *node) {
  if (!node || node->op == OP_CONSTANT) return make_real(graph, node ? number_real(node->value) : 0);
  return node->type == TYPE_REAL ? node : make_unary(graph, OP_REAL, node);
}

static void list_factors(Context *context, Node *node, Nodes *factors) {
  if ((node->op != OP_MUL && node->op != OP_CHAIN) || factors->count >= MAX_FACTORS) {
    PUSH(context, *factors, node);
    return;
  }
  for (int side = 0; side < 2 && factors->count <= MAX_FACTORS; side++)
    list_factors(context, node->args[side], factors);
}

Nodes factors_of(Context *context, Node *node) {
  Nodes factors = {0};
  list_factors(context, node, &factors);
  return factors.count > MAX_FACTORS ? (Nodes){0} : factors;
}
