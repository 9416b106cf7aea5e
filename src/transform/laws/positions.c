// The derivative of a maximum adds at the position of the winner, and takes its slope there:
//
//   grad_x[c, argmax[j](f(x,j))] += slope(x, c, argmax[j](f(x,j)))
//
// becomes
//
//   position = argmax[j](f(x,j));   grad_x[c, position] += slope(x, c, position)
//
// Two evaluations of f may round differently, and at a near tie would pair one term's place with another's
// slope. Plain reads and their extremes compare alike everywhere, and need nothing.
#include "transform/laws/laws.h"

typedef struct {
  Algebra *algebra;
  Map wanted; // positions, closed over their indices
} Storer;

static bool is_computed_position(const Node *node) {
  if (!op_gives_position(node->op)) return false;
  const Node *term = node->args[ARG_BODY];
  while (term->op == OP_MAXIMUM || term->op == OP_MINIMUM) term = term->args[ARG_BODY];
  return term->op != OP_LOAD;
}

static Nodes nodes_of_target(Context *context, const Statement *statement) {
  return nodes_under_all(context,
                         nodes_joined(context, statement->subscripts, just(context, statement->condition)));
}

bool adds_at_computed_position(Context *context, const Statement *statement) {
  Nodes nodes = statement->accumulates ? nodes_of_target(context, statement) : (Nodes){0};
  FOR_EACH (node, nodes) {
    if (is_computed_position(*node)) return true;
  }
  return false;
}

// NULL if no tensor can hold it.
static Node *key_of(const Algebra *algebra, Node *position) {
  Graph *graph = algebra->graph;
  FOR_EACH (index, position->free) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0)) return NULL;
  }
  Nodes axes = indices_in_order(graph->context, position);
  bool fits = axes.count <= RICCI_MAX_RANK && sizeof(int64_t) * indices_size(graph, axes) <= algebra->room;
  return fits ? closed_over(graph, position, axes, axes) : NULL;
}

static Node *stored(Rewriter *rewriter, Node *original) {
  Storer *storer = rewriter->state;
  if (!original->nesting) return original;
  Node *node = rewrite_arguments(rewriter, original);
  Node *key = is_computed_position(original) ? key_of(storer->algebra, original) : NULL;
  if (!key || !map_get(&storer->wanted, key)) return node;
  return define_once(storer->algebra, "position", indices_in_order(rewriter->graph->context, original), node,
                     original);
}

Statements store_positions(Algebra *algebra, Statements statements) {
  Context *context = algebra->graph->context;
  Storer storer = {algebra, {0}};
  FOR_EACH (statement, statements) {
    Nodes nodes = statement->accumulates && !statement->tensor->scan.number
                      ? nodes_of_target(context, statement)
                      : (Nodes){0};
    FOR_EACH (node, nodes) {
      Node *key = is_computed_position(*node) ? key_of(algebra, *node) : NULL;
      if (key) map_visit(context, &storer.wanted, key);
    }
  }
  return storer.wanted.count ? rewrite_outside_scans(algebra, statements, stored, &storer) : statements;
}
