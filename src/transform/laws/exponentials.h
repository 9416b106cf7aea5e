// Terms that differ from one step of running results to the next only by a factor, as those of a softmax do.
#pragma once

#include "ir/node.h"

// The term is scale * weight * exp(own + outer). Only `weight` and `own` depend on the summed index, and only
// `scale`, which may be NULL, and `outer` on the steps.
typedef struct {
  Node *weight, *own, *outer, *scale;
  Op product;
} Exponential;

bool split_exponential(Graph *graph, Node *term, const Node *index, Nodes steps, Exponential *split);
// The sum of such terms, from reads of running results that `store` makes of their parts.
Node *sum_by_running_results(Graph *graph, const Exponential *split, Node *has_terms,
                             Node *(*store)(Op, Node *term, void *state), void *state);
// The same from that of weight * exp(own - peak).
Node *sum_from_peak(Graph *graph, const Exponential *split, Node *peak, Node *sum, Node *has_terms);
