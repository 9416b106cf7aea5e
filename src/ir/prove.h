// Proofs about integer expressions from the ranges of their indices.
#pragma once

#include "ir/node.h"

// Appends expressions that are at least 0 wherever `condition` has the given truth.
void add_facts(Graph *graph, Nodes *facts, Node *condition, bool truth);
// False also if no proof was found.
bool proves_in_range(Graph *graph, Node *node, Node *extent, Nodes facts);
// Whether the ranges of its indices give an inequality that truth.
bool proves_condition(Graph *graph, Node *condition, bool truth);
