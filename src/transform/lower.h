// From a bound program to one that generated code can run as it stands: operands have the type that their
// operation computes in, every read is safe wherever it is evaluated, and so an ifelse may evaluate both
// branches.
#pragma once

#include "ir/faults.h"

typedef LIST(FaultSite) FaultSites;

// Returns the subscripts that are checked at run time; a CHECKED node holds a position in that list.
FaultSites lower_program(Program *program);

// The steps of lowering.
void make_types_explicit(Program *program);
FaultSites check_subscripts(Program *program);

// Folds constants and removes casts that cancel. It keeps a program lowered.
Node *simplify(Graph *graph, Node *node);
Node *cast(Graph *graph, Node *node, Type type);
// What a reducer other than a mean gives over an empty range.
Node *empty_reduction(Graph *graph, Op op, Type type);
