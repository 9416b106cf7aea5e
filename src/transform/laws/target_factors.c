// A factor of a derivative that follows from the target alone is applied once, after the additions. The
// gradient of a function of looked-up elements
//
//   g[at[n]] += e[n] * slope(x[at[n]])   becomes   total[at[n]] += e[n];   g[t] = total[t] * slope(x[t])
//
// which looks up x no more.
#include "ir/layout.h"
#include "transform/laws/laws.h"

enum { LEAST_ADDITIONS = 1 << 16, LEAST_TERMS_OF_TARGET = 2, MAX_PRODUCT_DEPTH = 8 };

typedef struct {
  Graph *graph;
  Nodes subscripts, axes; // of the addition; indices over all of its tensor
  Node *factor;           // in terms of the axes
} Search;

static Node *at_target(Rewriter *rewriter, Node *node) {
  const Search *search = rewriter->state;
  for (int axis = 0; axis < search->axes.count; axis++) {
    const Node *subscript = search->subscripts.items[axis];
    bool takes_whole_axis =
        subscript->op == OP_CHECKED ||
        (subscript->op == OP_INDEX && known_size(subscript) == known_size(search->axes.items[axis]));
    if (takes_whole_axis && is_same_place(node, subscript)) return search->axes.items[axis];
  }
  return rewrite_arguments(rewriter, node);
}

// NULL unless the target decides the node, which is then safe at any other.
static Node *for_any_target(Search *search, Node *node) {
  if (!node->has_load || !node->free.count) return NULL;
  Node *general = rewrite_with(search->graph, node, at_target, search);
  Nodes parts = nodes_under(search->graph->context, general);
  FOR_EACH (part, parts) {
    if ((*part)->op == OP_CHECKED) return NULL;
  }
  FOR_EACH (index, general->free) {
    if (nodes_find(&search->axes, *index) < 0) return NULL;
  }
  return general;
}

static Node *without_factors(Search *search, Node *node, int depth) {
  Graph *graph = search->graph;
  bool is_scaled = node->op == OP_NEG || (node->op == OP_MUL && node->args[0]->op == OP_CONSTANT);
  if (depth == MAX_PRODUCT_DEPTH || (!is_scaled && node->op != OP_CHAIN)) return node;
  Node *args[2] = {0};
  for (int side = 0; side < node->count; side++) {
    Node *factor = node->op == OP_CHAIN ? for_any_target(search, node->args[side]) : NULL;
    if (factor) {
      search->factor = chain_of(graph, search->factor, factor);
      return without_factors(search, node->args[!side], depth + 1);
    }
  }
  for (int side = 0; side < node->count; side++)
    args[side] = without_factors(search, node->args[side], depth + 1);
  return remake(graph, node, args);
}

// Drops the axes along which all targets now get the same, and returns the others among `axes`.
static Nodes without_even_axes(Context *context, Statement *addition, Nodes axes) {
  Nodes kept = {0}, subscripts = {0};
  for (int axis = 0; axis < axes.count; axis++) {
    Node *own = addition->subscripts.items[axis];
    Nodes others = nodes_with(context, just(context, addition->condition), addition->value);
    for (int other = 0; other < axes.count; other++)
      if (other != axis) PUSH(context, others, addition->subscripts.items[other]);
    Nodes needed = indices_needed(context, others);
    if (own->op == OP_INDEX && known_size(own) == known_size(axes.items[axis]) &&
        nodes_find(&needed, own) < 0) {
      addition->indices = nodes_without(context, addition->indices, own);
      continue;
    }
    PUSH(context, kept, axes.items[axis]);
    PUSH(context, subscripts, own);
  }
  addition->subscripts = subscripts;
  return kept;
}

static bool multiply_afterwards(Algebra *algebra, const Statement *statement) {
  Graph *graph = algebra->graph;
  Tensor *tensor = statement->tensor;
  if (statement->accumulates != ADDS || tensor->type != TYPE_REAL || tensor->scan.number || tensor->rows ||
      !are_dense(statement->indices))
    return false;
  Statement *found = plain_start(algebra, tensor);
  double additions = indices_size(graph, statement->indices);
  if (!found || additions < LEAST_ADDITIONS || additions < LEAST_TERMS_OF_TARGET * tensor_elements(tensor) ||
      tensor_elements(tensor) * sizeof(double) > algebra->room)
    return false;
  Search search = {graph, statement->subscripts, found->indices, NULL};
  Statement addition = *statement;
  addition.value = without_factors(&search, statement->value, 0);
  if (!search.factor) return false;
  Statement whole = take_statement(algebra, found);
  Node *total = name_over(algebra, "total", without_even_axes(graph->context, &addition, whole.indices),
                          make_real(graph, 0));
  addition.tensor = total->tensor;
  total->tensor->is_accumulated = true;
  PUSH(graph->context, algebra->statements, addition);
  whole.value = BINARY(whole.value, ADD, BINARY(total, CHAIN, search.factor));
  PUSH(graph->context, algebra->statements, whole);
  return true;
}

Statements factor_out_targets(Algebra *algebra, Statements statements) {
  return replace_additions(algebra, statements, multiply_afterwards);
}
