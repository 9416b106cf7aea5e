// A long sum that counts only in a section of an axis is computed for that section alone. The gradient of a
// flat vector of parameters has one such sum for each of its parts.
//
//   g[i] = ifelse(100 <= i && i < 108, sum[n](e[n] * x[n,i-100]), 0)
//
// becomes
//
//   section[k] = sum[n](e[n] * x[n,k]) where k < 8;   g[i] = ifelse(100 <= i && i < 108, section[i-100], 0)
#include <math.h>

#include "ir/linear.h"
#include "ir/prove.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// The elements that a section has to spare, times the terms of each.
enum { LEAST_SPARED_TERMS = 1 << 16 };

typedef struct {
  int64_t low, high;
} Section;

static Section section_of(Graph *graph, Nodes facts, Node *index) {
  Section section = {0, known_size(index)};
  FOR_EACH (written, facts) {
    Node *fact = without_quotient(graph, *written, index);
    Linear sum = linear_of(graph, fact);
    int64_t factor;
    if (!linear_factor(&sum, index, &factor) || (factor != 1 && factor != -1)) continue;
    Node *rest = int_combine(graph, fact, -factor, index);
    if (!rest->known || rest->is_capacity || rest->value.integer == INT64_MIN) continue;
    if (factor > 0) section.low = larger(section.low, -rest->value.integer);
    if (factor < 0) section.high = smaller(section.high - 1, rest->value.integer) + 1;
  }
  return section;
}

static double most_terms(Graph *graph, Node *value) {
  Nodes nodes = nodes_under(graph->context, value);
  double terms = 1;
  FOR_EACH (node, nodes) {
    if (op_is_reducer((*node)->op) && (*node)->args[ARG_LOW]->known && (*node)->args[ARG_HIGH]->known)
      terms = fmax(terms, term_count(graph, *node));
  }
  return terms;
}

static Node *in_sections(Rewriter *rewriter, Node *node) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  if (!node->nesting) return node;
  if (node->op != OP_IFELSE || !node->args[1]->nesting || node->type != TYPE_REAL ||
      !are_dense(node->args[1]->free))
    return rewrite_arguments(rewriter, node);
  Node *value = node->args[1];
  Nodes facts = {0}, indices = indices_in_order(context, value), axes = {0}, places = {0}, inside = {0};
  add_facts(graph, &facts, node->args[0], true);
  FOR_EACH (item, indices) {
    Node *index = *item;
    Section section = section_of(graph, facts, index);
    if (section.low >= section.high) return rewrite_arguments(rewriter, node);
    bool is_whole = section.high - section.low == known_size(index);
    Node *axis = is_whole ? index : counting(graph, index->name, section.high - section.low),
         *low = is_whole || !section.low ? index->low : make_parameter(graph, section.low);
    PUSH(context, axes, axis);
    PUSH(context, inside, int_combine(graph, axis, 1, low));
    PUSH(context, places,
         is_whole ? index
                  : BINARY(BINARY(int_subtract(graph, index, low), MAX, index->low), MIN,
                           int_offset(graph, axis->high, -1)));
  }
  double all = indices_size(graph, indices), kept = indices_size(graph, axes);
  if (4 * kept > 3 * all || (all - kept) * most_terms(graph, value) < LEAST_SPARED_TERMS ||
      axes.count > RICCI_MAX_RANK || 8 * kept > algebra->room)
    return rewrite_arguments(rewriter, node);
  value = within_ranges(graph, substitute(graph, value, indices.items, inside.items, indices.count));
  Node *section = define_over(algebra, "section", axes, rewrite(rewriter, value));
  return make_ifelse(graph, rewrite(rewriter, node->args[0]),
                     substitute(graph, section, axes.items, places.items, axes.count),
                     rewrite(rewriter, node->args[2]));
}

Statements compute_in_sections(Algebra *algebra, Statements statements) {
  return rewrite_outside_scans(algebra, statements, in_sections, algebra);
}
