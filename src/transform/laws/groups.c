// Reducers whose terms count only where an index equals a label.
//
//   sum[c if c == label[i]](e)    is one term:     e at c = label[i]
//   sum[i if label[i] == c](e)    is a scatter:    total[label[i]] += e
//   sum[i if i % 24 == c](e)      takes a stride:  sum[lap](e at i = 24 * lap + c)
//
// The label is first brought into the range of c. The condition stays, and so takes care of one that lay
// outside.
#include <math.h>

#include "ir/linear.h"
#include "transform/laws/equalities.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { LEAST_PICKED_RANGE = 8, LEAST_SORTED_GROUPS = 4, LEAST_TERMS = 1 << 16 };

typedef struct {
  Algebra *algebra;
  int least_groups;
} Grouper;

// The only value of the index for which the equality can hold, within its range; NULL if that is not plain.
static Node *label_for(Graph *graph, const Node *equality, Node *index) {
  if (!has_known_range(index) || !is_constant(index->low, 0) || index->high->is_capacity ||
      known_size(index) > 1 << 22)
    return NULL;
  for (int side = 0; side < 2; side++) {
    Node *own = equality->args[side], *label = equality->args[!side];
    own = own->op == OP_REAL ? own->args[0] : own;
    Node *shift = own->type == TYPE_INT ? int_subtract(graph, own, index) : NULL;
    if (!shift || shift->op != OP_CONSTANT || fabs(number_real(shift->value)) > 1 << 22 ||
        label->type == TYPE_BOOL || depends_on(label, index) || label->nesting)
      continue;
    label = int_subtract(graph, cast(graph, label, TYPE_INT), shift);
    return safe_subscript(graph, label, index->high);
  }
  return NULL;
}

// Whether a reducer in the term has a result for each group, which each label would now compute again.
static bool repeats_a_reducer(Context *context, Node *term, const Node *group, const Node *label) {
  Nodes nodes = term->nesting ? nodes_under(context, term) : (Nodes){0};
  FOR_EACH (node, nodes) {
    if (!op_is_reducer((*node)->op) || !depends_on(*node, group)) continue;
    FOR_EACH (index, label->free) {
      if (!depends_on(*node, *index)) return true;
    }
  }
  return false;
}

// Whether a stride would hide a product, whose reads must each lack a side, or a condition that saves more.
static bool needs_whole_index(Context *context, Node *term, const Node *index, const Node *equality) {
  Nodes nodes = nodes_under(context, term);
  FOR_EACH (item, nodes) {
    const Node *node = *item;
    if (node == equality || !depends_on(node, index)) continue;
    if (operations[node->op].binding == BINDS_COMPARE && node->free.count > 1) return true;
    FOR_EACH (other, equality->free) {
      if (node->op == OP_LOAD && *other != index && depends_on(node, *other)) return true;
    }
  }
  return term->nesting;
}

// The reducer over only those terms whose remainder can meet the equality; NULL if that is of another kind.
static Node *by_strides(Graph *graph, Op op, Node *index, Node *term, const Node *equality) {
  int side = depends_on(equality->args[1], index);
  Node *remainder = equality->args[side], *label = equality->args[!side];
  if (remainder->op != OP_MOD || remainder->type != TYPE_INT || remainder->args[0]->has_load ||
      depends_on(label, index) || !are_dense(just(graph->context, index)))
    return NULL;
  Node *modulus = remainder->args[1], *shift = int_subtract(graph, remainder->args[0], index);
  int64_t stride = modulus->value.integer;
  Node *phase = BINARY(int_subtract(graph, label, shift), MOD, modulus);
  if (!modulus->known || modulus->is_capacity || stride < 2 || stride > known_size(index) ||
      depends_on(shift, index) || needs_whole_index(graph->context, term, index, equality))
    return NULL;
  Node *lap = counting(graph, "lap", divide_up(known_size(index), stride)),
       *place = int_combine(graph, phase, stride, lap);
  term = make_ifelse(graph, BINARY(place, LT, index->high), substitute_one(graph, term, index, place),
                     neutral_term(graph, op, term->type));
  return make_reducer(graph, op, lap, with_safe_reads(graph, within_ranges(graph, term), lap), NULL);
}

// A reducer whose term counts only for one of its results.
typedef struct {
  Algebra *algebra;
  Node *index;
  Nodes groups, labels; // indices of the results, and the value of each that a term counts for
  Nodes axes, loops;    // of the results, and of the terms
} Scatter;

static bool lay_out_scatter(Scatter *scatter) {
  Graph *graph = scatter->algebra->graph;
  Node *index = scatter->index;
  if (!are_dense(scatter->axes) || scatter->axes.count >= RICCI_MAX_RANK - 1 ||
      16 * indices_size(graph, scatter->axes) > scatter->algebra->room)
    return false;
  // The indices that the label lacks come last, so that it is looked up once.
  Nodes later = {0};
  FOR_EACH (axis, scatter->axes) {
    bool is_outer = depends_on(index->low, *axis) || depends_on(index->high, *axis);
    FOR_EACH (label, scatter->labels) {
      is_outer |= depends_on(*label, *axis);
    }
    if (nodes_find(&scatter->groups, *axis) < 0)
      PUSH(graph->context, *(is_outer ? &scatter->loops : &later), *axis);
  }
  scatter->loops = nodes_joined(graph->context, nodes_with(graph->context, scatter->loops, index), later);
  return true;
}

static Node *at_label(const Scatter *scatter, Node *node) {
  return substitute(scatter->algebra->graph, node, scatter->groups.items, scatter->labels.items,
                    scatter->groups.count);
}

