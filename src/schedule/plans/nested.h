// The plan of nested products on a GPU.
#pragma once

#include "schedule/plans/tile.h"

// Sums over the depth of the kernel's pair tile, whose terms hold products of its row and depth. A wide sum is
// a product with that tile's column. With a key, all sums are measured from its running maximum.
enum { MAX_INNER_PRODUCTS = 2, MAX_WIDE_SUMS = 2, NESTED_TILE = 64, LEAST_NESTED_SIDE = 64 };
typedef struct {
  PairTile inner[MAX_INNER_PRODUCTS + 1]; // the last is for a trial
  int inner_count;
  Node *key, *peak;                 // the latter is a variable
  Nodes terms, totals;              // of the plain sums, and variables for them
  Nodes lefts, rights, wide_totals; // the same of the wide sums
  Nodes panels;                     // of the inner products, and then of the wide sums
  // For each wide sum, the inner product whose panels it reads transposed. Either all do so, or none.
  int lenders[MAX_WIDE_SUMS];
  bool borrows_panels;
  Statements results; // the kernel's stores in those variables
} Nested;
// What a thread takes for sums and for operands on their way to the cores.
static inline int nested_registers(const PairTile *pair, const Nested *nested) {
  int tiles = nested->inner_count > nested->rights.count ? nested->inner_count : nested->rights.count;
  int wides = nested->rights.count;
  bool has_runs = false;
  for (int i = 0; i < nested->inner_count; i++) has_runs |= nested->inner[i].longest > product_run_terms(pair);
  bool is_rounded = pair->format == ROUNDED_OPERANDS;
  return ((tiles + has_runs) * NESTED_TILE + (wides + (wides > 1 && !is_rounded)) * pair->block_columns) / 2 +
         (is_rounded ? 16 : 32);
}
