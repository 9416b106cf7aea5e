// The state of a program, to come back to after an attempt.
#pragma once

#include "ir/program.h"

typedef struct {
  Program *program;
  Program members;
  Graph graph;
  Tensor *tensors;
  size_t bytes; // of the context
} Snapshot;

Snapshot take_snapshot(Program *program);
// Frees all that was allocated in the program's context since: nodes, tensors, lists and later snapshots.
void forget_since(const Snapshot *snapshot);
