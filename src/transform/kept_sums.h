// Sums that a forward pass keeps only at some sizes: when they are long, and not many.
#pragma once

#include "ir/program.h"

typedef struct {
  const char *name; // of the tensor that holds it
  Node *sum;        // with an axis for each of its free indices
} KeptSum;
typedef LIST(KeptSum) KeptSums;

// Those that the program computes in full anyway, in the order in which it does.
KeptSums find_costly_sums(const Program *program);
// Defines their tensors, each of which is empty unless it pays, and reads them.
void keep_sums(Program *forward, KeptSums sums);
// Reads their tensors where those are not empty. The caller makes inputs of the ones that are read.
void read_kept_sums(Program *backward, KeptSums sums);
