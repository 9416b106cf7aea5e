// Reducers over the terms whose keys pass a threshold, as in ranks, a search or a Cox model:
//
//   s[i] = sum[j if t[j] >= u[i]](e[j])
//
// becomes a sort of the keys, running results in that order, and for each i a bisection that tells how many
// pass.
#include <math.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/exponentials.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { MAX_TERM_DEPTH = 20 };

typedef struct {
  Node *index, *key, *threshold;
  Op order;             // key < threshold, or key <= threshold
  Node *term, *outside; // the latter is a factor that does not depend on the index, or NULL
  Exponential split;    // has an `own` if the term depends on the threshold's indices, and then takes its place
  Nodes axes;           // the other indices of the keys and terms
} Threshold;

static bool read_comparison(Graph *graph, Node *comparison, Threshold *found) {
  Op op = comparison->op;
  if (op < OP_LT || op > OP_GE || comparison->nesting) return false;
  int side = depends_on(comparison->args[1], found->index);
  found->key = comparison->args[side], found->threshold = comparison->args[!side];
  // A condition on the index itself is a range.
  if (!found->key->has_load || !depends_on(found->key, found->index) ||
      depends_on(found->threshold, found->index) || !has_index_apart(found->threshold, found->key) ||
      found->key->type == TYPE_BOOL)
    return false;
  if ((op == OP_GT || op == OP_GE) != side) {
    found->key = reversed_key(graph, found->key);
    found->threshold = reversed_key(graph, found->threshold);
  }
  found->order = op == OP_LT || op == OP_GT ? OP_LT : OP_LE;
  return true;
}

// Finds the comparison, and sorts the factors that a derivative has put around it.
static void read_factors(Graph *graph, Node *node, Node *neutral, bool is_sum, Threshold *found) {
  if (is_sum && (node->op == OP_INT || node->op == OP_REAL) && node->args[0]->type == TYPE_BOOL)
    node = make_ifelse(graph, node->args[0], cast(graph, make_int(graph, 1), node->type), neutral);
  if (!found->order && node->op == OP_IFELSE && equals_constant(node->args[2], neutral) &&
      read_comparison(graph, node->args[0], found)) {
    Rewriter decided = {.graph = graph};
    map_put(graph->context, &decided.done, node->args[0], make_bool(graph, true));
    read_factors(graph, simplify(graph, rewrite(&decided, node->args[1])), neutral, is_sum, found);
  } else if (is_sum && node->op == OP_CHAIN && depends_on(node, found->index) && node->free.count > 1) {
    read_factors(graph, node->args[0], neutral, is_sum, found);
    read_factors(graph, node->args[1], neutral, is_sum, found);
  } else if (is_sum && node->type == TYPE_REAL && node->free.count && !depends_on(node, found->index)) {
    found->outside = chain_of(graph, found->outside, node);
  } else {
    found->term = chain_of(graph, found->term, node);
  }
}

static bool read_term(Graph *graph, Node *reducer, Threshold *found) {
  Node *body = open_reducer(graph, reducer, &found->index);
  if (body->nesting || body->depth > MAX_TERM_DEPTH) return false;
  read_factors(graph, body, empty_reduction(graph, reducer->op, reducer->type), reducer->op == OP_SUM, found);
  if (!found->order) return false;
  if (!found->term) found->term = make_real(graph, 1);
  Nodes steps = {0};
  FOR_EACH (index, found->threshold->free) {
    if (!depends_on(found->key, *index)) PUSH(graph->context, steps, *index);
  }
  Exponential split;
  if (reducer->op == OP_SUM && split_exponential(graph, found->term, found->index, steps, &split)) {
    found->split = split;
    found->term = BINARY(split.weight, ADD, split.own);
  }
  FOR_EACH (index, reducer->free) {
    if (depends_on(found->key, *index) || depends_on(found->term, *index))
      PUSH(graph->context, found->axes, *index);
  }
  return !can_fault(graph->context, just(graph->context, body));
}

// How many of the sorted keys pass.
static Node *count_passing(Algebra *algebra, const Threshold *found, Node *key, Node *rank) {
  Graph *graph = algebra->graph;
  Node *passed = count_by_bisection(graph, rank, make_binary(graph, found->order, key, found->threshold));
  bool fits = are_dense(passed->free) && passed->free.count < RICCI_MAX_RANK &&
              8 * indices_size(graph, passed->free) <= algebra->room;
  return fits ? define_over(algebra, "passed", passed->free, passed) : passed;
}

