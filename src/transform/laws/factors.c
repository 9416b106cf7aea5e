// The cheapest order for a sum of a product.
//
//   sum[j,k](a[i,j] * b[j,k] * c[k,l])   becomes   sum[k](sum[j](a[i,j] * b[j,k]) * c[k,l])
//
// Every way to split the factors in two is tried, or with many factors the cheapest pair is joined first. Each
// index is summed as soon as no other factor needs it. Factors that add no index to each other stay as written.
// A divisor is a factor too, and so is a condition around the product of a derivative.
#include <math.h>

#include "ir/linear.h"
#include "ir/prove.h"
#include "transform/laws/laws.h"

enum { MAX_SEARCHED = 8, MAX_FACTORS = 32, MAX_INDICES = 64 };
// A smaller sum keeps the order it was written in. To store a partial result costs about as much as some terms.
enum { LEAST_TERMS = 1 << 16, STORAGE_TERMS = 8 };

typedef uint64_t IndexSet;

typedef struct {
  Node *value;
  IndexSet indices; // that it still depends on
} Factor;

typedef struct {
  Op op; // it multiplies or divides the whole sum
  Node *value;
} Scale;

typedef struct {
  Graph *graph;
  Nodes indices; // the summed ones first, outermost first
  int summed_count;
  double sizes[MAX_INDICES];
  LIST(Factor) factors;
  LIST(Scale) scales;
  Nodes conditions;
  Op product;
  Map compound;
  double costs[1 << MAX_SEARCHED];
  unsigned splits[1 << MAX_SEARCHED];
} Network;

static bool is_product(const Node *node) {
  return node->type == TYPE_REAL && (node->op == OP_MUL || node->op == OP_CHAIN);
}

// Which operand a sign or a number without indices scales; -1 for other nodes.
static int scaled_side(const Node *node) {
  if (node->type != TYPE_REAL) return -1;
  if (node->op == OP_NEG || (node->op == OP_DIV && !node->args[1]->free.count)) return 0;
  for (int side = 0; is_product(node) && side < 2; side++)
    if (!node->args[side]->free.count) return !side;
  return -1;
}

static Node *under_scales(Node *node) {
  for (int side; (side = scaled_side(node)) >= 0;) node = node->args[side];
  return node;
}

// Whether the node is a derivative's product under a condition. That is 0 wherever any factor is.
static bool is_masked_chain(Node *node) {
  if (node->op != OP_IFELSE || !is_constant(node->args[2], 0)) return false;
  Node *product = under_scales(node->args[1]);
  return product->op == OP_CHAIN || is_masked_chain(product);
}

// Whether a condition gives a factor indices that it lacks.
static bool is_widened_by_mask(const Node *node) {
  return node->op == OP_IFELSE && is_constant(node->args[2], 0) && node->args[1]->free.count &&
         has_index_apart(node->args[0], node->args[1]);
}

// Whether the node is a product in which no single factor has all the indices.
static bool is_compound(Network *network, Node *node) {
  static char yes, no;
  const char *known = map_get(&network->compound, node);
  if (known) return known == &yes;
  if (is_masked_chain(node)) return is_compound(network, node->args[1]);
  int scaled = scaled_side(node);
  bool divides = node->type == TYPE_REAL && node->op == OP_DIV;
  bool compound = scaled >= 0 ? is_compound(network, node->args[scaled]) : is_product(node) || divides;
  for (int side = 0; compound && scaled < 0 && side < 2; side++)
    compound = node->args[side]->free.count < node->free.count ||
               (!(divides && side) && is_compound(network, node->args[side]));
  // A reducer is too costly a factor to stay inside a sum that it does not depend on.
  for (int side = 0; node->op == OP_CHAIN && scaled < 0 && side < 2; side++)
    compound |= is_widened_by_mask(node->args[side]) ||
                (node->args[side]->nesting && node->args[side]->free.count < node->free.count);
  map_put(network->graph->context, &network->compound, node, compound ? &yes : &no);
  return compound;
}

static Node *without_scale(Network *network, Node *node) {
  bool is_second = scaled_side(node) == 1;
  Scale scale = node->op == OP_NEG ? (Scale){OP_MUL, make_real(network->graph, -1)}
                                   : (Scale){node->op, node->args[!is_second]};
  PUSH(network->graph->context, network->scales, scale);
  return node->args[is_second];
}

static IndexSet indices_of(Network *network, const Node *node) {
  IndexSet set = 0;
  FOR_EACH (index, node->free) {
    int at = nodes_add(network->graph->context, &network->indices, *index) % MAX_INDICES;
    network->sizes[at] = index_size(network->graph, *index);
    set |= (IndexSet)1 << at;
    if (at < network->summed_count)
      set |= indices_of(network, (*index)->low) | indices_of(network, (*index)->high);
  }
  return set;
}

