// Expressions. Nodes are immutable and hash-consed, so equal terms are one pointer.
//
// An index is a node of its own that carries its range, which may depend on indices made before it. A reducer
// stores its body with the index replaced by a canonical one, so that terms equal up to naming are equal.
// Passes get at the body through `open_reducer`, which hands out a fresh index.
#pragma once

#include "base/context.h"
#include "ir/ops.h"

typedef struct Node Node;
typedef struct Tensor Tensor;
typedef LIST(Node *) Nodes;

enum { MAX_DEPTH = 2000 };
// The arguments of a reducer. Only order statistics have a rank.
enum { ARG_BODY, ARG_LOW, ARG_HIGH, ARG_RANK };

struct Node {
  Op op;
  Type type;
  int count;
  int id;        // in order of creation, so an outer index has a lower one than an inner
  int depth;     // of the expression tree
  int nesting;   // the highest canonical index bound inside; 0 if there is no reducer
  int64_t tag;   // SIZE, ROW_SIZE: the axis. Reducer or canonical INDEX: its number. Otherwise 0, or what makes
                 // it unique.
  bool has_load; // reads a tensor, or the length of a row
  bool known;    // `value` holds it: it follows from constants, shapes and the scalars that shapes depend on
  bool is_capacity; // `value` is that for the largest totals of packed axes; each run works out its own
  Number value;
  Tensor *tensor;   // LOAD, SIZE, ROW_SIZE
  const char *name; // INDEX, VARIABLE; a reducer: that of its index
  Node *low, *high; // INDEX, and a VARIABLE that has one: its range is low <= index < high
  Nodes free;       // the indices and variables it depends on, by rising id
  uint64_t hash;
  Node *args[];
};

typedef struct {
  Context *context;
  Node **table;
  size_t capacity;
  int count;
} Graph;

Node *make_number(Graph *graph, Number value);
Node *make_int(Graph *graph, int64_t value);
Node *make_real(Graph *graph, double value);
Node *make_bool(Graph *graph, bool value);
// Every call gives a new index, or a new variable, which stands for a value that generated code supplies.
Node *make_index(Graph *graph, const char *name, Node *low, Node *high);
Node *make_variable(Graph *graph, const char *name, Type type);
// What stands for its index inside a reducer whose tag is `number`.
Node *canonical_index(Graph *graph, int64_t number);
// An integer that the plan knows but generated code takes as an argument, so that its source does not change.
Node *make_parameter(Graph *graph, int64_t value);
Node *make_size(Graph *graph, Tensor *tensor, int axis);
// `subscripts` has one for each earlier axis.
Node *make_row_size(Graph *graph, Tensor *tensor, int axis, Node *const *subscripts);
Node *make_load(Graph *graph, Tensor *tensor, Node *const *subscripts, int count);
Node *make_op(Graph *graph, Op op, Node *const *args);
Node *make_unary(Graph *graph, Op op, Node *a);
Node *make_binary(Graph *graph, Op op, Node *a, Node *b);
// The same in the order of a formula, where a variable `graph` is at hand.
#define BINARY(a, op, b) make_binary(graph, OP_##op, a, b)
Node *make_ifelse(Graph *graph, Node *condition, Node *taken, Node *otherwise);
Node *make_is_finite(Graph *graph, Node *value);
// Whether the place lies in the range of the index.
Node *make_is_in_range(Graph *graph, Node *place, const Node *index);
// Reduces `body` over the range of `index`. `rank` is NULL except for order statistics.
Node *make_reducer(Graph *graph, Op op, Node *index, Node *body, Node *rank);
// A node like `node`, with other arguments. A reducer's body must still hold its canonical index.
Node *remake(Graph *graph, const Node *node, Node *const *args);

// The body of a reducer in terms of a fresh index, which is returned through `index`.
Node *open_reducer(Graph *graph, Node *reducer, Node **index);
// The body of a reducer with `value` in place of its index.
Node *reducer_body_at(Graph *graph, Node *reducer, Node *value);
static inline Node *reducer_rank(const Node *reducer) {
  return op_is_ranked(reducer->op) ? reducer->args[ARG_RANK] : NULL;
}

// Replaces each of the indices or variables `from` with its partner in `to`, all at once.
Node *substitute(Graph *graph, Node *node, Node *const *from, Node *const *to, int count);
Node *substitute_one(Graph *graph, Node *node, Node *from, Node *to);

// The position of `node`, or -1.
int nodes_find(const Nodes *nodes, const Node *node);
// Adds `node` unless it is there, and returns its position.
int nodes_add(Context *context, Nodes *nodes, Node *node);
// These make a new list.
Nodes nodes_without(Context *context, Nodes nodes, const Node *removed);
Nodes nodes_joined(Context *context, Nodes first, Nodes second);
Nodes nodes_with(Context *context, Nodes nodes, Node *added);
Nodes nodes_ending_in(Context *context, Nodes nodes, Node *last);
// The node alone, or nothing if it is NULL.
Nodes just(Context *context, Node *node);
static inline bool depends_on(const Node *node, const Node *index) {
  return nodes_find(&node->free, index) >= 0;
}
// Its first argument decides whether the others are evaluated.
static inline bool is_choice(const Node *node) {
  return node->op == OP_IFELSE || node->op == OP_AND || node->op == OP_OR;
}
static inline bool has_any_of(const Node *node, Nodes indices) {
  FOR_EACH (index, indices) {
    if (depends_on(node, *index)) return true;
  }
  return false;
}
// Whether the node depends on an index that the other does not.
static inline bool has_index_apart(const Node *node, const Node *other) {
  FOR_EACH (index, node->free) {
    if (!depends_on(other, *index)) return true;
  }
  return false;
}
static inline bool is_constant(const Node *node, double value) {
  return node->op == OP_CONSTANT && number_real(node->value) == value;
}
