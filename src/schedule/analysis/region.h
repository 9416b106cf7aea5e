// What is left of a map's tests of its lane index, in a region of that index.
#pragma once

#include "ir/program.h"

typedef struct {
  Node *lane;
  Nodes facts; // none of them is negative there
} Region;

// Returns whether any store changed.
bool simplify_stores(Graph *graph, Statements *stores, Region region);
// Whether a second form of the stores could repay the time to compile it.
bool suits_an_interior(Graph *graph, Statements stores, const Node *lane);
// The stores for the lanes that lie `edge` or more from all ends of the region; none if they are no simpler.
Statements interior_stores(Graph *graph, Statements stores, Region region, int edge);