// A condition on the summed indices goes to the smallest factor that has all its indices. Any other is a factor
// of its own.
static void mask_a_factor(Network *network, Node *condition) {
  Graph *graph = network->graph;
  Factor *chosen = NULL;
  bool moves = has_any_of(condition, (Nodes){network->indices.items, network->summed_count, 0});
  FOR_EACH (factor, network->factors) {
    if (moves && !has_index_apart(condition, factor->value) &&
        (!chosen || factor->value->free.count < chosen->value->free.count))
      chosen = factor;
  }
  Node *masked =
      make_ifelse(graph, condition, chosen ? chosen->value : make_real(graph, 1), make_real(graph, 0));
  if (chosen)
    chosen->value = masked;
  else
    PUSH(graph->context, network->factors, (Factor){masked, indices_of(network, condition)});
}

static void collect_factors(Network *network, Node *node, bool is_in_chain) {
  Context *context = network->graph->context;
  if (network->factors.count > MAX_FACTORS) return;
  bool is_split = is_compound(network, node) || (is_in_chain && is_widened_by_mask(node));
  if (!is_split) {
    PUSH(context, network->factors, (Factor){node, indices_of(network, node)});
  } else if (node->op == OP_IFELSE) {
    network->product = OP_CHAIN;
    nodes_add(context, &network->conditions, node->args[0]);
    collect_factors(network, node->args[1], true);
  } else if (scaled_side(node) >= 0) {
    collect_factors(network, without_scale(network, node), is_in_chain);
  } else if (node->op == OP_DIV) {
    collect_factors(network, node->args[0], false);
    collect_factors(network, make_binary(network->graph, OP_DIV, make_real(network->graph, 1), node->args[1]),
                    false);
  } else {
    if (node->op == OP_CHAIN) network->product = OP_CHAIN;
    collect_factors(network, node->args[0], node->op == OP_CHAIN);
    collect_factors(network, node->args[1], node->op == OP_CHAIN);
  }
}

static double size_of(const Network *network, IndexSet set) {
  double size = 1;
  for (int at = 0; at < network->indices.count; at++) size *= set >> at & 1 ? network->sizes[at] : 1;
  return size;
}

static IndexSet used_by(const Network *network, uint64_t factors) {
  IndexSet set = 0;
  for (int i = 0; i < network->factors.count; i++)
    set |= factors >> i & 1 ? network->factors.items[i].indices : 0;
  return set;
}

// What the product of these factors depends on, once the indices that only they have are summed.
static IndexSet kept_by(const Network *network, uint64_t factors) {
  IndexSet summed = ((IndexSet)1 << network->summed_count) - 1;
  return used_by(network, factors) & (~summed | used_by(network, ~factors));
}

static Factor summed_to(const Network *network, Factor factor, IndexSet kept) {
  for (int at = network->summed_count - 1; at >= 0; at--)
    if ((factor.indices & ~kept) >> at & 1)
      factor.value = make_reducer(network->graph, OP_SUM, network->indices.items[at], factor.value, NULL);
  return (Factor){factor.value, kept};
}

// A divisor that adds no index costs no more than its reciprocal, which could overflow.
static bool stays_a_divisor(const Network *network, Factor factor, Factor other) {
  return network->product == OP_MUL && factor.value->op == OP_DIV && is_constant(factor.value->args[0], 1) &&
         !(factor.indices & ~other.indices);
}

static Factor joined(const Network *network, Factor a, Factor b, IndexSet kept) {
  Node *product =
      stays_a_divisor(network, b, a)   ? make_binary(network->graph, OP_DIV, a.value, b.value->args[1])
      : stays_a_divisor(network, a, b) ? make_binary(network->graph, OP_DIV, b.value, a.value->args[1])
                                       : make_binary(network->graph, network->product, a.value, b.value);
  return summed_to(network, (Factor){product, a.indices | b.indices}, kept);
}

// Of equal orders, the one that nests reducers least leaves inner sums that other statements can share.
static double cost_of_joining(const Network *network, uint64_t first, uint64_t second) {
  IndexSet both = kept_by(network, first) | kept_by(network, second), kept = kept_by(network, first | second);
  bool nests = false;
  for (int i = 0; i < network->factors.count; i++)
    nests |= (first | second) >> i & 1 && network->factors.items[i].value->nesting;
  return size_of(network, both) * (nests ? 1.5 : 1) + (both != kept) * STORAGE_TERMS * size_of(network, kept);
}

static Factor build(const Network *network, unsigned factors) {
  unsigned first = network->splits[factors];
  if (!first)
    return summed_to(network, network->factors.items[__builtin_ctz(factors)], kept_by(network, factors));
  return joined(network, build(network, first), build(network, factors & ~first), kept_by(network, factors));
}