// A count needs only the keys.
static Node *counted_by_bisection(Algebra *algebra, const Threshold *found) {
  Graph *graph = algebra->graph;
  Node *rank = make_index(graph, "rank", make_int(graph, 0), found->index->high);
  Node *key = define_over(algebra, "keys", nodes_with(graph->context, found->axes, rank),
                          make_reducer(graph, OP_SMALLEST, found->index, found->key, rank));
  return cast(graph, count_passing(algebra, found, key, rank), found->term->type);
}

typedef struct {
  Algebra *algebra;
  Nodes axes;
  Node *index, *rank, *position; // of a key as it stood, in their order, and the first from the second
  Node *taken, *earlier;         // a number of keys, and a rank below that
} Order;

static Node *in_order(const Order *order, Node *term) {
  Graph *graph = order->algebra->graph;
  Node *read = define_over(order->algebra, "terms", nodes_with(graph->context, order->axes, order->rank),
                           substitute_one(graph, term, order->index, order->position));
  return substitute_one(graph, read, order->rank, order->earlier);
}

static Node *running(Op op, Node *term, void *state) {
  const Order *order = state;
  Graph *graph = order->algebra->graph;
  return define_over(order->algebra, "running", nodes_with(graph->context, order->axes, order->taken),
                     make_reducer(graph, op, order->earlier, term, NULL));
}

static Node *by_bisection(Algebra *algebra, Op op, const Threshold *found) {
  Graph *graph = algebra->graph;
  Node *zero = make_int(graph, 0), *count = found->index->high, *rank = make_index(graph, "rank", zero, count);
  Nodes axes = nodes_with(graph->context, nodes_without(graph->context, found->key->free, found->index), rank);
  Node *position = define_over(algebra, "order", axes,
                               make_reducer(graph, OP_ARGSMALLEST, found->index, found->key, rank)),
       *key = define_over(algebra, "keys", axes, substitute_one(graph, found->key, found->index, position)),
       *taken = make_index(graph, "taken", zero, int_offset(graph, count, 1));
  Order order = {
      algebra, found->axes, found->index, rank, position, taken, make_index(graph, "rank", zero, taken)};
  Exponential split = found->split;
  if (split.own) split.own = in_order(&order, split.own), split.weight = in_order(&order, split.weight);
  Node *results = split.own ? sum_by_running_results(graph, &split, BINARY(taken, GT, zero), running, &order)
                            : running(op, in_order(&order, found->term), &order);
  return substitute_one(graph, results, taken, count_passing(algebra, found, key, rank));
}

static Node *sorted(Rewriter *rewriter, Node *original) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!original->nesting) return original;
  Node *node = rewrite_arguments(rewriter, original);
  Threshold found = {0};
  if (!merges_with_itself(node->op) || !is_constant(node->args[ARG_LOW], 0) || !node->args[ARG_HIGH]->known ||
      node->args[ARG_HIGH]->is_capacity || !read_term(graph, node, &found))
    return node;
  double thresholds = 1;
  FOR_EACH (index, node->free) {
    if (nodes_find(&found.axes, *index) < 0 && depends_on(found.threshold, *index))
      thresholds *= index_size(graph, *index);
  }
  bool counts = node->op == OP_SUM && is_constant(found.term, 1);
  double key_bytes = !counts                        ? 16 << (found.split.own != NULL)
                     : found.key->type == TYPE_REAL ? dtype_size(algebra->real)
                                                    : 8;
  bool fits = are_dense(found.axes) && found.axes.count < RICCI_MAX_RANK - 2 &&
              key_bytes * indices_size(graph, found.axes) * index_size(graph, found.index) <= algebra->room;
  double pairs = thresholds * indices_size(graph, found.axes) * index_size(graph, found.index);
  bool pays = sorting_pays(algebra, index_size(graph, found.index), thresholds, pairs);
  if (!fits || !pays) return node;
  return chain_of(graph, found.outside,
                  counts ? counted_by_bisection(algebra, &found) : by_bisection(algebra, node->op, &found));
}

Statements reduce_in_sorted_order(Algebra *algebra, Statements statements) {
  return rewrite_outside_scans(algebra, statements, sorted, algebra);
}
