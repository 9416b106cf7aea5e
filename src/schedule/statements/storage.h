// How a reducer is stored, once hoist.c has decided to.
#pragma once

#include "ir/digits.h"
#include "schedule/problems/groups.h"
#include "schedule/statements/hoist.h"

typedef struct {
  Ungrouped form;        // what is stored
  Nodes indices, ranges; // those of the form as they first appear, and a known range for each
  double bytes;
  bool is_ordering;     // with a last axis for the rank
  bool is_for_each_row; // of a ragged tensor, in place of each element
} Storage;

// False if no tensor could hold the reducer.
bool find_storage(Hoister *hoister, Node *reducer, Storage *storage);
bool has_been_filled(Hoister *hoister, const Storage *storage);
bool is_stored(Hoister *hoister, Node *reducer);
// Places the statement that fills it, unless an earlier one has.
Node *read_storage(Hoister *hoister, Node *reducer, const Storage *storage);
// The ordering behind an order statistic, as a `smallest` whose rank is the number of ranks to keep.
Node *as_ordering(Graph *graph, Node *reducer, int64_t ranks);
