#include "schedule/analysis/quick_term.h"

#include <math.h>

#include "schedule/analysis/work.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { MAX_FACTORS = 16 };
// The reciprocal of a larger float32 could be flushed to 0.
#define LARGEST_DIVISOR 0x1p124

typedef struct {
  Graph *graph;
  Nodes varying;
  bool has_operands;
  unsigned checks_operands;
  bool sees_negative_zero;
  Map done;
} Quickener;

typedef struct {
  Node *fixed; // the product of the factors that do not vary; may be NULL
  Nodes factors;
} Product;

static Product product_of(Quickener *q, Node *node, bool may_regroup);

static bool varies(const Quickener *q, const Node *node) { return has_any_of(node, q->varying); }

static Node *times(Graph *graph, Node *a, Node *b) {
  if (!a || !b) return a ? a : b;
  if (a->op == OP_CONSTANT && b->op == OP_CONSTANT) return make_real(graph, a->value.real * b->value.real);
  if (is_constant(a, 1) || is_constant(a, -1)) return a->value.real > 0 ? b : make_unary(graph, OP_NEG, b);
  return is_constant(b, 1) ? a : make_binary(graph, OP_MUL, a, b);
}

// NaN in place of infinity, which could be lost on the way: exp(-inf) is 0.
static Node *finite_or_nan(Graph *graph, Node *node) {
  if (!node || (node->op == OP_CONSTANT && fabs(node->value.real) < 1e30)) return node;
  return make_binary(graph, OP_ADD, node, make_binary(graph, OP_SUB, node, node));
}

// The product of two factors that do not vary. NaN where it has underflowed, or nearly.
static Node *scale_of(Graph *graph, Node *a, Node *b) {
  Node *product = times(graph, a, b), *zero = make_real(graph, 0);
  if (!a || !b ||
      (a->op == OP_CONSTANT && fabs(a->value.real) >= 0x1p-10) !=
          (b->op == OP_CONSTANT && fabs(b->value.real) >= 0x1p-10))
    return product;
  if (product->op == OP_CONSTANT) return fabs(product->value.real) > 1e-30 ? product : make_real(graph, NAN);
  Node *is_lost = make_binary(
      graph, OP_AND,
      make_binary(graph, OP_EQ, make_binary(graph, OP_MUL, product, make_real(graph, 0x1p-53)), zero),
      make_binary(graph, OP_AND, make_binary(graph, OP_NE, a, zero), make_binary(graph, OP_NE, b, zero)));
  return make_ifelse(graph, is_lost, make_real(graph, NAN), product);
}

static Node *multiply_out(Graph *graph, Product product) {
  Node *total = NULL;
  FOR_EACH (factor, product.factors) {
    total = times(graph, total, *factor);
  }
  total = times(graph, finite_or_nan(graph, product.fixed), total);
  return total ? total : make_real(graph, 1);
}

static Product joined(Graph *graph, Product a, Product b) {
  Product product = {scale_of(graph, a.fixed, b.fixed), nodes_without(graph->context, a.factors, NULL)};
  FOR_EACH (factor, b.factors) {
    PUSH(graph->context, product.factors, *factor);
  }
  if (product.factors.count <= MAX_FACTORS) return product;
  return (Product){product.fixed, nodes_with(graph->context, (Nodes){0},
                                             multiply_out(graph, (Product){NULL, product.factors}))};
}

static Product single(Quickener *q, Node *node) {
  return (Product){NULL, nodes_with(q->graph->context, (Nodes){0}, node)};
}
static Node *quick(Quickener *q, Node *node) {
  return varies(q, node) ? multiply_out(q->graph, product_of(q, node, false)) : node;
}

// The largest size of a node whose operands are plain.
static double size_bound(const Node *node, int depth) {
  if (node->op == OP_VARIABLE && !node->known && node->type == TYPE_REAL) return OPERAND_LIMIT;
  if (node->op == OP_CONSTANT) return fabs(number_real(node->value));
  if (depth > 6) return INFINITY;
  if (node->op == OP_ABS || node->op == OP_NEG) return size_bound(node->args[0], depth + 1);
  if (node->op != OP_ADD && node->op != OP_SUB && node->op != OP_MUL) return INFINITY;
  double a = size_bound(node->args[0], depth + 1), b = size_bound(node->args[1], depth + 1);
  return node->op == OP_MUL ? a * b : a + b;
}

