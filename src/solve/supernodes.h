// The supernodes of a Cholesky factor: runs of columns that have the same rows below them, or so nearly the
// same that storing a few zeros is quicker than keeping them apart.
#pragma once

#include "solve/block_graph.h"

typedef struct {
  int32_t width, below; // its columns, and the rows below them
  int32_t parent;       // the supernode of the first of those rows; -1 without any
} Supernode;

// In the model's scratch memory. Each subtree is a run of supernodes that ends with its root.
typedef struct {
  int32_t count;
  Supernode *nodes;
  int32_t *blocks;  // in their final order, which keeps those of a supernode together
  int32_t *node_of; // each block
  double work, elements;
} Supernodes;

// The time that a supernode takes, in multiplications of a dense matrix product.
double supernode_work(double width, double below);
// For the blocks in an order of elimination.
Supernodes find_supernodes(System *system, const BlockGraph *graph, const int32_t *order);
