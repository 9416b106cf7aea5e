// A term is followed down to the conditions under which it counts, and each of those to the differences that it
// bounds:
//
//   w[j] * ifelse(sqrt(dx^2 + dy^2) < r, e, 0)   gives   |dx| <= r and |dy| <= r, if all of w is finite
//   dx = g - L * round(g / L)                    gives   that bound on g, up to a multiple of L
#include "schedule/analysis/cutoff.h"

#include <math.h>

#include "schedule/analysis/work.h"
#include "transform/lower.h"

// With fewer, sorting the points and visiting the cells take longer than all pairs do.
enum { LEAST_POINTS = 1024, LEAST_ROWS = 64, LEAST_CPU_PAIRS = 1 << 21, LEAST_GPU_PAIRS = 1 << 26 };

typedef struct {
  Graph *graph;
  Cutoff *cutoff;
  double affordable; // evaluations of an expression, next to the pairs
  GapSearch gaps;
} Search;

Node *largest_of_all(Graph *graph, Node *node) {
  for (Nodes indices = node->free; indices.count; indices.count--)
    node = make_reducer(graph, OP_MAXIMUM, indices.items[indices.count - 1], node, NULL);
  return node;
}

// An expression without indices that the size of the node never exceeds; NULL if none is cheap.
static Node *size_bound(Search *search, Node *node) {
  Graph *graph = search->graph;
  node = bare(node);
  if (node->type != TYPE_REAL || is_exhausted(&search->gaps)) return NULL;
  if (!node->nesting && indices_size(graph, node->free) <= search->affordable &&
      !can_fault(graph->context, just(graph->context, node)))
    return largest_of_all(graph, make_unary(graph, OP_ABS, node));
  Op op = node->op;
  bool is_pair = op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_MIN || op == OP_MAX;
  bool is_scaled = op == OP_DIV && !node->args[1]->free.count;
  if (!is_pair && !is_scaled && op != OP_NEG && op != OP_ABS) return NULL;
  Node *first = size_bound(search, node->args[0]);
  if (!first || node->count == 1) return first;
  Node *second = size_bound(search, node->args[1]);
  return second ? make_binary(graph, op == OP_SUB ? OP_ADD : op == OP_MIN ? OP_MAX : op, first, second) : NULL;
}

static bool require_finite(Search *search, Node *node) {
  Node *bound = size_bound(search, node), **all = &search->cutoff->must_be_finite;
  if (bound) *all = make_binary(search->graph, OP_MAX, *all, bound);
  return bound != NULL;
}

// ---- From a condition to differences ----

// For a product or a quotient by a number without indices: the other operand, and what its limit is multiplied
// by.
static Node *unscaled(Graph *graph, Node *node, Node **factor) {
  for (int side = node->op == OP_DIV; (node->op == OP_MUL || node->op == OP_DIV) && side < 2; side++) {
    if (node->args[side]->free.count) continue;
    *factor = node->op == OP_DIV ? node->args[side]
                                 : make_binary(graph, OP_DIV, make_real(graph, 1), node->args[side]);
    return node->args[!side];
  }
  return NULL;
}

// Notes what follows from |node| <= limit.
static void bound_size(Search *search, Node *node, Node *limit) {
  Graph *graph = search->graph;
  Node *factor, *inner = unscaled(graph, bare(node), &factor);
  Gap gap = {.reach = limit};
  if (inner)
    bound_size(search, inner, make_binary(graph, OP_MUL, limit, make_unary(graph, OP_ABS, factor)));
  else if (is_gap(&search->gaps, node, &gap))
    PUSH(graph->context, search->cutoff->gaps, gap);
}

