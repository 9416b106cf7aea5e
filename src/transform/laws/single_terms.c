// A sum whose range holds at most one term is that term. The gradient of a read such as w[49 * q + r] comes as
// a sum over the q that reach a place, and only the sizes tell that r stays below 49:
//
//   sum[n, max(0, -div(48 - p, 49)) <= q < min(8, div(p, 49) + 1)](e)
//
// becomes
//
//   ifelse(p < 49 * 8, sum[n](e at q = div(p, 49)), 0)
#include <math.h>

#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// The only value that the index can have, or NULL.
static Node *only_position(Graph *graph, Nodes lows, Nodes highs) {
  FOR_EACH (high, highs) {
    FOR_EACH (low, lows) {
      if ((*high)->free.count && fixed_length(graph, *low, *high) == 1) return int_offset(graph, *high, -1);
    }
  }
  return NULL;
}

static Node *also_nonnegative(Graph *graph, Node *condition, Node *slack) {
  return BINARY(condition, AND, BINARY(without_quotient(graph, slack, NULL), GE, make_int(graph, 0)));
}

// The state holds the conditions of the terms that were found, which then leave the sums around them.
static Node *with_single_terms(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (node->op != OP_SUM || node->type != TYPE_REAL) return node;
  Node *term = open_reducer(graph, node, &index), *zero = make_real(graph, 0),
       *condition = make_bool(graph, true);
  Nodes lows = bounds_in(graph, index->low, OP_MAX), highs = bounds_in(graph, index->high, OP_MIN);
  if (term->op == OP_IFELSE && term->args[2] == zero && map_get(rewriter->state, term->args[0]) &&
      !depends_on(term->args[0], index)) {
    Node *sum = rewrite(rewriter, make_reducer(graph, OP_SUM, index, term->args[1], NULL));
    return make_ifelse(graph, term->args[0], sum, zero);
  }
  Node *position = only_position(graph, lows, highs);
  if (!position || !isfinite(interval_of(graph, position).most) || can_fault(context, just(context, node)))
    return node;
  FOR_EACH (low, lows) {
    condition = also_nonnegative(graph, condition, int_subtract(graph, position, *low));
  }
  FOR_EACH (high, highs) {
    condition = also_nonnegative(graph, condition, int_offset(graph, int_subtract(graph, *high, position), -1));
  }
  term = within_ranges(graph, substitute_one(graph, term, index, position));
  FOR_EACH (outer, position->free) {
    term = with_safe_reads(graph, term, *outer);
  }
  condition = within_ranges(graph, condition);
  map_visit(context, rewriter->state, condition);
  return is_constant(condition, 1) ? term : make_ifelse(graph, condition, term, zero);
}

Statements take_single_terms(Algebra *algebra, Statements statements) {
  return rewrite_outside_scans(algebra, statements, with_single_terms, &(Map){0});
}
