// Reads the term of a running sum as products of factors that depend on the gap between two places.
#pragma once

#include "transform/laws/moments.h"

// NULL stands for 1.
typedef struct {
  Node *own;       // the factors that belong to the term's place alone
  Node *written;   // all others, as they stand
  Node *far;       // the same without `rises`, for any term but the nearest
  Node *weight;    // how much `far` changes over a distance
  Nodes rises;     // the factors that are proportional to a gap
  Nodes gradients; // how much each of these grows over a distance of 1
} DecayTerm;
typedef LIST(DecayTerm) DecayTerms;

typedef struct {
  Graph *graph;
  Node *index;
  int away;       // 1 or -1: how the index moves from one term to the next further one
  Node *second;   // the index of the term next to the nearest
  Node *distance; // a variable
  Node *sense;    // a variable: 1 if `time` rises towards the nearest term, and -1 if it falls

  // These are found.
  Node *time;     // what gaps are differences of: the index, or an expression of it
  Node *time_now; // if it is an expression, its value at the place of the result
  Op product;
} DecayReader;

// Empty if there are too many.
DecayTerms read_decay_terms(DecayReader *reader, Node *term);
