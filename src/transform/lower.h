// From a bound program to one that generated code can run as it stands: operands have the type that their
// operation computes in, every read is safe wherever it is evaluated, and so an ifelse may evaluate both
// branches.
#pragma once

#include "ir/faults.h"

typedef LIST(FaultSite) FaultSites;

// Returns the subscripts that are checked at run time; a CHECKED node holds a position in that list.
FaultSites lower_program(Program *program);

// The steps of lowering.
void keep_only_last_steps(Program *program);
// The tensors of scans that are read from outside, and not only at their last step, as a set.
Map find_whole_states(Program *program);
void make_types_explicit(Program *program);
FaultSites check_subscripts(Program *program);
// Drops the checks that `pad_scans` has shown to be needless.
void trust_padded_reads(Program *program);

// Folds constants and removes casts that cancel. It keeps a program lowered.
Node *simplify(Graph *graph, Node *node);
// The same in linear form, without the comparisons and checks that the ranges of the indices decide.
Node *within_ranges(Graph *graph, Node *node);
// Whether it is a sum of squares, absolute values and numbers from 0 on.
bool is_never_negative(const Node *node);
Node *cast(Graph *graph, Node *node, Type type);
// What a reducer other than a mean gives over an empty range.
Node *empty_reduction(Graph *graph, Op op, Type type);
// The reducer of that type, or its value if the range is empty or it only counts. `rank` may be NULL.
Node *simplest_reduction(Graph *graph, Op op, Type type, Node *index, Node *body, Node *rank);
// A key whose rising order is the falling order of `key`, and which gives it back in turn.
Node *reversed_key(Graph *graph, Node *key);
// The reducer from the results of its parts. `store_part` gives the read of one reducer over a part.
Node *join_parts(Graph *graph, Op op, Node *part, Node *(*store_part)(Op, void *), void *state);
