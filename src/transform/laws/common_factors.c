// A derivative that reaches a tensor by several paths has the same cotangent in each.
//
//   sum[k](g[i,k] * (w[j,k] * u[i,j] + w[j,k] * v[i,j]))
//
// becomes
//
//   sum[k](g[i,k] * w[j,k] * (u[i,j] + v[i,j]))
//
// Only the second is a product of factors. In the same way, sum[j](a[i,j] * x[j,k]) + sum[j](b[i,j] * x[j,k])
// becomes one sum. Products that a user wrote are left as they are.
#include <math.h>

#include "transform/laws/laws.h"

enum { MAX_PRODUCT_DEPTH = 8 };

// A product, as the part that moves with the summed indices and the rest. NULL stands for 1.
typedef struct {
  Node *moving, *fixed;
} Parts;

static Node *or_one(Graph *graph, Node *node) { return node ? node : make_real(graph, 1); }

static bool is_multiple_of_a_path(const Node *node) {
  return node->op == OP_MUL && node->args[0]->op == OP_CONSTANT && isnormal(number_real(node->args[0]->value));
}

static Parts parts_of(Graph *graph, Nodes summed, Node *node, int depth) {
  if (!has_any_of(node, summed)) return (Parts){NULL, node};
  if (depth == MAX_PRODUCT_DEPTH) return (Parts){node, NULL};
  Node **args = node->args;
  if (node->op == OP_IFELSE && is_constant(args[2], 0) && !has_any_of(args[0], summed)) {
    Parts inner = parts_of(graph, summed, args[1], depth + 1);
    return (Parts){inner.moving, make_ifelse(graph, args[0], or_one(graph, inner.fixed), args[2])};
  }
  if (node->op != OP_CHAIN && node->op != OP_NEG && !is_multiple_of_a_path(node)) return (Parts){node, NULL};
  Parts first = parts_of(graph, summed, args[0], depth + 1);
  if (node->op == OP_NEG) return (Parts){first.moving, make_unary(graph, OP_NEG, or_one(graph, first.fixed))};
  Parts second = parts_of(graph, summed, node->args[1], depth + 1);
  return (Parts){chain_of(graph, first.moving, second.moving), chain_of(graph, first.fixed, second.fixed)};
}

static bool has_chain(Graph *graph, Node *node) {
  Nodes nodes = nodes_under(graph->context, node);
  FOR_EACH (part, nodes) {
    if ((*part)->op == OP_CHAIN) return true;
  }
  return false;
}

static Node *factored(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  const Nodes *summed = rewriter->state;
  bool is_sum = node->op == OP_ADD || node->op == OP_SUB;
  if (node->type != TYPE_REAL || (!is_sum && node->op != OP_CHAIN && node->op != OP_NEG)) return node;
  node = rewrite_arguments(rewriter, node);
  if ((node->op != OP_ADD && node->op != OP_SUB) || !has_chain(graph, node)) return node;
  Parts a = parts_of(graph, *summed, node->args[0], 0), b = parts_of(graph, *summed, node->args[1], 0);
  if (!a.moving || a.moving != b.moving || a.moving->free.count == node->free.count) return node;
  return make_binary(graph, OP_CHAIN, a.moving,
                     make_binary(graph, node->op, or_one(graph, a.fixed), or_one(graph, b.fixed)));
}

Node *with_common_factors(Graph *graph, Nodes summed, Node *term) {
  term = rewrite_with(graph, term, factored, &summed);
  // Paths that differ along one summed index may still share what moves with another.
  for (int i = 0; summed.count > 1 && i < summed.count; i++)
    term = rewrite_with(graph, term, factored, &(Nodes){summed.items + i, 1, 1});
  return term;
}

// A derivative's sum of products, times a number without indices.
typedef struct {
  Node *sum, *scale;
} ScaledSum;

static ScaledSum as_scaled_sum(Node *node) {
  bool is_scaled = node->op == OP_CHAIN && !node->args[1]->free.count;
  return is_scaled ? (ScaledSum){node->args[0], node->args[1]} : (ScaledSum){node, NULL};
}

// NULL unless they have the same ranges, and their terms share a factor.
static Node *as_one_sum(Graph *graph, ScaledSum a, ScaledSum b) {
  if (a.sum->op != OP_SUM || b.sum->op != OP_SUM || a.sum->args[ARG_LOW] != b.sum->args[ARG_LOW] ||
      a.sum->args[ARG_HIGH] != b.sum->args[ARG_HIGH])
    return NULL;
  Node *index, *first = open_reducer(graph, a.sum, &index), *second = reducer_body_at(graph, b.sum, index);
  Node *term = as_one_sum(graph, (ScaledSum){first, a.scale}, (ScaledSum){second, b.scale});
  for (int pair = 0; !term && pair < 4 && first->op == OP_CHAIN && second->op == OP_CHAIN; pair++) {
    Node *shared = first->args[pair / 2], *x = first->args[1 - pair / 2], *y = second->args[1 - pair % 2];
    if (shared != second->args[pair % 2] || x->free.count != y->free.count) continue;
    Node *both = make_binary(graph, OP_ADD, chain_of(graph, x, a.scale), chain_of(graph, y, b.scale));
    if (both->free.count == x->free.count) term = chain_of(graph, both, shared);
  }
  return term ? make_reducer(graph, OP_SUM, index, term, NULL) : NULL;
}

static Node *joined(Rewriter *rewriter, Node *node) {
  if (!node->nesting || node->op != OP_ADD || node->type != TYPE_REAL) return node;
  node = rewrite_arguments(rewriter, node);
  Node *sum = node->op == OP_ADD
                  ? as_one_sum(rewriter->graph, as_scaled_sum(node->args[0]), as_scaled_sum(node->args[1]))
                  : NULL;
  return sum ? sum : node;
}

Node *join_sums(Graph *graph, Node *node) { return rewrite_with(graph, node, joined, NULL); }