// Notes what follows from node <= limit, for a node that is never negative. Returns whether it is that.
static bool bound_distance(Search *search, Node *node, Node *limit) {
  Graph *graph = search->graph;
  node = bare(node);
  Node **args = node->args, *factor, *inner;
  if (node->type != TYPE_REAL || is_exhausted(&search->gaps)) return false;
  if (node->op == OP_ABS || (node->op == OP_MUL && args[0] == args[1])) {
    bound_size(search, args[0], node->op == OP_ABS ? limit : make_unary(graph, OP_SQRT, limit));
    return true;
  }
  if (node->op == OP_HYPOT) {
    bound_size(search, args[0], limit);
    bound_size(search, args[1], limit);
    return true;
  }
  // What may be negative is so only where the root of this is NaN.
  if (!node->free.count) return require_finite(search, make_unary(graph, OP_SQRT, node));
  if ((inner = unscaled(graph, node, &factor)))
    return require_finite(search, make_unary(graph, OP_RSQRT, factor)) &&
           bound_distance(search, inner, make_binary(graph, OP_MUL, limit, factor));
  if (node->op == OP_SQRT) return bound_distance(search, args[0], make_binary(graph, OP_MUL, limit, limit));
  return (node->op == OP_ADD || node->op == OP_MAX) && bound_distance(search, args[0], limit) &&
         bound_distance(search, args[1], limit);
}

static void bound_by_condition(Search *search, Node *condition, bool truth) {
  Op op = condition->op;
  Cutoff *cutoff = search->cutoff;
  if (op == OP_NOT) bound_by_condition(search, condition->args[0], !truth);
  for (int side = 0; op == (truth ? OP_AND : OP_OR) && side < 2 && !is_exhausted(&search->gaps); side++)
    bound_by_condition(search, condition->args[side], truth);
  if (op < OP_LT || op > OP_GE) return;
  int lesser = (op == OP_LT || op == OP_LE) != truth, earlier = cutoff->gaps.count;
  Node *limit = size_bound(search, condition->args[!lesser]), *required = cutoff->must_be_finite;
  bool holds = limit && bound_distance(search, condition->args[lesser], limit) && cutoff->gaps.count > earlier;
  // A comparison with NaN is false, so its negation lets distant terms count.
  Nodes parts = holds && !truth ? nodes_under(search->graph->context, condition->args[lesser]) : (Nodes){0};
  FOR_EACH (part, parts) {
    if ((*part)->op == OP_LOAD && (*part)->type == TYPE_REAL) holds = holds && require_finite(search, *part);
  }
  for (int i = earlier; holds && !truth && i < cutoff->gaps.count; i++)
    holds = require_finite(search, cutoff->gaps.items[i].row) &&
            require_finite(search, cutoff->gaps.items[i].point);
  if (!holds) cutoff->gaps.count = earlier, cutoff->must_be_finite = required;
}

// ---- From a term to conditions ----

static bool equals(Node *node, Number number) {
  return node->op == OP_CONSTANT && number_real(node->value) == number_real(number);
}

// Conditions that hold wherever the node differs from `neutral`.
static Nodes conditions_of(Search *search, Node *node, Number neutral) {
  Graph *graph = search->graph;
  Context *context = graph->context;
  node = bare(node);
  Node **args = node->args;
  Nodes found = {0};
  if (is_exhausted(&search->gaps)) return found;
  for (int branch = 1; node->op == OP_IFELSE && branch <= 2; branch++)
    if (equals(args[3 - branch], neutral))
      return nodes_with(context, conditions_of(search, args[branch], neutral),
                        branch == 1 ? args[0] : make_unary(graph, OP_NOT, args[0]));
  if (number_real(neutral) != 0) return found;
  if (node->type == TYPE_BOOL) return just(context, node);
  Op op = node->op;
  if (op == OP_NEG || op == OP_REAL || op == OP_INT) return conditions_of(search, args[0], neutral);
  if (op == OP_ADD || op == OP_SUB || op == OP_IFELSE) {
    Nodes first = conditions_of(search, args[node->count - 2], neutral),
          second = first.count ? conditions_of(search, args[node->count - 1], neutral) : found;
    FOR_EACH (condition, first) {
      if (nodes_find(&second, *condition) >= 0) PUSH(context, found, *condition);
    }
  }
  for (int side = 0; (op == OP_CHAIN || op == OP_MUL || op == OP_DIV) && side < 2 - (op == OP_DIV); side++) {
    Nodes own = conditions_of(search, args[side], neutral);
    Node *factor = op == OP_DIV ? make_binary(graph, OP_DIV, make_real(graph, 1), args[1]) : args[!side];
    if (own.count && (op == OP_CHAIN || node->type == TYPE_INT || require_finite(search, factor)))
      found = nodes_joined(context, found, own);
  }
  return found;
}