// Without a negation, which would be an instruction of its own.
static Product signed_sum(Quickener *q, Op op, Node *left, Node *right) {
  Graph *graph = q->graph;
  if (right->op == OP_NEG) return signed_sum(q, op == OP_ADD ? OP_SUB : OP_ADD, left, right->args[0]);
  if (left->op != OP_NEG) return single(q, make_binary(graph, op, left, right));
  if (op == OP_ADD) return single(q, make_binary(graph, OP_SUB, right, left->args[0]));
  return (Product){make_real(graph, -1), single(q, make_binary(graph, OP_ADD, left->args[0], right)).factors};
}

// In a derivative, a sum of two products gives up the factors that they share: 2*t*r - t*t*r*r is t*r*(2 -
// t*r).
static Product sum_of(Quickener *q, Node *node, bool may_regroup) {
  Graph *graph = q->graph;
  Product a = product_of(q, node->args[0], may_regroup), b = product_of(q, node->args[1], may_regroup),
          common = {0}, rest = {a.fixed, {0}};
  b.factors = nodes_without(graph->context, b.factors, NULL);
  FOR_EACH (factor, a.factors) {
    int at = may_regroup ? nodes_find(&b.factors, *factor) : -1;
    PUSH(graph->context, *(at < 0 ? &rest.factors : &common.factors), *factor);
    if (at >= 0) b.factors.items[at] = b.factors.items[--b.factors.count];
  }
  Node *shared = multiply_out(graph, common);
  // In the same order, what is left of the second product may be the shared node once more.
  if (b.factors.count == 2 && common.factors.count == 2 && b.factors.items[0] == common.factors.items[1])
    b.factors = nodes_with(graph->context, single(q, b.factors.items[1]).factors, b.factors.items[0]);
  Node *left = varies(q, node->args[0]) ? multiply_out(graph, rest) : node->args[0];
  Node *right = varies(q, node->args[1]) ? multiply_out(graph, b) : node->args[1];
  Product sum = signed_sum(q, node->op, left, right);
  return common.factors.count ? joined(graph, single(q, shared), sum) : sum;
}

static Product quotient_of(Quickener *q, Node *node, bool may_regroup) {
  Graph *graph = q->graph;
  Node *divisor = node->args[1];
  Product inverse = {make_binary(graph, OP_DIV, make_real(graph, 1), divisor), {0}};
  if (varies(q, divisor)) {
    if (!q->has_operands || size_bound(divisor, 0) > LARGEST_DIVISOR) return single(q, node);
    q->checks_operands |= CHECKS_SIZES;
    inverse = single(q, make_unary(graph, OP_RECIPROCAL, divisor));
  }
  return joined(graph, product_of(q, node->args[0], may_regroup), inverse);
}

Node *without_exact_scale(Graph *graph, Node *node, double *scale) {
  Node *product = node->op == OP_PINNED ? node->args[0] : node;
  int exponent;
  *scale = 1;
  for (int side = 0; product->op == OP_MUL && side < 2; side++) {
    const Node *factor = product->args[side];
    if (factor->op != OP_CONSTANT || frexp(number_real(factor->value), &exponent) != 0.5 || exponent > 0)
      continue;
    *scale = number_real(factor->value);
    return product == node ? product->args[!side] : make_unary(graph, OP_PINNED, product->args[!side]);
  }
  return node;
}

static bool is_gap_of_pinned(const Node *node) { return node->op == OP_SUB && node->args[0]->op == OP_PINNED; }

// exp(x - peak - rest) with a multiply-add for each subtraction. The first must round x as other kernels do, so
// it takes only a power of two. The second adds no error, since the rest is tiny or does not cancel.
static Node *softmax_weight(Graph *graph, Node *gap, Node *rest) {
  double scale;
  Node *unscaled = without_exact_scale(graph, gap->args[0], &scale);
  if (scale != 1)
    gap = make_binary(graph, OP_ADD, times(graph, make_real(graph, scale), unscaled),
                      make_unary(graph, OP_NEG, gap->args[1]));
  Node *exponent = times(graph, make_real(graph, M_LOG2E), gap);
  if (rest) exponent = make_binary(graph, OP_ADD, exponent, times(graph, make_real(graph, -M_LOG2E), rest));
  return make_unary(graph, OP_EXP2, exponent);
}

// Within an exponent, an infinity that only the quick form has would go unnoticed; so only scales are moved.
static Node *exponential_of(Quickener *q, Node *exponent) {
  if (is_gap_of_pinned(exponent)) return softmax_weight(q->graph, exponent, NULL);
  if (exponent->op == OP_SUB && is_gap_of_pinned(exponent->args[0]))
    return softmax_weight(q->graph, exponent->args[0], exponent->args[1]);
  Quickener inner = {.graph = q->graph, .varying = q->varying};
  Product product = product_of(&inner, exponent, false);
  product.fixed = times(q->graph, make_real(q->graph, M_LOG2E), product.fixed);
  return make_unary(q->graph, OP_EXP2, multiply_out(q->graph, product));
}

