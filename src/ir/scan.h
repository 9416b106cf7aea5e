// Recurrences. Their statements are like any others, but for reads of the scan's tensors at earlier steps.
// Such a read stands under a condition, so that it is right wherever it is copied to.
#pragma once

#include "ir/program.h"

enum { MAX_SCAN_INDICES = 2, MAX_REACH = 1 << 30 };

// How many indices the tensor's scan has, and the axis of the first or the second.
static inline int scan_rank(const Tensor *tensor) {
  return tensor->scan.number ? 1 + tensor->scan.has_second : 0;
}
static inline int scan_axis(const Tensor *tensor, int which) {
  return which ? tensor->scan.second_axis : tensor->scan.time_axis;
}
// Whether it has two indices, or a ragged axis after its index: see transform/padded_scans.c.
static inline bool is_padded_scan(const Tensor *tensor) {
  return tensor->scan.number && (tensor->scan.has_second || tensor->levels > tensor->scan.time_axis);
}
static inline bool is_padded_axis(const Tensor *tensor, int axis) { return tensor->padded_axes >> axis & 1; }

// Moves `block`, which starts empty, to the next whole scan or else the next statement. False after the last.
bool next_block(Statements statements, Statements *block);

// NULL outside a scan.
static inline Node *time_index(const Statement *statement) {
  const ScanPlace *scan = &statement->tensor->scan;
  return scan->number ? statement->subscripts.items[scan->time_axis] : NULL;
}
// Whether the node reads a tensor of the scan that `member` is in.
static inline bool reads_state(const Node *node, const Tensor *member) {
  return node->op == OP_LOAD && member->scan.number && node->tensor->scan.number == member->scan.number;
}

// The condition under which a scan in that direction has a step before `time`.
Node *has_previous_step(Graph *graph, Node *time, bool is_reverse);
// The condition under which the earlier step that a read of a scan's tensor asks for exists. NULL unless its
// subscripts there are indices and constants, which reach back.
Node *has_step_of(Graph *graph, const Node *read);
// The read, if the node is `ifelse(has_step_of(read), read, anything)`; otherwise NULL.
Node *earlier_step_in(Graph *graph, Node *node);
// Whether the node is the program's `any_value`, of whatever type.
bool is_any_value(const Program *program, const Node *node);
// Adds what the statement stores to a set of tensors.
void note_targets(Context *context, const Statement *statement, Map *tensors);
