// A tile skips terms by its rows alone. So bounds that follow its columns too become a mask:
//
//   sum[j <= k <= i](a[i,k] * b[k,j])   becomes   sum[k <= i](ifelse(j <= k, a[i,k] * b[k,j], 0))
//
// So does a range that is mostly full, if it only keeps a shifted read within its axis:
//
//   sum[t < n - l](x[t,a] * x[t+l,b])   becomes   sum[t < n](ifelse(t < n - l, x[t,a] * x[t+l,b], 0))
#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { LEAST_SIDE = 32, SPARSEST_RANGE = 4 };

// Whether each of the two has reads of its own along the summed index, and none has both.
static bool are_sides(Nodes nodes, const Node *depth, const Node *row, const Node *column) {
  bool has_row = false, has_column = false;
  FOR_EACH (read, nodes) {
    if ((*read)->op != OP_LOAD || !depends_on(*read, depth)) continue;
    if (depends_on(*read, row) && depends_on(*read, column)) return false;
    has_row |= depends_on(*read, row);
    has_column |= depends_on(*read, column);
  }
  return has_row && has_column && has_known_range(row) && has_known_range(column) &&
         smaller(known_size(row), known_size(column)) >= LEAST_SIDE;
}

// The bound without its parts that depend on the column, which join the mask. `widest` always holds.
static Node *without_column(Graph *graph, Op op, Node *index, const Node *column, double widest, Node **mask) {
  Nodes parts = bounds_in(graph, op == OP_MAX ? index->low : index->high, op);
  Node *kept = widest == 0 ? make_int(graph, 0) : make_parameter(graph, (int64_t)widest);
  FOR_EACH (part, parts) {
    if (depends_on(*part, column))
      *mask = BINARY(*mask, AND, op == OP_MAX ? BINARY(*part, LE, index) : BINARY(index, LT, *part));
    else
      kept = tighter_bound(graph, op, *part, kept);
  }
  return kept;
}

static Node *masked_inside_sums(Graph *graph, Node *term, Node *condition) {
  if (term->op != OP_SUM) return make_ifelse(graph, condition, term, make_real(graph, 0));
  Node *index, *inner = open_reducer(graph, term, &index);
  return make_reducer(graph, OP_SUM, index, masked_inside_sums(graph, inner, condition), NULL);
}

// The bounds of a dilated filter's taps hold quotients, which would hide that the mask follows the shifted
// read.
static Node *at_most(Graph *graph, Node *less, Node *more) {
  return BINARY(without_quotient(graph, int_subtract(graph, more, less), NULL), GE, make_int(graph, 0));
}

static Node *over_all_of_its_span(Graph *graph, Node *sum, Node *bounding) {
  Node *index, *term = open_reducer(graph, sum, &index);
  Interval span = interval_of(graph, index);
  if (!has_known_range(bounding) || span.is_capacity || !(span.least >= 0 && span.most < INT32_MAX) ||
      !is_masked_product(graph, term, sum) || can_fault(graph->context, just(graph->context, sum)))
    return sum;
  Node *middle = make_int(graph, bounding->low->value.integer + known_size(bounding) / 2),
       *length = substitute_one(graph, int_subtract(graph, index->high, index->low), bounding, middle),
       *all = counting(graph, index->name, (int64_t)span.most + 1),
       *whole = substitute_one(graph, term, index, all), *safe = with_safe_reads(graph, whole, all);
  if (safe == whole || !length->known || 2 * length->value.integer + 1 < known_size(all)) return sum;
  Node *counts = make_bool(graph, true);
  Nodes lows = bounds_in(graph, index->low, OP_MAX), highs = bounds_in(graph, index->high, OP_MIN);
  FOR_EACH (low, lows) {
    counts = BINARY(counts, AND, at_most(graph, *low, all));
  }
  FOR_EACH (high, highs) {
    counts = BINARY(counts, AND, at_most(graph, int_offset(graph, all, 1), *high));
  }
  counts = within_ranges(graph, counts);
  return make_reducer(graph, OP_SUM, all, masked_inside_sums(graph, safe, counts), NULL);
}

static Node *with_one_side(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (!merges_with_itself(node->op) || node->type != TYPE_REAL) return node;
  Node *bounds = BINARY(node->args[ARG_LOW], LT, node->args[ARG_HIGH]);
  if (bounds->free.count == 1 && !bounds->has_load)
    return over_all_of_its_span(graph, node, bounds->free.items[0]);
  if (bounds->free.count < 2 || can_fault(graph->context, just(graph->context, node))) return node;
  Node *row = bounds->free.items[bounds->free.count - 2], *column = bounds->free.items[bounds->free.count - 1];
  Node *term = open_reducer(graph, node, &index), *mask = make_bool(graph, true);
  Interval span = interval_of(graph, index);
  if (span.is_capacity || !(span.most - span.least < SPARSEST_RANGE * index_size(graph, index)) ||
      index_size(graph, index) < LEAST_SIDE ||
      !are_sides(nodes_under(graph->context, term), index, row, column))
    return node;
  Node *low = without_column(graph, OP_MAX, index, column, span.least, &mask);
  Node *wider =
      make_index(graph, index->name, low, without_column(graph, OP_MIN, index, column, span.most + 1, &mask));
  term = make_ifelse(graph, simplify(graph, mask), term, empty_reduction(graph, node->op, TYPE_REAL));
  return make_reducer(graph, node->op, wider,
                      with_safe_reads(graph, substitute_one(graph, term, index, wider), wider), NULL);
}

Node *bounds_of_one_side(Graph *graph, Node *node) { return rewrite_with(graph, node, with_one_side, NULL); }