// The state is the condition under which the term is one of the reducer's.
static Node *checked_within(Rewriter *rewriter, Node *original) {
  Node *node = original->has_load ? rewrite_arguments(rewriter, original) : original, **args = node->args;
  if (node->op != OP_CHECKED || is_constant(args[2], 0)) return node;
  Node *active = make_binary(rewriter->graph, OP_AND, args[2], rewriter->state);
  return make_op(rewriter->graph, OP_CHECKED, (Node *[]){args[0], args[1], active, args[3]});
}

// A range such as j < i becomes a condition on all points, if the term can be read for all of them.
static bool open_over_all_points(Graph *graph, Node *reducer, Cutoff *cutoff) {
  Node *index;
  cutoff->term = open_reducer(graph, reducer, &index);
  cutoff->index = index;
  if (has_known_range(index) && is_constant(index->low, 0)) return !index->high->is_capacity;
  Interval interval = interval_of(graph, index);
  if (index->low->has_load || index->high->has_load || interval.is_capacity || interval.least < 0 ||
      !(interval.most < INT32_MAX))
    return false;
  // The last point, which j < i never reaches, is a row. With it the rows can take the order of the points.
  for (int64_t more = 1; more >= 0; more--) {
    Node *all = make_index(graph, index->name, make_int(graph, 0),
                           make_parameter(graph, (int64_t)interval.most + 1 + more));
    Node *term = reducer_body_at(graph, reducer, all);
    if (with_safe_reads(graph, term, all) != term) continue;
    Node *within = make_bool(graph, true);
    if (!is_constant(index->low, 0)) within = make_binary(graph, OP_LE, index->low, all);
    if (!index->high->known || index->high->value.integer < known_size(all))
      within = make_binary(graph, OP_AND, within, make_binary(graph, OP_LT, all, index->high));
    cutoff->index = all;
    cutoff->term = make_ifelse(graph, within, rewrite_with(graph, term, checked_within, within),
                               empty_reduction(graph, reducer->op, reducer->type));
    return true;
  }
  return false;
}

bool find_cutoff(const Scheduler *scheduler, Node *reducer, Cutoff *cutoff) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  if (!merges_with_itself(reducer->op) || !has_dense_results(reducer)) return false;
  double points = term_count(graph, reducer), results = indices_size(graph, reducer->free);
  if (points + 1 < LEAST_POINTS || points >= INT32_MAX || results < LEAST_ROWS ||
      !has_operation(context, just(context, reducer), OP_SUB))
    return false;
  Nodes nodes = nodes_under(context, reducer);
  bool compares = false;
  FOR_EACH (node, nodes) {
    compares |= (*node)->op >= OP_LT && (*node)->op <= OP_GE && (*node)->args[0]->type == TYPE_REAL;
  }
  *cutoff = (Cutoff){.must_be_finite = make_real(graph, 0)};
  if (!compares || !open_over_all_points(graph, reducer, cutoff)) return false;
  cutoff->term = unroll_reducers(graph, cutoff->term);
  Search search = {graph, cutoff, results * points / LEAST_ROWS, {graph, cutoff->index, 0}};
  Nodes conditions =
            conditions_of(&search, cutoff->term, empty_reduction(graph, reducer->op, reducer->type)->value),
        seen = {0};
  FOR_EACH (condition, conditions) {
    if (nodes_find(&seen, *condition) < 0) bound_by_condition(&search, *condition, true);
    PUSH(context, seen, *condition);
  }
  Nodes rows;
  if (!find_rows_and_batch(context, cutoff->gaps, cutoff->index, &rows, &cutoff->batch)) return false;
  FOR_EACH (gap, cutoff->gaps) {
    bool reads_more = !reducer->args[ARG_HIGH]->known || !is_constant(reducer->args[ARG_LOW], 0);
    if (reads_more && can_fault(context, sides_of(context, gap))) return false;
  }
  double pairs = indices_size(graph, rows) * indices_size(graph, cutoff->batch) * points;
  return cutoff->gaps.count && cutoff->gaps.count <= MAX_CELL_AXES && indices_size(graph, rows) >= LEAST_ROWS &&
         pairs >= (scheduler->target->is_gpu ? LEAST_GPU_PAIRS : LEAST_CPU_PAIRS);
}
