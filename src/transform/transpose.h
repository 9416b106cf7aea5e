// The adjoint of a read: where the cotangent of each element that was read goes.
#pragma once

#include "ir/program.h"

// What encloses an expression: a loop over an index, or a condition under which it is evaluated.
typedef struct Enclosure {
  const struct Enclosure *outer;
  Node *index, *condition; // one of the two
} Enclosure;

// The total that the element at `indices` receives, as guarded reads. False if that takes a scatter.
bool transpose_as_read(Graph *graph, const Enclosure *enclosure, Node *read, Node *cotangent, Nodes indices,
                       Node **total);
// A statement that adds the cotangent where the read took place. The caller sets its tensor.
Statement transpose_as_scatter(Graph *graph, const Enclosure *enclosure, Node *read, Node *cotangent);
