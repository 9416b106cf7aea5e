// The equalities under which the term of a reducer counts.
#pragma once

#include "ir/node.h"

// The term that leaves a reducer as it is, or that is picked only if no other beats it.
Node *neutral_term(Graph *graph, Op op, Type type);
// Whether the node subtracts what is always finite, and so keeps a -inf.
bool is_finite_shift(const Node *node);
// Those that hold wherever the node differs from `neutral`.
Nodes equalities_in(Graph *graph, Node *node, Node *neutral);