static Node *scattered(const Scatter *scatter, Op op, Node *term) {
  Algebra *algebra = scatter->algebra;
  Graph *graph = algebra->graph;
  Node *result = define_over(algebra, "groups", scatter->axes, empty_reduction(graph, op, term->type));
  Node *target = at_label(scatter, result);
  result->tensor->is_accumulated = true;
  Statement statement = {.tensor = result->tensor,
                         .indices = scatter->loops,
                         .subscripts = {target->args, target->count, target->count},
                         .value = at_label(scatter, term),
                         .accumulates = op == OP_SUM       ? ADDS
                                        : op == OP_MINIMUM ? KEEPS_MIN
                                                           : KEEPS_MAX};
  PUSH(graph->context, algebra->statements, rewrite_statement(&(Rewriter){.graph = graph}, &statement));
  return result;
}

// A logsumexp and a position take two passes, which must see the same terms. NULL if those have no room.
static Node *as_scatters(const Scatter *scatter, Op op, Node *term) {
  Graph *graph = scatter->algebra->graph;
  if (op == OP_SUM || op == OP_MINIMUM || op == OP_MAXIMUM) return scattered(scatter, op, term);
  if (op == OP_PROD || !are_dense(scatter->loops) ||
      8 * indices_size(graph, scatter->loops) > scatter->algebra->room)
    return NULL;
  Op extreme = op == OP_ARGMIN ? OP_MINIMUM : OP_MAXIMUM;
  term = define_over(scatter->algebra, "terms", scatter->loops, at_label(scatter, term));
  Node *best = scattered(scatter, extreme, term);
  if (op == OP_LOGSUMEXP) {
    Node *is_finite = make_is_finite(graph, best);
    Node *peak = make_ifelse(graph, is_finite, best, make_real(graph, 0));
    return BINARY(peak, ADD,
                  make_unary(graph, OP_LOG,
                             scattered(scatter, OP_SUM, make_unary(graph, OP_EXP, BINARY(term, SUB, peak)))));
  }
  Node *wins = BINARY(BINARY(term, EQ, best), OR, BINARY(term, NE, term));
  Node *first =
      scattered(scatter, OP_MINIMUM, make_ifelse(graph, wins, scatter->index, make_int(graph, INT64_MAX)));
  // Where nothing beats the terms of other groups, the very first one wins.
  return make_ifelse(graph, BINARY(best, EQ, empty_reduction(graph, extreme, term->type)), scatter->index->low,
                     first);
}

// Whether the label can take the place of the index, beside those that the scatter has.
static bool is_free_group(const Scatter *scatter, const Node *group, const Node *label) {
  const Node *index = scatter->index;
  bool is_free = depends_on(label, index) && !depends_on(index->low, group) && !depends_on(index->high, group);
  for (int i = 0; i < scatter->groups.count; i++)
    is_free &= scatter->groups.items[i] != group && !depends_on(label, scatter->groups.items[i]) &&
               !depends_on(scatter->labels.items[i], group);
  return is_free;
}

// Whether each group sums a product of matrices, for which the rows are then sorted.
static bool sums_matrices(const Grouper *grouper, const Scatter *scatter, Node *sum, Node *term) {
  Graph *graph = grouper->algebra->graph;
  if (sum->op != OP_SUM || scatter->groups.count != 1 || grouper->least_groups == INT32_MAX) return false;
  const Node *group = scatter->groups.items[0];
  Nodes sides = nodes_without(graph->context, scatter->axes, group);
  return sides.count == 2 && known_size(group) >= LEAST_SORTED_GROUPS &&
         scatter->labels.items[0]->free.count == 1 && has_known_range(scatter->index) &&
         is_masked_product(graph, term, sum) &&
         sums_in_blocks(grouper->algebra, index_size(graph, scatter->index), known_size(group),
                        index_size(graph, sides.items[0]), index_size(graph, sides.items[1]));
}

static Node *grouped(Rewriter *rewriter, Node *original) {
  const Grouper *grouper = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  if (!original->nesting) return original;
  Node *node = rewrite_arguments(rewriter, original), *index;
  bool is_position = node->op == OP_ARGMIN || node->op == OP_ARGMAX;
  if (!merges_with_itself(node->op) && !is_position) return node;
  Node *term = open_reducer(graph, node, &index);
  Nodes equalities = equalities_in(graph, term, neutral_term(graph, node->op, term->type));
  if (!equalities.count || indices_size(graph, node->free) * index_size(graph, index) < LEAST_TERMS ||
      can_fault(context, just(context, term)))
    return node;
  FOR_EACH (equality, equalities) {
    Node *label = label_for(graph, *equality, index);
    if (label && !is_position && known_size(index) >= LEAST_PICKED_RANGE &&
        !repeats_a_reducer(context, term, index, label))
      return substitute_one(graph, term, index, label);
    Node *strided = is_position ? NULL : by_strides(graph, node->op, index, term, *equality);
    if (strided) return strided;
  }
  Scatter scatter = {.algebra = grouper->algebra, .index = index, .axes = node->free};
  FOR_EACH (equality, equalities) {
    FOR_EACH (group, (*equality)->free) {
      Node *label = *group != index ? label_for(graph, *equality, *group) : NULL;
      if (!label || !is_free_group(&scatter, *group, label) || repeats_a_reducer(context, term, *group, label))
        continue;
      PUSH(context, scatter.groups, *group);
      PUSH(context, scatter.labels, label);
    }
  }
  bool pays = indices_size(graph, scatter.groups) >= grouper->least_groups ||
              sums_matrices(grouper, &scatter, node, term);
  Node *read = pays && lay_out_scatter(&scatter) ? as_scatters(&scatter, node->op, term) : NULL;
  return read ? read : node;
}

Statements reduce_by_groups(Algebra *algebra, Statements statements, int least_groups) {
  return rewrite_outside_scans(algebra, statements, grouped, &(Grouper){algebra, least_groups});
}
