// What stages.c, which places statements, shares with hoist.c, which takes reducers out of them.
#pragma once

#include "schedule/scheduler.h"

// So many later statements are looked at for a share in the slabs.
enum { SLAB_REACH = 8 };

// The stage in slabs that statements may still join, if it has a `start`.
typedef struct {
  Stage stage;
  Node *size;
  Tensors results;
  Map temporaries; // the tensors that each slab makes anew
  Map cut_axes;    // for a result, the place of the stride of its axis that is cut
  bool is_filling; // the reducers of one of its statements are being placed
} OpenSlabs;

typedef struct {
  Scheduler *scheduler;
  Graph *graph;
  Map stored; // by the reducer, closed over its indices
  OpenSlabs slabs;
} Hoister;

// What the oversize results of a statement that depend on one of its loops take for one of its values.
typedef struct {
  double bytes;
  bool is_step;      // of running results
  bool shares_reads; // its values read some of the same, so thin slabs would read that again
} LoopShare;

// One statement's share of the work.
typedef struct {
  Hoister *hoister;
  Nodes loops;
  Nodes invariants; // reducers inside others whose index they do not have
  Node *kept;       // the one reducer that stays in a pair kernel
  bool keeps_inner; // so do the products in its terms
  bool is_in_kept;
  bool is_added;     // the statement is a `+=`, whose kernel has no tiles
  bool is_scattered; // and its targets may repeat, so that no threads share the terms of a reducer
  bool only_survey;  // nothing is stored; `shares` is filled in
  Map surveyed;
  LoopShare *shares;     // for each loop
  bool has_mixed_ranges; // so that its long reducers are better off apart
} Site;

bool varies_by_slab(const Hoister *hoister, Node *node);
// Whether the node reads what the open slabs make. Its subscript along their cut is NULL if it has none.
bool is_slab_result(const Hoister *hoister, const Node *node);
Node *cut_subscript(const Hoister *hoister, const Node *read);
// Outside the open slabs, the kernel runs before them.
void add_kernel(Hoister *hoister, Kernel kernel, bool in_slab);
// Slabs fit the cache if they can, but are no thinner than a tile while there is room.
int64_t slab_size(const Scheduler *scheduler, int64_t extent, LoopShare share);
void open_slabs(Hoister *hoister, int64_t extent, int64_t slab);
// Replaces the sums of these statements that the open slabs can take. `pending` is written after the slabs, or
// is NULL.
void take_sums_into_slabs(Hoister *hoister, const Tensor *pending, Statements following);
// Replaces each long sum with few results whose terms hold too much to store, by its total over slabs.
void cut_long_sums(Hoister *hoister, Statement *statement, Statements following);
// With `labels`, the statement's value is an ordering, and both tensors have a last axis for the rank.
void place_statement(Hoister *hoister, Statement statement, Tensor *labels, Statements following);
// The statement with reads in place of the reducers that are worth storing, which it places.
Statement hoist_from(Site *site, const Statement *statement);
// A reducer of the statement whose inner products need no storage; NULL if there is none.
Node *nested_reducer(const Hoister *hoister, const Statement *statement);
// An order statistic of a ragged row as a read of that row's ordering, which it places; NULL if that does not
// pay.
Node *read_sorted_row(Hoister *hoister, Node *reducer);
