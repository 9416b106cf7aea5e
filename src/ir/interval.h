// The least and the most that an integer expression of a lowered program can be.
#pragma once

#include "ir/program.h"

typedef struct {
  double least, most; // infinite where nothing is known
  bool is_capacity;   // it rests on the total of a packed axis, which a run may find smaller
} Interval;

Interval interval_of(Graph *graph, Node *node);
// The linear form of each integer part, with whole multiples taken out of quotients and remainders.
Node *in_linear_form(Graph *graph, Node *node);
// The bounds of which `bound` is the largest (OP_MAX) or the smallest (OP_MIN).
Nodes bounds_in(Graph *graph, Node *bound, Op op);
// The larger (OP_MAX) or the smaller of two bounds, without the one that never matters.
Node *tighter_bound(Graph *graph, Op op, Node *bound, Node *other);

// The subscript under a check that reports nothing, and only keeps an unused read within its axis.
Node *safe_subscript(Graph *graph, Node *subscript, Node *extent);
static inline Node *without_safety(Node *subscript) {
  return subscript->op == OP_CHECKED && is_constant(subscript->args[2], 0) ? subscript->args[0] : subscript;
}
// Puts such a check on each subscript that follows `index`, also through a range, and may leave its axis.
Node *with_safe_reads(Graph *graph, Node *node, const Node *index);
// For an index whose range depends on others: one from 0 over all that it can be. NULL if that is not known, if
// `node` cannot be read all over it, or if the range is mostly a small part of it.
Node *box_of(Graph *graph, Node *index, Node *node);
// The same for a use that can do with less: a tensor whose definition gets safe reads, tiles, or tiles of
// nested products.
typedef enum { TO_STORE, TO_STORE_SAFELY, TO_TILE, TO_NEST } BoxUse;
Node *box_for(Graph *graph, Node *index, Node *node, BoxUse use);
bool can_fault(Context *context, Nodes roots);

// The index in the closed body of a reducer has none.
static inline bool has_known_range(const Node *index) {
  return index->op == OP_INDEX && index->low && index->low->known && index->high->known;
}
static inline int64_t known_size(const Node *index) {
  return index->high->value.integer - index->low->value.integer;
}
// Their bounds may be different nodes, as the sizes of two tensors are.
static inline bool have_same_range(const Node *a, const Node *b) {
  return a->low == b->low &&
         (a->high == b->high || (has_known_range(a) && has_known_range(b) && known_size(a) == known_size(b) &&
                                 !a->high->is_capacity && !b->high->is_capacity));
}
// Exact for a known range, and otherwise an estimate.
double range_size(Graph *graph, Node *low, Node *high);
double index_size(Graph *graph, const Node *index);
double indices_size(Graph *graph, Nodes indices);
static inline double term_count(Graph *graph, const Node *reducer) {
  return range_size(graph, reducer->args[ARG_LOW], reducer->args[ARG_HIGH]);
}
// Of the indices that the node has and the other lacks.
double size_apart(Graph *graph, const Node *node, const Node *other);
// The lesser of the two that the factors of a product have.
double shorter_side(Graph *graph, const Node *product);
