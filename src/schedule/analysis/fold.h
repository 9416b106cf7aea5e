// Reducers as folds: a state that takes in one term at a time, and that merges with the state of other terms.
#pragma once

#include "ir/node.h"

// The second part is NULL for most reducers. An `arg*` keeps a position there, a logsumexp the sum under its
// peak. Running results that start anew have one part more.
enum { MAX_STATE_PARTS = 3 };
typedef struct {
  Node *parts[MAX_STATE_PARTS];
} FoldState;

// Of a state that has taken no term yet, where a variable `graph` is at hand.
#define NO_POSITION make_int(graph, INT64_MAX)

// `type` is that of the terms.
FoldState fold_start(Graph *graph, Op op, Type type, bool is_single);
// Terms come by rising position.
FoldState fold_step(Graph *graph, Op op, FoldState state, Node *term, Node *position);
// A logsumexp in two steps: its peak rises to that of several terms, which are then added.
FoldState fold_raise_peak(Graph *graph, FoldState state, Node *peak);
FoldState fold_below_peak(Graph *graph, FoldState state, Node *term);
FoldState fold_merge(Graph *graph, Op op, FoldState a, FoldState b);
Node *fold_result(Graph *graph, Op op, FoldState state, Node *low, Node *high);
// A term that changes nothing; NULL if taking a term twice changes nothing.
Node *fold_padding(Graph *graph, Op op, Type type);