static Node *best_of_all_orders(Network *network) {
  unsigned all = (1U << network->factors.count) - 1;
  for (unsigned factors = 1; factors <= all; factors++) {
    unsigned lowest = factors & -factors;
    network->costs[factors] = factors == lowest ? 0 : INFINITY;
    for (unsigned first = (factors - 1) & factors; first; first = (first - 1) & factors) {
      if (!(first & lowest)) continue;
      unsigned second = factors & ~first;
      double cost = network->costs[first] + network->costs[second] + cost_of_joining(network, first, second);
      if (cost >= network->costs[factors] && network->splits[factors]) continue;
      network->costs[factors] = cost;
      network->splits[factors] = first;
    }
  }
  return build(network, all).value;
}

static void join_cheapest_pair(Network *network) {
  int count = network->factors.count, best = 1;
  double least = INFINITY;
  for (int pair = 0; pair < count * count; pair++) {
    if (pair / count >= pair % count) continue;
    uint64_t first = (uint64_t)1 << pair / count, second = (uint64_t)1 << pair % count;
    double growth = size_of(network, kept_by(network, first | second)) -
                    size_of(network, used_by(network, first)) - size_of(network, used_by(network, second));
    if (growth >= least) continue;
    least = growth;
    best = pair;
  }
  Factor *a = &network->factors.items[best / count], *b = &network->factors.items[best % count];
  *a = joined(network, *a, *b, kept_by(network, (uint64_t)1 << best / count | (uint64_t)1 << best % count));
  *b = network->factors.items[--network->factors.count];
}

// Opens the sums that stand directly inside each other, as long as no range depends on another of them.
static Node *open_sums(Network *network, Node *node) {
  for (Node *sum, *index; (sum = under_scales(node))->op == OP_SUM && sum->type == TYPE_REAL;) {
    FOR_EACH (outer, network->indices) {
      if (depends_on(sum->args[ARG_LOW], *outer) || depends_on(sum->args[ARG_HIGH], *outer)) return node;
    }
    while (node != sum) node = without_scale(network, node);
    node = open_reducer(network->graph, sum, &index);
    PUSH(network->graph->context, network->indices, index);
  }
  return node;
}

// A sum of equal terms, as the gradient of an offset has, is a product. NULL unless the nest has one.
static Node *as_multiple(Graph *graph, Node *sum) {
  Node *index, *term = open_reducer(graph, sum, &index);
  Node *inner = term->op == OP_SUM ? as_multiple(graph, term) : NULL;
  if (depends_on(term, index)) return inner ? make_reducer(graph, OP_SUM, index, inner, NULL) : NULL;
  Node *count = int_subtract(graph, index->high, index->low);
  return make_ifelse(graph, BINARY(count, GT, make_int(graph, 0)),
                     BINARY(make_unary(graph, OP_REAL, count), MUL, term), make_real(graph, 0));
}

static Node *ordered(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  if (!node->nesting) return node;
  if (node->op != OP_SUM || node->type != TYPE_REAL) return rewrite_arguments(rewriter, node);
  Node *product = as_multiple(graph, node);
  if (product) return rewrite(rewriter, product);
  Network network = {.graph = graph, .product = OP_MUL};
  Node *term = open_sums(&network, node);
  term = with_common_factors(graph, network.indices, term);
  network.summed_count = network.indices.count;
  collect_factors(&network, term, false);
  FOR_EACH (condition, network.conditions) {
    mask_a_factor(&network, *condition);
  }
  bool fits = network.factors.count >= 2 && network.factors.count <= MAX_FACTORS &&
              network.indices.count < MAX_INDICES &&
              size_of(&network, used_by(&network, ~(uint64_t)0)) >= LEAST_TERMS;
  Node *has_terms = NULL;
  for (int at = 0; at < network.summed_count; at++) {
    const Node *index = network.indices.items[at];
    fits &= depends_on(term, index);
    Node *own = BINARY(index->low, LT, index->high);
    if (!own->known && !proves_condition(graph, own, true))
      has_terms = has_terms ? BINARY(has_terms, AND, own) : own;
  }
  if (!fits) return rewrite_arguments(rewriter, node);
  FOR_EACH (factor, network.factors) {
    factor->value = rewrite(rewriter, factor->value);
  }
  while (network.factors.count > MAX_SEARCHED) join_cheapest_pair(&network);
  Node *result = best_of_all_orders(&network);
  for (int i = network.scales.count - 1; i >= 0; i--) {
    Scale scale = network.scales.items[i];
    result = make_binary(graph, scale.op, result, rewrite(rewriter, scale.value));
  }
  // Over an empty range, an infinite factor must not turn the 0 into NaN.
  bool is_safe = network.product == OP_CHAIN || !has_terms || (result->op == OP_SUM && !network.scales.count);
  return is_safe ? result : make_ifelse(graph, has_terms, result, make_real(graph, 0));
}

Node *order_factors(Graph *graph, Node *node) { return rewrite_with(graph, node, ordered, NULL); }
