// A long sliding window is made of short ones, which its neighbours share. With 500 = 22 * 22 + 16,
//
//   y[i] = sum[k < 500](x[i+k])
//
// becomes
//
//   t[p] = sum[u < 22](x[p+u]);   y[i] = sum[c < 22](t[i+22*c]) + sum[484 <= k < 500](x[i+k])
//
// Nothing is subtracted, as it would be from running sums, so no digits are lost. Maxima and minima go alike.
#include <math.h>

#include "ir/linear.h"
#include "transform/laws/laws.h"

enum { LEAST_WINDOW = 64, LEAST_TERMS = 1 << 20, LEAST_GPU_TERMS = 1 << 25 };

// The term as a function of `place`, which is `outer` plus `shift`; NULL if it needs either of those apart.
static Node *at_place(Graph *graph, Node *term, Node *outer, Node *shift, Node *place) {
  Node *moved = in_linear_form(graph, substitute_one(graph, term, outer, int_subtract(graph, place, shift)));
  return depends_on(moved, shift) ? NULL : moved;
}

static Node *in_two_levels(Algebra *algebra, Op op, Node *term, Node *outer, Node *place, int64_t length) {
  Graph *graph = algebra->graph;
  int64_t size = (int64_t)sqrt((double)length), count = length / size;
  Node *within = counting(graph, "u", size), *run = counting(graph, "c", count),
       *start = counting(graph, "p", known_size(outer) + (count - 1) * size);
  Node *piece = substitute_one(graph, term, place, int_combine(graph, start, 1, within));
  Nodes axes = {0};
  FOR_EACH (index, term->free) {
    if (*index != place && (*index)->id < outer->id) PUSH(graph->context, axes, *index);
  }
  PUSH(graph->context, axes, start);
  FOR_EACH (index, term->free) {
    if (*index != place && (*index)->id > outer->id) PUSH(graph->context, axes, *index);
  }
  Node *pieces = define_over(algebra, "pieces", axes, make_reducer(graph, op, within, piece, NULL));
  Node *whole = make_reducer(graph, op, run,
                             substitute_one(graph, pieces, start, int_combine(graph, outer, size, run)), NULL);
  if (count * size == length) return whole;
  Node *left = counting(graph, "k", length - count * size),
       *last = int_offset(graph, int_combine(graph, outer, 1, left), count * size);
  return make_binary(graph,
                     op == OP_SUM       ? OP_ADD
                     : op == OP_MINIMUM ? OP_MIN
                                        : OP_MAX,
                     whole, make_reducer(graph, op, left, substitute_one(graph, term, place, last), NULL));
}

static Node *with_shared_pieces(Rewriter *rewriter, Node *original) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *shift;
  Op op = node->op;
  if ((op != OP_SUM && op != OP_MINIMUM && op != OP_MAXIMUM) || node->args[ARG_BODY]->nesting) return node;
  Node *term = open_reducer(graph, node, &shift);
  if (!are_dense(nodes_with(graph->context, node->free, shift)) || term->op == OP_PINNED ||
      known_size(shift) < LEAST_WINDOW || node->free.count > RICCI_MAX_RANK)
    return node;
  int64_t length = known_size(shift);
  double results = indices_size(graph, node->free);
  if (results * (double)length < (algebra->is_for_gpu ? LEAST_GPU_TERMS : LEAST_TERMS) ||
      16 * results > algebra->room || can_fault(graph->context, just(graph->context, term)))
    return node;
  Node *mirrored =
      substitute_one(graph, term, shift, int_subtract(graph, int_offset(graph, shift->high, -1), shift));
  FOR_EACH (outer, node->free) {
    Node *place = counting(graph, "p", known_size(*outer) + length - 1);
    if (known_size(*outer) < length) continue;
    Node *moved = at_place(graph, term, *outer, shift, place);
    if (!moved) moved = at_place(graph, mirrored, *outer, shift, place);
    if (moved && depends_on(moved, place)) return in_two_levels(algebra, op, moved, *outer, place, length);
  }
  return node;
}

Node *split_long_windows(Algebra *algebra, Node *node) {
  return rewrite_with(algebra->graph, node, with_shared_pieces, algebra);
}
