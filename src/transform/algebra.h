// Building derivatives in simplified form. NULL stands for a derivative that is zero everywhere.
#pragma once

#include "ir/node.h"

Node *add_terms(Graph *graph, Node *a, Node *b);
Node *scale(Graph *graph, double factor, Node *node);
// The product of the chain rule: zero if either side is, even if the other is not finite.
Node *chain(Graph *graph, Node *a, Node *b);
// `node` where the condition holds, and zero elsewhere.
Node *only_if(Graph *graph, Node *condition, Node *node);
Node *sum_over(Graph *graph, Node *index, Node *node);
// Never NULL, and of real type.
Node *real_or_zero(Graph *graph, Node *node);
// The node as a product of others; none if there are too many.
Nodes factors_of(Context *context, Node *node);