// Only the products that differentiation made may be regrouped: the user's own keep their order.
static Product build_product(Quickener *q, Node *node, bool may_regroup) {
  Graph *graph = q->graph;
  Node **args = node->args;
  switch (node->op) {
  case OP_NEG: return joined(graph, (Product){make_real(graph, -1), {0}}, product_of(q, args[0], may_regroup));
  case OP_CHAIN: return joined(graph, product_of(q, args[0], true), product_of(q, args[1], true));
  case OP_MUL:
    if (may_regroup || !varies(q, args[0]) || !varies(q, args[1]))
      return joined(graph, product_of(q, args[0], may_regroup), product_of(q, args[1], may_regroup));
    return single(q, make_binary(graph, OP_MUL, quick(q, args[0]), quick(q, args[1])));
  case OP_MARKED_MUL: return single(q, make_binary(graph, OP_MUL, quick(q, args[0]), quick(q, args[1])));
  case OP_DIV: return quotient_of(q, node, may_regroup);
  case OP_ADD:
  case OP_SUB: return sum_of(q, node, may_regroup || (args[0]->op == OP_CHAIN && args[1]->op == OP_CHAIN));
  case OP_EXP: return single(q, exponential_of(q, args[0]));
  case OP_SQRT:
    // Under a root, another rounding of a difference near 0 would show.
    return single(q, q->has_operands || !is_never_negative(args[0])
                         ? node
                         : make_unary(graph, OP_SQRT, quick(q, args[0])));
  case OP_IFELSE: return single(q, make_ifelse(graph, args[0], quick(q, args[1]), quick(q, args[2])));
  case OP_SIGN:
    if (!q->has_operands || q->sees_negative_zero || args[0]->op != OP_SUB || args[0]->args[0]->count ||
        args[0]->args[1]->count || !varies(q, args[0]->args[0]) || !varies(q, args[0]->args[1]))
      return single(q, node);
    q->checks_operands |= CHECKS_SIZES | CHECKS_ZEROS;
    return (Product){make_real(graph, 0.5), single(q, make_unary(graph, OP_QUICK_SIGN, args[0])).factors};
  default: return single(q, node);
  }
}

static Product product_of(Quickener *q, Node *node, bool may_regroup) {
  if (!varies(q, node)) return (Product){node, {0}};
  const char *key = (const char *)node + may_regroup;
  Product *product = map_get(&q->done, key);
  if (product) return *product;
  product = NEW(q->graph->context, Product, 1);
  *product = build_product(q, node, may_regroup);
  map_put(q->graph->context, &q->done, key, product);
  return *product;
}

// Whether the node is exp(x - total - remainder), with or without a guard around the total.
static bool subtracts_under_exp(const Node *node, const Node *total) {
  const Node *exponent = node->op == OP_EXP ? node->args[0] : node;
  return node->op == OP_EXP && exponent->op == OP_SUB && exponent->args[0]->op == OP_SUB &&
         without_guard(exponent->args[0]->args[1]) == total;
}

static Node *as_if_false(Rewriter *rewriter, Node *node) {
  return node->op == OP_IFELSE && map_get(rewriter->state, node->args[0]) ? rewrite(rewriter, node->args[2])
                                                                          : rewrite_arguments(rewriter, node);
}

// A backward pass gives x + inf in place of exp(x - z) where z is -inf. The plain form is not finite there
// either, so no part of the term needs that test.
static Node *without_empty_totals(Graph *graph, Node *term) {
  Nodes nodes = outer_nodes(graph->context, just(graph->context, term));
  Map tests = {0};
  FOR_EACH (node, nodes) {
    Node **args = (*node)->args;
    if ((*node)->op == OP_IFELSE && args[0]->op == OP_EQ && is_constant(args[0]->args[1], -INFINITY) &&
        args[1]->op == OP_ADD && is_constant(args[1]->args[1], INFINITY) &&
        subtracts_under_exp(args[2], args[0]->args[0]))
      map_visit(graph->context, &tests, args[0]);
  }
  return tests.count ? rewrite_with(graph, term, as_if_false, &tests) : term;
}

