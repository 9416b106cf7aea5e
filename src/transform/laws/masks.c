// Masks as bounds, so that what they leave out is never computed.
//
//   sum[j](ifelse(j <= i, e, 0))         becomes   sum[j <= i](e)
//   sum[j if div(j, 64) == b](e)         becomes   sum[64 * b <= j < 64 * b + 64](e)
//   prod[j](ifelse(j == i, 1, e))        becomes   prod[j < i](e) * prod[j > i](e)
//   sum[j < n[s]](x[start[s] + j] * e)   becomes   sum[start[s] <= j < start[s] + n[s]](x[j] * e)
//
// The last form lets the rows of a ragged tensor share their reads, as a band of one large matrix.
#include <math.h>
#include <stdlib.h>

#include "ir/linear.h"
#include "ir/prove.h"
#include "ir/rows.h"
#include "transform/laws/equalities.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// A shorter range is better off whole, with a fixed length.
enum { LEAST_MASKED_RANGE = 48, MAX_MASK_DEPTH = 8 };
// The gradient of a shorter product is written out, and so computes each term once.
enum { LEAST_PRODUCT_RANGE = 17 };

static Nodes common_to(Context *context, Nodes a, Nodes b) {
  Nodes common = {0};
  FOR_EACH (node, a) {
    if (nodes_find(&b, *node) >= 0) PUSH(context, common, *node);
  }
  return common;
}

// Integers that are at least 0 wherever the node differs from `neutral`.
static Nodes support_of(Graph *graph, Node *node, double neutral, int depth) {
  Nodes facts = {0};
  Node **args = node->args;
  if (depth > MAX_MASK_DEPTH) return facts;
  for (int branch = 1; node->op == OP_IFELSE && branch <= 2; branch++) {
    if (!is_constant(args[3 - branch], neutral)) continue;
    facts = support_of(graph, args[branch], neutral, depth + 1);
    add_facts(graph, &facts, args[0], branch == 1);
    return facts;
  }
  if (node->op == OP_PINNED) return support_of(graph, args[0], neutral, depth);
  if (neutral != 0) return facts;
  bool by_number = node->op == OP_MUL || node->op == OP_DIV;
  for (int side = node->op == OP_DIV; by_number && side < 2; side++) {
    double number = number_real(args[side]->value);
    if (args[side]->known && isfinite(number) && number != 0)
      return support_of(graph, args[!side], 0, depth + 1);
  }
  if (node->op == OP_NEG) return support_of(graph, args[0], 0, depth);
  if (node->op == OP_EXP && is_finite_shift(args[0]))
    return support_of(graph, args[0]->args[0], -INFINITY, depth);
  if (node->op == OP_SUM) {
    Nodes inner = support_of(graph, args[ARG_BODY], 0, depth + 1);
    FOR_EACH (fact, inner) {
      if (!depends_on(*fact, canonical_index(graph, node->tag))) PUSH(graph->context, facts, *fact);
    }
    return facts;
  }
  if (node->op != OP_CHAIN && node->op != OP_ADD && node->op != OP_SUB) return facts;
  return (node->op == OP_CHAIN ? nodes_joined : common_to)(
      graph->context, support_of(graph, args[0], 0, depth + 1), support_of(graph, args[1], 0, depth + 1));
}

bool is_masked(Graph *graph, Node *node) {
  Nodes facts = support_of(graph, node, 0, 0);
  FOR_EACH (fact, facts) {
    if ((*fact)->free.count > 1) return true;
  }
  return false;
}

// The state holds the facts that are now true.
static Node *decided(Rewriter *rewriter, Node *node) {
  for (int truth = 0; truth < 2 && node->op >= OP_LT && node->op <= OP_NE; truth++) {
    Nodes facts = {0};
    add_facts(rewriter->graph, &facts, node, truth);
    if (facts.count &&
        common_to(rewriter->graph->context, facts, *(Nodes *)rewriter->state).count == facts.count)
      return make_bool(rewriter->graph, truth);
  }
  return rewrite_arguments(rewriter, node);
}

static Node *over_range(Graph *graph, Op op, Node *index, Node *term, Node *low, Node *high) {
  Node *part = make_index(graph, index->name, low, high);
  return make_reducer(graph, op, part, substitute_one(graph, term, index, part), NULL);
}

// Narrows the range to where `fact` is at least 0. False if that is no range.
static bool narrow(Graph *graph, Node *fact, Node *index, Node **low, Node **high) {
  fact = without_quotient(graph, fact, index);
  Linear sum = linear_of(graph, fact);
  FOR_EACH (term, sum.terms) {
    Node *atom = term->atom, *rest = int_combine(graph, fact, -term->factor, atom);
    if (atom->op == OP_ABS && term->factor < 0 && depends_on(atom, index))
      return narrow(graph, int_combine(graph, rest, term->factor, atom->args[0]), index, low, high) &&
             narrow(graph, int_combine(graph, rest, -term->factor, atom->args[0]), index, low, high);
    if (atom->op != (term->factor > 0 ? OP_MIN : OP_MAX) || !depends_on(atom, index)) continue;
    return narrow(graph, int_combine(graph, rest, term->factor, atom->args[0]), index, low, high) &&
           narrow(graph, int_combine(graph, rest, term->factor, atom->args[1]), index, low, high);
  }
  int64_t factor;
  if (!linear_factor(&sum, index, &factor)) return false;
  Node *rest = int_combine(graph, fact, -factor, index);
  Interval interval = interval_of(graph, rest);
  if (factor == 0) return interval.least >= 0 && !interval.is_capacity;
  // A number from the data could wrap around where the comparison does not.
  if (!isfinite(interval.most - interval.least)) return false;
  if (llabs(factor) > 1) rest = BINARY(rest, FLOOR_DIV, make_int(graph, llabs(factor)));
  if (factor > 0) *low = tighter_bound(graph, OP_MAX, *low, int_subtract(graph, make_int(graph, 0), rest));
  if (factor < 0) *high = tighter_bound(graph, OP_MIN, *high, int_offset(graph, rest, 1));
  return true;
}

