#include "schedule/analysis/fold.h"

#include <float.h>
#include <math.h>

#include "transform/lower.h"

static Op pairwise(Op op) {
  return op == OP_SUM ? OP_ADD : op == OP_PROD ? OP_MUL : op == OP_MINIMUM ? OP_MIN : OP_MAX;
}

FoldState fold_start(Graph *graph, Op op, Type type, bool is_single) {
  // The peak starts finite, so that terms of -inf are infinitely far below it.
  if (op == OP_LOGSUMEXP)
    return (FoldState){{make_real(graph, is_single ? -FLT_MAX : -DBL_MAX), make_real(graph, 0)}};
  if (!op_gives_position(op)) return (FoldState){{empty_reduction(graph, op, type)}};
  return (FoldState){{empty_reduction(graph, op == OP_ARGMIN ? OP_MINIMUM : OP_MAXIMUM, type), NO_POSITION}};
}

// Whether `a` replaces `b` whatever their positions: it is better, or is NaN where `b` is not.
static Node *beats(Graph *graph, Op op, Node *a, Node *b) {
  Node *no_better = make_binary(graph, op == OP_ARGMIN ? OP_GE : OP_LE, a, b);
  return BINARY(make_unary(graph, OP_NOT, no_better), AND, BINARY(b, EQ, b));
}

static FoldState choose(Graph *graph, Node *condition, FoldState a, FoldState b) {
  return (FoldState){{make_ifelse(graph, condition, a.parts[0], b.parts[0]),
                      make_ifelse(graph, condition, a.parts[1], b.parts[1])}};
}

static Node *decay(Graph *graph, Node *gap) {
  return make_unary(graph, OP_EXP2, BINARY(gap, MUL, make_real(graph, -M_LOG2E)));
}

FoldState fold_raise_peak(Graph *graph, FoldState state, Node *peak) {
  return (FoldState){{peak, BINARY(state.parts[1], MUL, decay(graph, BINARY(peak, SUB, state.parts[0])))}};
}

FoldState fold_below_peak(Graph *graph, FoldState state, Node *term) {
  Node *peak = state.parts[0];
  return (FoldState){{peak, BINARY(state.parts[1], ADD, decay(graph, BINARY(peak, SUB, term)))}};
}

FoldState fold_step(Graph *graph, Op op, FoldState state, Node *term, Node *position) {
  Node *held = state.parts[0];
  if (op_gives_position(op))
    return choose(graph, beats(graph, op, term, held), (FoldState){{term, position}}, state);
  if (op != OP_LOGSUMEXP) return (FoldState){{make_binary(graph, pairwise(op), held, term)}};
  Node *gap = make_unary(graph, OP_ABS, BINARY(term, SUB, held)), *sum = state.parts[1];
  Node *ratio = decay(graph, gap);
  Node *rises = BINARY(term, GT, held);
  return (FoldState){{BINARY(held, MAX, term),
                      make_ifelse(graph, rises, BINARY(BINARY(sum, MUL, ratio), ADD, make_real(graph, 1)),
                                  BINARY(sum, ADD, ratio))}};
}

FoldState fold_merge(Graph *graph, Op op, FoldState a, FoldState b) {
  if (op_gives_position(op)) {
    Node *ties = make_unary(graph, OP_NOT, beats(graph, op, a.parts[0], b.parts[0]));
    return choose(graph,
                  BINARY(beats(graph, op, b.parts[0], a.parts[0]), OR,
                         BINARY(ties, AND, BINARY(b.parts[1], LT, a.parts[1]))),
                  b, a);
  }
  if (op != OP_LOGSUMEXP) return (FoldState){{make_binary(graph, pairwise(op), a.parts[0], b.parts[0])}};
  Node *ratio = make_unary(
      graph, OP_EXP, make_unary(graph, OP_NEG, make_unary(graph, OP_ABS, BINARY(a.parts[0], SUB, b.parts[0]))));
  Node *rises = BINARY(b.parts[0], GT, a.parts[0]);
  Node *lower = make_ifelse(graph, rises, a.parts[1], b.parts[1]),
       *higher = make_ifelse(graph, rises, b.parts[1], a.parts[1]);
  return (FoldState){{BINARY(a.parts[0], MAX, b.parts[0]), BINARY(BINARY(lower, MUL, ratio), ADD, higher)}};
}

Node *fold_result(Graph *graph, Op op, FoldState state, Node *low, Node *high) {
  Node *held = state.parts[0];
  if (op == OP_LOGSUMEXP)
    return make_ifelse(graph, BINARY(held, EQ, make_real(graph, INFINITY)), held,
                       BINARY(held, ADD, make_unary(graph, OP_LOG, state.parts[1])));
  if (!op_gives_position(op)) return held;
  // No term beat the start, so all are equal to it.
  Node *first = make_ifelse(graph, BINARY(low, LT, high), low, make_int(graph, -1));
  return make_ifelse(graph, BINARY(state.parts[1], EQ, NO_POSITION), first, state.parts[1]);
}

Node *fold_padding(Graph *graph, Op op, Type type) {
  return op == OP_SUM || op == OP_PROD || op == OP_LOGSUMEXP ? empty_reduction(graph, op, type) : NULL;
}
