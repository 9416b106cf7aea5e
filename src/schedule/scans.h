// The passes that schedule scans, in the order they run.
#pragma once

#include "ir/scan.h"
#include "schedule/scheduler.h"

// The tensors of scans that are outputs or are read from outside, as a set.
Map find_kept_states(Context *context, Statements statements);
// Moves the sums that read no state out of the scans, where they become large products.
Statements lift_from_scans(Scheduler *scheduler, Statements statements);
// Brings scans that do not depend on each other together.
Statements gather_scans(Scheduler *scheduler, Statements statements);
// Takes the place of that and of `hoist_into_stages`, if scans run in segments.
void hoist_by_pass(Scheduler *scheduler, Statements statements);

// The kernels of a scan whose step is slope * state + rest; none for other scans.
Kernels scan_as_prefix(Scheduler *scheduler, Statements block);
// The persistent kernel of a scan. It declines if ordinary kernels for each step serve better, or alone can.
bool schedule_recurrence(Scheduler *scheduler, Statements block, const Map *kept, Kernel *kernel);
// Its phases, from statements in terms of its own indices that read and write locals.
void add_to_phases(Scheduler *scheduler, Recurrence *recurrence, Statement statement, Statements copies);
Local *add_local(Scheduler *scheduler, Recurrence *recurrence, const char *name, Type type, Nodes indices);
bool changes_by_step(Context *context, const Recurrence *recurrence, Node *node);
// On a CPU, narrows its maps to the elements that are needed, and finds their simpler form away from the ends.
void trim_phases(Scheduler *scheduler, Recurrence *recurrence);
// Computes once for each chain what a narrowed map makes of tables of integers; or else its other conditions.
void tabulate_invariants(Scheduler *scheduler, Recurrence *recurrence, Phase *phase, bool takes_conditions);
// Gives sigmoid(a - b) and sigmoid(b - a), the slopes of a logaddexp, one exponential.
void share_exponentials(Graph *graph, Phase *phase);
// Its threads and memory. False if it does not fit.
bool size_recurrence(const Scheduler *scheduler, Recurrence *recurrence, size_t *scratch_bytes);
// Makes one launch of a scan's kernel and the one before it, if they can run side by side.
bool join_recurrences(Scheduler *scheduler, Kernel *earlier, const Kernel *kernel);

// The statements of one step, for a stage that runs once for each. It sets the stage's steps.
Statements statements_of_step(Scheduler *scheduler, Statements block, const Map *kept, Stage *stage);

// The index of a ragged scan's rows, or NULL.
static inline Node *row_index(const Statement *statement) {
  const Node *start = time_index(statement)->low;
  return start->free.count ? start->free.items[0] : NULL;
}
// The store that leaves the last step of a tensor that has a `last_step`.
Statement store_of_last_step(Graph *graph, const Statement *statement, Node *value);
// Subscripts on the state of a scan are in bounds wherever they count.
Node *without_checks(Graph *graph, Node *subscript);
// How many steps before `time` a read of the scan's own tensor lies.
int64_t steps_back(Graph *graph, const Node *read, Node *time);
// For each tensor of the block, an int64_t: the most steps that a read of it goes back.
Map find_reaches(Graph *graph, Statements block);
