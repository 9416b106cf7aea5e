// Several indices as one, whose digits they are: i < 4 and j < 5 become f < 20, with i = f / 5 and j = f % 5.
#pragma once

#include "ir/node.h"

// The members have known ranges, and the last runs fastest. `digits` receives what stands for each.
Node *fuse_indices(Graph *graph, Nodes members, Nodes *digits);
