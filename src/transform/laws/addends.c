// A long sum of products that are added is a sum of matrix products, and each then has a tile or a table:
//
//   sum[c](a[o,c] * x[s[e],c] + b[o,c] * z[e,c])
//
// becomes
//
//   sum[c](a[o,c] * x[s[e],c]) + sum[c](b[o,c] * z[e,c])
//
// Each product is rounded by itself in both forms, so the second cancels no more digits.
#include "transform/laws/laws.h"

enum { LEAST_SIDE = 16, LEAST_DEPTH = 17, LEAST_TERMS = 1 << 22, MOST_ADDITIONS = 6 };

// Products of one tensor may cancel exactly, as those of equal rows do.
static bool may_cancel(Context *context, Node *first, Node *second) {
  if (!op_multiplies(first->op) || !op_multiplies(second->op)) return false;
  Nodes nodes = nodes_under(context, first);
  Map tensors = {0};
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && (*read)->type == TYPE_REAL) map_visit(context, &tensors, (*read)->tensor);
  }
  return reads_from(nodes_under(context, second), &tensors);
}

// NULL unless each addend is a product of matrices, or lacks an index of the whole.
static Node *sums_of_addends(Graph *graph, Node *term, const Node *whole, Nodes depths, int additions) {
  Node **args = term->args;
  bool is_split = additions < MOST_ADDITIONS && term->type == TYPE_REAL &&
                  (term->op == OP_ADD || (term->op == OP_SUB && !may_cancel(graph->context, args[0], args[1])));
  if (is_split) {
    Node *first = sums_of_addends(graph, args[0], whole, depths, additions + 1),
         *second = first ? sums_of_addends(graph, args[1], whole, depths, additions + 1) : NULL;
    return second ? make_binary(graph, term->op, first, second) : NULL;
  }
  bool has_sides = op_multiplies(term->op) && shorter_side(graph, term) >= LEAST_SIDE;
  if (!additions || (!has_sides && size_apart(graph, whole, term) < LEAST_SIDE)) return NULL;
  for (int i = depths.count - 1; i >= 0; i--) term = make_reducer(graph, OP_SUM, depths.items[i], term, NULL);
  return term;
}

static Node *with_sums_apart(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  if (!original->nesting) return original;
  Nodes depths = {0};
  Node *term = original;
  for (Node *index; term->op == OP_SUM && term->type == TYPE_REAL;) {
    term = open_reducer(graph, term, &index);
    PUSH(graph->context, depths, index);
  }
  bool is_long = indices_size(graph, depths) >= LEAST_DEPTH && indices_size(graph, term->free) >= LEAST_TERMS;
  Node *sums = is_long && !term->nesting ? sums_of_addends(graph, term, term, depths, 0) : NULL;
  return sums ? sums : rewrite_arguments(rewriter, original);
}

Node *sum_addends_apart(Graph *graph, Node *node) { return rewrite_with(graph, node, with_sums_apart, NULL); }
