// Operations on complex numbers, in terms of their parts.
#pragma once

#include "ir/node.h"

// A part that is NULL is 0, and takes no part in products.
typedef struct {
  Node *re, *im;
} Parts;

// A result that is real has only its real part, which is not NULL.
Parts complex_operation(Graph *graph, Op op, const Parts *operands);
// For a sum, a mean or a product.
Parts complex_reduction(Graph *graph, Op op, Node *index, Parts term);
