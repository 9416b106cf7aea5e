// Running sums of terms that decay with their distance, and of those times powers of the distance.
#pragma once

#include "transform/laws/laws.h"

enum { MAX_MOMENT = 3 };

// For each power of the distance. NULL stands for 0.
typedef struct {
  Node *of[MAX_MOMENT + 1];
} Moments;

typedef struct {
  Node *position;          // an index over `padded_length` places
  Nodes axes;              // of the results: the position, and the indices that tell chains apart
  Node *time;              // at the position; it never falls, and may be the position itself
  Node *distance, *weight; // a variable, and a function f of it with f(a + b) = f(a) * f(b), or NULL for 1
  int degree;
  Op product;
} Decay;

int64_t padded_length(int64_t length);
// Reads of sum[u <= p](d^k * weight(d) * term[u]) for each k up to the degree, where d = time[p] - time[u].
Moments running_moments(Algebra *algebra, const Decay *decay, Node *term);

// NULL stands for 1 in a product, and for 0 in a sum.
Node *optional_product(Graph *graph, Op op, Node *a, Node *b);
Node *optional_sum(Graph *graph, Node *a, Node *b);
