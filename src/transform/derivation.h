// What the two modes of differentiation share.
#pragma once

#include "ir/program.h"

typedef struct {
  Program *program; // a copy of the source, which becomes the derivative
  Graph *graph;
  Tensors variables; // the inputs that the derivative is taken by
  Map active_tensors, activity;
} Derivation;

// Finds the named inputs, and the tensors that change with them.
Derivation begin_derivation(Program *program, Names names);
// Whether the node changes smoothly with the variables.
bool is_active(Derivation *derivation, Node *node);
// The active nodes under a root, each after its operands. The walk does not enter reads, reducers, or nodes for
// which `stops` holds, unless that is NULL.
Nodes active_nodes(Derivation *derivation, Node *root, bool (*stops)(void *state, Node *node), void *state);
// One step of the chain rule: the weight of the node, times each slope, is added to the weight of that operand.
void pass_to_operands(Derivation *derivation, Node *node, Node *value, Map *weights);
// Whether all reads in the node are in bounds whatever branch is taken. `plain` remembers such nodes.
bool has_plain_reads(Graph *graph, Map *plain, Node *node);
// The value of a statement, as a read of its tensor where that holds it.
Node *stored_value(Derivation *derivation, const Statement *statement);
// Indices over all of a tensor, under the names that the program uses for its axes.
Nodes indices_over(Derivation *derivation, Tensor *tensor);
// A tensor with the shape of `model`, named after it.
Tensor *add_partner(Derivation *derivation, const char *prefix, Tensor *model);
// Makes a tensor an input, whose shape must be that of `model`.
void add_input_like(Derivation *derivation, Tensor *tensor, Tensor *model);
// Defines a new tensor. The statement gets indices of its own, as later passes expect, and the caller places
// it.
Statement define_apart(Program *program, const char *name, Nodes indices, Node *value);
void add_statement(Derivation *derivation, Statement statement);

// Each appends statements, and returns the outputs of the derivative.
Tensors derive_forward(Derivation *derivation);
Tensors derive_reverse(Derivation *derivation, bool seeded_with_one);
