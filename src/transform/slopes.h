// The derivative rules, which both modes share. `value` is the node itself, or a read of where it is stored.
#pragma once

#include "ir/node.h"

// The partial derivative of an operator or function by one argument; NULL if it is zero.
Node *operand_slope(Graph *graph, Node *node, Node *value, int argument);
// The partial derivative of a sum, mean, product or logsumexp by the term at `index`.
Node *term_slope(Graph *graph, Node *reducer, Node *value, Node *index);
// For a reducer that picks one term, the position of that term; otherwise NULL. `exists` tells whether there is
// one.
Node *winning_position(Graph *graph, Node *reducer, Node **exists);
// Whether the node is a logsumexp with 0 in place of -inf. That changes no derivative, as all its slopes are 0
// there.
bool is_guarded_logsumexp(Node *node);
