// Several indices as one, whose digits they are: i < 4 and j < 5 become f < 20, with i = f / 5 and j = f % 5.
#pragma once

#include "ir/node.h"

// The members have known ranges, and the last runs fastest. `digits` receives what stands for each.
Node *fuse_indices(Graph *graph, Nodes members, Nodes *digits);
// The node with new indices in place of the digits of `fused`, the slowest first. `digits` receives what they
// stand for. If the node uses `fused` in any other way, that is its one member.
Node *split_index(Graph *graph, Node *node, Node *fused, Nodes *members, Nodes *digits);

typedef struct {
  Node *node;
  Nodes members, digits;
} Ungrouped;
// The same for all fused indices of the node, as far as a tensor could have an axis for each.
Ungrouped ungrouped(Graph *graph, Node *node);
