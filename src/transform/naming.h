// Giving costly terms statements of their own, so that derivatives read their values and share their adjoints.
#pragma once

#include "ir/program.h"

// Names the long reducers, and if asked the costly functions, that change with the variables and have at most
// `most_elements` values. The program is bound.
void name_costly_terms(Program *program, Names variables, bool with_functions, double most_elements);

// Names each reducer that is the same for all values of a loop around it, such as the sum under a softmax. Its
// cotangent is then summed over that loop before it is passed on, as if the user had named it. So it
// does with products for the pairs of a ragged row, inside a reducer over that row.
void name_repeated_reducers(Program *program, bool is_derived_next);

// The reducer with an index for each quotient, such as div(c, 64), through which alone it depends on an index.
Node *over_quotients(Graph *graph, Node *reducer, Nodes *coarse, Nodes *quotients);

// Names the functions in a scan whose slopes follow from their values, so that a reverse scan need not wait for
// them again at each step.
void name_gates(Program *program);

// Whether the index can be an axis of a tensor, and whether the indices can be all of them.
bool starts_an_axis(const Node *index);
bool span_axes(Context *context, Nodes indices);

static inline bool is_costly_function(const Node *node) {
  enum { LEAST_COST = 8 };
  return operations[node->op].form == FORM_FUNCTION && operations[node->op].cost >= LEAST_COST;
}

// Ranges up to this length are written out.
enum { SHORT_RANGE = 4 };
