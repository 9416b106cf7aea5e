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
  Nodes indices;        // of a nest of reducers
  Nodes groups, labels; // indices of the results, and the value of each that a term counts for
  Nodes axes, loops;    // of the results, and of the terms
} Scatter;

static bool moves_a_range(const Scatter *scatter, const Node *outer) {
  FOR_EACH (index, scatter->indices) {
    if (depends_on((*index)->low, outer) || depends_on((*index)->high, outer)) return true;
  }
  return false;
}

static bool lay_out_scatter(Scatter *scatter) {
  Graph *graph = scatter->algebra->graph;
  if (!are_dense(scatter->axes) || scatter->axes.count >= RICCI_MAX_RANK - 1 ||
      16 * indices_size(graph, scatter->axes) > scatter->algebra->room)
    return false;
  // The indices that the label lacks come last, so that it is looked up once.
  Nodes later = {0};
  FOR_EACH (axis, scatter->axes) {
    bool is_outer = moves_a_range(scatter, *axis);
    FOR_EACH (label, scatter->labels) {
      is_outer |= depends_on(*label, *axis);
    }
    if (nodes_find(&scatter->groups, *axis) < 0)
      PUSH(graph->context, *(is_outer ? &scatter->loops : &later), *axis);
  }
  scatter->loops =
      nodes_joined(graph->context, nodes_joined(graph->context, scatter->loops, scatter->indices), later);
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
  Node *index = scatter->indices.items[0],
       *first = scattered(scatter, OP_MINIMUM, make_ifelse(graph, wins, index, make_int(graph, INT64_MAX)));
  // Where nothing beats the terms of other groups, the very first one wins.
  return make_ifelse(graph, BINARY(best, EQ, empty_reduction(graph, extreme, term->type)), index->low, first);
}

// Whether the label can take the place of the index, beside those that the scatter has.
static bool is_free_group(const Scatter *scatter, const Node *group, const Node *label) {
  bool is_free = has_any_of(label, scatter->indices) && !moves_a_range(scatter, group);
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
         scatter->labels.items[0]->free.count == 1 && scatter->indices.count == 1 &&
         has_known_range(scatter->indices.items[0]) && is_masked_product(graph, term, sum) &&
         sums_in_blocks(grouper->algebra, indices_size(graph, scatter->indices), known_size(group),
                        index_size(graph, sides.items[0]), index_size(graph, sides.items[1]));
}

// None unless they are worth a look.
static Nodes equalities_of(Graph *graph, Op op, Node *term, Nodes indices) {
  Nodes equalities = equalities_in(graph, term, neutral_term(graph, op, term->type));
  bool is_worth = equalities.count && indices_size(graph, indices) >= LEAST_TERMS &&
                  !can_fault(graph->context, just(graph->context, term));
  return is_worth ? equalities : (Nodes){0};
}

static Node *with_fewer_terms(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (!merges_with_itself(node->op)) return node;
  Node *term = open_reducer(graph, node, &index);
  Nodes equalities = equalities_of(graph, node->op, term, nodes_with(graph->context, node->free, index));
  FOR_EACH (equality, equalities) {
    Node *label = label_for(graph, *equality, index);
    if (label && known_size(index) >= LEAST_PICKED_RANGE &&
        !repeats_a_reducer(graph->context, term, index, label))
      return substitute_one(graph, term, index, label);
    Node *strided = by_strides(graph, node->op, index, term, *equality);
    if (strided) return strided;
  }
  return node;
}

// Takes so many reducers of a nest as one. NULL unless that pays.
static Node *from_scatter(Rewriter *rewriter, Node *nest, int depth) {
  const Grouper *grouper = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  Scatter scatter = {.algebra = grouper->algebra, .axes = nest->free};
  Node *term = nest;
  for (Node *index; scatter.indices.count < depth;) {
    term = open_reducer(graph, term, &index);
    PUSH(context, scatter.indices, index);
  }
  Nodes equalities = equalities_of(graph, nest->op, term, nodes_joined(context, nest->free, scatter.indices));
  FOR_EACH (equality, equalities) {
    FOR_EACH (group, (*equality)->free) {
      Node *label = depends_on(nest, *group) ? label_for(graph, *equality, *group) : NULL;
      if (!label || !is_free_group(&scatter, *group, label) || repeats_a_reducer(context, term, *group, label))
        continue;
      PUSH(context, scatter.groups, *group);
      PUSH(context, scatter.labels, label);
    }
  }
  bool pays = indices_size(graph, scatter.groups) >= grouper->least_groups ||
              sums_matrices(grouper, &scatter, nest, term);
  return pays && lay_out_scatter(&scatter) ? as_scatters(&scatter, nest->op, term) : NULL;
}

// How many reducers of a nest stand around its label, which follows from all of them.
static int depth_of_label(Graph *graph, Node *nest) {
  Node *term = nest;
  Nodes indices = {0};
  for (Node *index; term->op == nest->op && merges_with_itself(nest->op);) {
    term = open_reducer(graph, term, &index);
    PUSH(graph->context, indices, index);
  }
  Nodes equalities =
      indices.count > 1 ? equalities_in(graph, term, neutral_term(graph, nest->op, term->type)) : (Nodes){0};
  int depth = 0;
  while (equalities.count && depth < indices.count && depends_on(equalities.items[0], indices.items[depth]))
    depth++;
  return depth;
}

static Node *with_scatters(Rewriter *rewriter, Node *node) {
  if (!node->nesting) return node;
  int depth = depth_of_label(rewriter->graph, node);
  Node *read = depth > 1 ? from_scatter(rewriter, node, depth) : NULL;
  if (read) return read;
  node = rewrite_arguments(rewriter, node);
  read = has_running_form(node->op) ? from_scatter(rewriter, node, 1) : NULL;
  return read ? read : node;
}

Statements reduce_by_groups(Algebra *algebra, Statements statements, int least_groups) {
  statements = rewrite_outside_scans(algebra, statements, with_fewer_terms, NULL);
  return rewrite_outside_scans(algebra, statements, with_scatters, &(Grouper){algebra, least_groups});
}