static QuickTerm quicken(Quickener *q, Node *term, bool has_factor) {
  if (term->type != TYPE_REAL || !varies(q, term)) return (QuickTerm){term, NULL, false};
  Product product = product_of(q, without_empty_totals(q->graph, term), false);
  Node *factor = has_factor ? finite_or_nan(q->graph, product.fixed) : NULL;
  // Without a large factor, products in the terms could underflow.
  if (factor && product.factors.count > 1)
    factor = make_ifelse(
        q->graph,
        make_binary(q->graph, OP_LE, make_unary(q->graph, OP_ABS, factor), make_real(q->graph, OPERAND_LIMIT)),
        factor, make_real(q->graph, NAN));
  if (has_factor) product.fixed = NULL;
  return (QuickTerm){multiply_out(q->graph, product), factor, q->checks_operands};
}

QuickTerm quick_loop_term(Graph *graph, Node *term, Nodes indices, bool has_factor) {
  return quicken(&(Quickener){.graph = graph, .varying = indices}, term, has_factor);
}

QuickTerm quick_pair_term(Graph *graph, Node *term, Nodes operands) {
  Quickener q = {.graph = graph, .varying = operands, .has_operands = true};
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (item, nodes) {
    Op op = (*item)->op;
    q.sees_negative_zero |= (op == OP_DIV || op == OP_ATAN2 || op == OP_POW || op == OP_RSQRT) &&
                            varies(&q, (*item)->args[op == OP_DIV]);
  }
  return quicken(&q, term, true);
}

static Node *only_reciprocal(Context *context, Node *term) {
  Nodes nodes = nodes_under(context, term);
  Node *found = NULL;
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_IFELSE || (found && (*node)->op == OP_RECIPROCAL)) return NULL;
    if ((*node)->op == OP_RECIPROCAL) found = *node;
  }
  return found;
}

static Node *with_reciprocal(Graph *graph, Node *term, Node *reciprocal, Node *value) {
  Rewriter rewriter = {.graph = graph};
  map_put(graph->context, &rewriter.done, reciprocal, value);
  return rewrite(&rewriter, term);
}

Nodes share_division(Graph *graph, Node *first, Node *second, bool sees_range_errors) {
  Nodes addends = {0};
  Node *inverses[] = {only_reciprocal(graph->context, first), only_reciprocal(graph->context, second)};
  if (!inverses[0]) return addends;
  Node *d = inverses[0]->args[0], *e = inverses[1]->args[0], *both = times(graph, d, e);
  bool is_quotient =
      first->op == OP_MUL && first->args[1] == inverses[0] && !only_reciprocal(graph->context, first->args[0]);
  if (!sees_range_errors && (!is_quotient || size_bound(both, 0) > LARGEST_DIVISOR)) return addends;
  if (sees_range_errors && is_quotient) {
    Node *numerator =
        make_binary(graph, OP_ADD, times(graph, first->args[0], e), times(graph, second->args[0], d));
    return nodes_with(graph->context, addends, make_binary(graph, OP_DIV, numerator, both));
  }
  Node *inverse = make_unary(graph, OP_RECIPROCAL, both);
  PUSH(graph->context, addends, with_reciprocal(graph, first, inverses[0], times(graph, inverse, e)));
  PUSH(graph->context, addends, with_reciprocal(graph, second, inverses[1], times(graph, inverse, d)));
  return addends;
}

// The state gives the one value that each reciprocal multiplies, or the reciprocal itself if it has other uses.
static Node *divide_directly(Rewriter *rewriter, Node *node) {
  for (int i = 0; node->op == OP_MUL && i < 2; i++) {
    Node *inverse = node->args[i], *numerator = map_get(rewriter->state, inverse);
    if (numerator && numerator != inverse)
      return make_binary(rewriter->graph, OP_DIV, rewrite(rewriter, numerator),
                         rewrite(rewriter, inverse->args[0]));
  }
  return rewrite_arguments(rewriter, node);
}

Nodes with_direct_divisions(Graph *graph, Nodes terms) {
  Context *context = graph->context;
  Nodes nodes = nodes_under_all(context, terms), changed = {0};
  Map numerators = {0};
  FOR_EACH (node, nodes) {
    for (int i = 0; i < (*node)->count; i++) {
      Node *inverse = (*node)->args[i];
      if (inverse->op != OP_RECIPROCAL) continue;
      Node *other = (*node)->op == OP_MUL ? (*node)->args[1 - i] : inverse,
           *known = map_get(&numerators, inverse);
      map_put(context, &numerators, inverse, known && known != other ? inverse : other);
    }
  }
  Rewriter rewriter = {.graph = graph, .visit = divide_directly, .state = &numerators};
  FOR_EACH (term, terms) {
    PUSH(context, changed, rewrite(&rewriter, *term));
  }
  return changed;
}