static Node *within_its_mask(Graph *graph, Node *reducer) {
  Node *index, *term = open_reducer(graph, reducer, &index), *low = index->low, *high = index->high;
  Nodes facts = support_of(graph, term, number_real(empty_reduction(graph, reducer->op, TYPE_REAL)->value), 0);
  Nodes used = {0};
  // Equal ranges get equal bounds, by which stored results are shared.
  if (low->op == OP_MAX) low = tighter_bound(graph, OP_MAX, low->args[0], low->args[1]);
  if (high->op == OP_MIN) high = tighter_bound(graph, OP_MIN, high->args[0], high->args[1]);
  FOR_EACH (fact, facts) {
    bool may_bound = depends_on(*fact, index) && (*fact)->free.count > 1 && !(*fact)->nesting &&
                     nodes_find(&used, *fact) < 0 && !can_fault(graph->context, just(graph->context, *fact));
    if (may_bound && narrow(graph, *fact, index, &low, &high)) PUSH(graph->context, used, *fact);
  }
  if (low == index->low && high == index->high && !used.count) return reducer;
  // To spare a few terms at the ends, as padding does, is not worth a tile.
  if (has_known_range(index) && is_masked_product(graph, term, reducer) &&
      8 * interval_of(graph, int_subtract(graph, high, low)).least > 7.0 * (double)known_size(index))
    return reducer;
  return over_range(graph, reducer->op, index, simplify(graph, rewrite_with(graph, term, decided, &used)), low,
                    high);
}

// A mask that is the same for all terms would keep them from being running results.
static Node *outside_its_mask(Graph *graph, Node *reducer) {
  Node *index, *term = open_reducer(graph, reducer, &index),
               *empty = empty_reduction(graph, reducer->op, TYPE_REAL);
  if (term->op != OP_IFELSE || depends_on(term->args[0], index) || !equals_constant(term->args[2], empty))
    return reducer;
  Node *unmasked = outside_its_mask(graph, make_reducer(graph, reducer->op, index, term->args[1], NULL));
  return make_ifelse(graph, term->args[0], unmasked, empty);
}

static Node *around_the_gap(Graph *graph, Node *product) {
  Node *index, *term = open_reducer(graph, product, &index);
  if (term->op != OP_IFELSE || term->args[0]->op != OP_EQ || term->args[0]->args[0] != index ||
      !is_constant(term->args[1], 1))
    return product;
  Node *gap = term->args[0]->args[1];
  if (gap->op != OP_INDEX || gap == index) return product;
  Node *factor = term->args[2];
  if (!same_integer(graph, gap->low, index->low) || !same_integer(graph, gap->high, index->high)) {
    // A shorter range becomes a mask.
    Interval span = interval_of(graph, index);
    if (!are_dense(just(graph->context, gap)) || !(span.least >= 0 && span.most < (double)known_size(gap)) ||
        can_fault(graph->context, just(graph->context, product)))
      return product;
    Node *counts = make_is_in_range(graph, index, index),
         *all = make_index(graph, index->name, gap->low, gap->high);
    factor = substitute_one(graph, make_ifelse(graph, counts, factor, term->args[1]), index, all);
    factor = with_safe_reads(graph, factor, index = all);
  }
  return BINARY(over_range(graph, OP_PROD, index, factor, index->low, gap), MUL,
                over_range(graph, OP_PROD, index, factor, int_offset(graph, gap, 1), index->high));
}

static Node *over_packed_positions(Graph *graph, Node *reducer) {
  Node *index, *term = open_reducer(graph, reducer, &index);
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (item, nodes) {
    const Node *read = *item;
    if (read->op != OP_LOAD || !read->tensor->rows || !depends_on(read->args[0], index)) continue;
    Node *start = int_subtract(graph, read->args[0], index);
    if (rows_of_offset(start) != read->tensor->rows || depends_on(start, index)) continue;
    Node *position = make_index(graph, index->name, int_combine(graph, start, 1, index->low),
                                int_combine(graph, start, 1, index->high));
    term = in_linear_form(graph, substitute_one(graph, term, index, int_subtract(graph, position, start)));
    return make_reducer(graph, reducer->op, position, term, NULL);
  }
  return reducer;
}

static Node *bounded(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original;
  if (!merges_with_itself(node->op) || node->type != TYPE_REAL ||
      term_count(graph, node) < (node->op == OP_PROD ? LEAST_PRODUCT_RANGE : LEAST_MASKED_RANGE))
    return node;
  if (node->op == OP_PROD) return around_the_gap(graph, node);
  node = within_its_mask(graph, node);
  if (node->args[ARG_HIGH]->has_load) return over_packed_positions(graph, node);
  return node->args[ARG_LOW]->known == node->args[ARG_HIGH]->known ? node : outside_its_mask(graph, node);
}

Node *bounds_from_masks(Graph *graph, Node *node) { return rewrite_with(graph, node, bounded, NULL); }
