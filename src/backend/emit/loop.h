// The loop that reducers over one range share. Terms are taken in blocks, each with a state of its own that is
// then merged into the total.
#pragma once

#include "backend/emit/emitter.h"
#include "schedule/analysis/fold.h"
#include "schedule/analysis/quick_term.h"

typedef struct {
  Node *reducer, *term;
  QuickTerm quick;
  FoldState start, block_start;
  bool vector, wide;      // a wide total is a float64 for terms of float32
  bool has_real_position; // that of an `arg*` counts from the first term, and is infinite until there is one
  const char *block[2], *total[2]; // the variables of the two states
  const char *peak;                // of the batch, for a logsumexp that takes its terms in batches
} Fold;

typedef struct {
  Emitter *emitter;
  LIST(Fold) folds;
  Node *index;
  bool has_lanes, has_group, is_single; // whether vector lanes, or GPU threads, share the terms
  const char *first, *count;            // of the block
  Nodes staged;                         // what a block of GPU threads reads from shared memory
} Loop;

static inline int part_count(const Fold *fold) { return fold->start.parts[1] ? 2 : 1; }
// Vectors of integers are slow, so within a block an `arg*` notes its step as a real, or -1.
static inline bool counts_steps(const Fold *fold) {
  return fold->vector && op_gives_position(fold->reducer->op);
}

static inline bool takes_held_row(const Loop *loop) {
  return loop->has_group && runs_over_held_row(loop->emitter, loop->index);
}

FoldState bind_state(Loop *loop, const Fold *fold, const char *const *names);
void assign_state(Loop *loop, const Fold *fold, const char *const *names, FoldState state, bool declares);
Nodes quick_terms(const Loop *loop);
// Opens the scope of the term that lies `step` after the first of the block.
void open_step(Loop *loop, const char *step, const char *lane_count);
void take_term(Loop *loop, const Fold *fold, Node *term, const char *step, const char *lane_count);
// Takes the quick terms of a block, if they stream through a GPU's memory. Returns whether it did.
bool emit_with_early_reads(Loop *loop);
// Declares the block's states and takes its terms into them.
void emit_block_of_terms(Loop *loop);
