// The gradient of a shifted read sums along diagonals. Where no tile could take that, the other sums come
// first:
//
//   dx[y] = sum[max(0, y - 24) <= i < min(n, y + 1), o](g[i,o] * w[o, y - i])
//
// becomes
//
//   plain[p,i] = sum[o](g[i,o] * w[o,p]);   dx[y] = sum[max(0, y - 24) <= i < min(n, y + 1)](plain[y - i, i])
//
// Such are the gradients of a signal under a bank of filters, and of a bias for each offset in attention.
#include <stdlib.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// To store a term and read it again takes about as long as so many operations.
enum { LEAST_WORK_OF_A_TERM = 24, LEAST_TERMS = 1 << 21, LEAST_COLUMNS = 3, MOST_WASTE = 2 };

typedef struct {
  Node *plain;            // the other sums
  Nodes moving;           // the indices whose ranges move
  Nodes places, taps;     // for each of those, the longer and the shorter of two new axes
  Nodes axes, subscripts; // all the new axes, and what each stands for
  int64_t phases, widest_stride;
} Diagonals;

// Takes the axis of a subscript of the index and its lag in place of that lag.
static bool straighten(Graph *graph, Diagonals *diagonals, Node *index) {
  Nodes lags = BINARY(index->low, LT, index->high)->free, nodes = nodes_under(graph->context, diagonals->plain);
  Interval span = interval_of(graph, index);
  if (lags.count != 1 || span.is_capacity || !(span.least >= 0 && span.most < INT32_MAX)) return false;
  Node *lag = lags.items[0];
  FOR_EACH (read, nodes) {
    for (int axis = 0; (*read)->op == OP_LOAD && !(*read)->tensor->rows && axis < (*read)->count; axis++) {
      // One that may leave its axis stands under a check, and so is not linear.
      Node *subscript = (*read)->args[axis];
      Linear sum = linear_of(graph, subscript);
      int64_t step, stride;
      if (subscript->free.count != 2 || !linear_factor(&sum, lag, &step) || llabs(step) != 1 ||
          !linear_factor(&sum, index, &stride) || !stride)
        continue;
      Node *box = counting(graph, index->name, (int64_t)span.most + 1),
           *along = counting(graph, "p", (*read)->tensor->shape[axis]);
      Node *solution = int_combine(graph, lag, step, int_subtract(graph, along, subscript));
      Node *plain = substitute_one(graph, substitute_one(graph, diagonals->plain, lag, solution), index, box);
      diagonals->plain = plain = within_ranges(graph, plain);
      bool is_tap = known_size(box) < known_size(along);
      // The taps of a dilated filter make no phases.
      int64_t phases = is_tap ? 1 : llabs(stride);
      diagonals->phases *= phases;
      diagonals->widest_stride = larger(diagonals->widest_stride, phases);
      PUSH(graph->context, diagonals->places, is_tap ? along : box);
      PUSH(graph->context, diagonals->taps, is_tap ? box : along);
      diagonals->axes = nodes_joined(graph->context, diagonals->axes, (Nodes){(Node *[]){box, along}, 2, 2});
      diagonals->subscripts =
          nodes_joined(graph->context, diagonals->subscripts, (Nodes){(Node *[]){index, subscript}, 2, 2});
      return with_safe_reads(graph, with_safe_reads(graph, plain, box), along) == plain;
    }
  }
  return false;
}

// Whether a tensor has a value for each term, so that there is no filter that the results share.
static bool reads_each_pair(Graph *graph, const Diagonals *diagonals) {
  Nodes nodes = nodes_under(graph->context, diagonals->plain);
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && has_any_of(*read, diagonals->places) && has_any_of(*read, diagonals->taps))
      return true;
  }
  return false;
}

// As a convolution, its columns would be the phases, and the indices that only the filter has.
static bool makes_a_tile(const Algebra *algebra, const Diagonals *diagonals, Nodes others, const Node *term) {
  Graph *graph = algebra->graph;
  Nodes nodes = nodes_under(graph->context, diagonals->plain);
  double columns = (double)diagonals->phases;
  FOR_EACH (index, others) {
    bool slides = false;
    FOR_EACH (read, nodes) {
      slides |= (*read)->op == OP_LOAD && depends_on(*read, *index) && has_any_of(*read, diagonals->places);
    }
    columns *= slides ? 1 : index_size(graph, *index);
  }
  // On a CPU, overlaps.c finds columns for a plain product.
  return diagonals->widest_stride <= MAX_PHASES &&
         (columns >= LEAST_COLUMNS || (!algebra->is_for_gpu && !term->nesting));
}

static Node *with_plain_sums(Rewriter *rewriter, Node *node) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  if (node->nesting < 2) return node;
  if (node->op != OP_SUM || node->type != TYPE_REAL)
    return op_is_reducer(node->op) ? node : rewrite_arguments(rewriter, node);
  Diagonals diagonals = {.plain = node, .phases = 1};
  Nodes fixed = {0};
  for (Node *index; diagonals.plain->op == OP_SUM;) {
    diagonals.plain = open_reducer(graph, diagonals.plain, &index);
    PUSH(context, *(has_known_range(index) ? &fixed : &diagonals.moving), index);
  }
  const Node *term = diagonals.plain;
  double terms = indices_size(graph, nodes_joined(context, node->free, diagonals.moving)),
         work = indices_size(graph, fixed) * (term->nesting ? LEAST_WORK_OF_A_TERM : 1);
  if (!diagonals.moving.count || !fixed.count || !are_dense(node->free) || work < LEAST_WORK_OF_A_TERM ||
      terms * work < LEAST_TERMS || can_fault(context, just(context, node)))
    return node;
  for (int i = fixed.count - 1; i >= 0; i--)
    diagonals.plain = make_reducer(graph, OP_SUM, fixed.items[i], diagonals.plain, NULL);
  FOR_EACH (index, diagonals.moving) {
    if (!straighten(graph, &diagonals, *index)) return node;
  }
  Nodes others = {0};
  FOR_EACH (index, node->free) {
    if (depends_on(diagonals.plain, *index)) PUSH(context, others, *index);
  }
  bool has_filter = !reads_each_pair(graph, &diagonals), has_taps_first = has_filter && diagonals.phases == 1;
  Nodes axes =
      nodes_joined(context, nodes_joined(context, others, has_taps_first ? diagonals.taps : diagonals.places),
                   has_taps_first ? diagonals.places : diagonals.taps);
  if (axes.count != diagonals.plain->free.count || axes.count > RICCI_MAX_RANK - 2 ||
      indices_size(graph, axes) > MOST_WASTE * terms ||
      (has_filter && makes_a_tile(algebra, &diagonals, others, term)))
    return node;
  Node *sum = name_over(algebra, "plain", axes, diagonals.plain);
  sum->tensor->prefers_storage = true;
  sum = substitute(graph, sum, diagonals.axes.items, diagonals.subscripts.items, diagonals.axes.count);
  for (int i = diagonals.moving.count - 1; i >= 0; i--)
    sum = make_reducer(graph, OP_SUM, diagonals.moving.items[i], sum, NULL);
  return sum;
}

Statements sum_diagonals_last(Algebra *algebra, Statements statements) {
  return rewrite_outside_scans(algebra, statements, with_plain_sums, algebra);
}
