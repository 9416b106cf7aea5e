// Several rows, columns or summed axes of a contraction as one index each.
//
//   t[a,b,c,d] = sum[e,f](u[a,e,b,f] * v[d,f,c,e])   is a matrix product over a*b, c*d and e*f
//
// The old indices become digits of the new ones, and `tabulate_digits` later turns those into addresses.
#pragma once

#include "schedule/schedule.h"

// Whether a tile can take the reducer, once indices that the same reads depend on are grouped.
bool has_pair_shape(Graph *graph, Nodes indices, Node *reducer);
// Groups the kernel's indices in that way.
void group_sides(Graph *graph, Kernel *kernel, Node *reducer);
// Makes one reducer of those that stand directly inside each other, where they are the depth of a contraction
// or run through memory as one.
Node *group_depths(Graph *graph, Node *node);
// Whether the target is better off without a tile: one side is so short that packing the other would take
// longer than the products, and the other has rows that lanes can read in place.
bool is_better_unpacked(Graph *graph, Nodes indices, Node *reducer, const Schedule *schedule);
