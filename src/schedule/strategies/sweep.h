// What the two kinds of sweep share: finding reducers that could join one, and preparing their terms.
#pragma once

#include "schedule/scheduler.h"

enum { MAX_MEMBERS = 32 };

// A reducer with a result for each value of the batch, of `own` and, unless that is NULL, of `lane`.
typedef struct {
  Statement *statement;
  Node *reducer, *own, *lane;
  Nodes batch;
  bool is_wide; // the lane is too long to be written out
} Candidate;
typedef LIST(Candidate) Candidates;

// Those of the statement come first, then those of the following ones that could run now. A reducer with two
// free indices is listed both ways round.
Candidates find_candidates(Scheduler *scheduler, KernelKind kind, Statement *statement, Statements following);

// A kernel whose rows are the candidate's own index, with no members yet.
Kernel begin_sweep(Graph *graph, KernelKind kind, const Candidate *candidate);
// Its terms in the indices of the sweep, with a short lane written out; nothing if the sizes do not agree.
Nodes terms_in_sweep(Graph *graph, Kernel *kernel, const Candidate *candidate, bool by_column);
// Whether all reducers inside the terms are one pair tile, which the kernel then has.
bool take_inner_tile(Graph *graph, Kernel *kernel, Nodes terms);
// Notes the member, and what it reads and writes. The term of a wide one must fit the lanes.
void add_member(Scheduler *scheduler, Kernel *kernel, Member member, bool wide);
// Settles the quick terms and their operands.
void prepare_terms(Scheduler *scheduler, Kernel *kernel);

// Whether the candidate is one of `taken`, either way round.
bool is_taken(const Candidates *taken, const Candidate *candidate);
void replace_candidate(Graph *graph, const Candidate *candidate, Node *value);
