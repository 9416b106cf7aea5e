// Sums in a derivative that the formula itself has computed.
#pragma once

#include "ir/program.h"

// Whether the node is a sum of terms with an exponential factor, which its derivatives may hold again.
bool sums_exponentials(Graph *graph, Node *node);
// Makes the derivative read the `known` tensors in place of computing their sums again.
void read_known_sums(Program *derivative, Names known);
