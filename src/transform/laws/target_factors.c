// A factor of a derivative that follows from the target alone is applied once, after the additions. The
// gradient of a function of looked-up elements
//
//   g[at[n]] += e[n] * slope(x[at[n]])   becomes   total[at[n]] += e[n];   g[t] = total[t] * slope(x[t])
//
// which looks up x no more. The factor may have loops of its own, as in the gradient of a layer on looked-up
// rows:
//
//   g[at[n],k] += e[n,o] * w[k,o]   becomes   total[at[n],o] += e[n,o];   g[t,k] = sum[o](total[t,o] * w[k,o])
//
// which multiplies each row once, however often it is looked up.
#include "ir/layout.h"
#include "transform/laws/laws.h"

enum { LEAST_ADDITIONS = 1 << 16, LEAST_TERMS_OF_TARGET = 2, MOST_WIDENING = 2, MAX_PRODUCT_DEPTH = 8 };

typedef struct {
  Graph *graph;
  Nodes subscripts, axes; // of the addition; indices over all of its tensor
  Nodes loops;            // that do not move the target, and on which the factor may depend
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
    if (nodes_find(&search->axes, *index) < 0 && nodes_find(&search->loops, *index) < 0) return NULL;
  }
  return general;
}

static Node *without_factors(Search *search, Node *node, int depth) {
  Graph *graph = search->graph;
  if (depth < MAX_PRODUCT_DEPTH && node->op == OP_IFELSE && is_constant(node->args[2], 0)) {
    Node *mask = for_any_target(search, make_ifelse(graph, node->args[0], make_real(graph, 1), node->args[2]));
    if (!mask) return node;
    search->factor = chain_of(graph, search->factor, mask);
    return without_factors(search, node->args[1], depth + 1);
  }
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

// The loops that do not move the target.
static Nodes summed_loops(Context *context, const Statement *statement) {
  Nodes moving = indices_needed(
            context, nodes_joined(context, statement->subscripts, just(context, statement->condition))),
        loops = {0};
  FOR_EACH (index, statement->indices) {
    if (nodes_find(&moving, *index) < 0) PUSH(context, loops, *index);
  }
  return loops;
}

static bool multiply_with_loops(Algebra *algebra, const Statement *statement, Statement *start, Nodes loops) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Search search = {graph, statement->subscripts, start->indices, loops, NULL};
  Statement addition = *statement;
  addition.value = without_factors(&search, statement->value, 0);
  if (!search.factor) return false;
  Nodes summed = {0}, axes = without_even_axes(context, &addition, start->indices);
  FOR_EACH (loop, loops) {
    if (depends_on(search.factor, *loop)) PUSH(context, summed, *loop);
  }
  double own = indices_size(graph, summed),
         dropped = indices_size(graph, start->indices) / indices_size(graph, axes);
  double additions = indices_size(graph, statement->indices), elements = indices_size(graph, axes) * own;
  // The additions then go along the summed loops instead of the dropped axes, and must not be many more.
  if (additions < LEAST_TERMS_OF_TARGET * elements * dropped || own > MOST_WIDENING * dropped ||
      (summed.count && dropped == 1) || elements * sizeof(double) > algebra->room ||
      axes.count + summed.count > RICCI_MAX_RANK)
    return false;
  Statement whole = take_statement(algebra, start);
  Nodes others = {0};
  FOR_EACH (loop, summed) {
    PUSH(context, others, make_index(graph, (*loop)->name, (*loop)->low, (*loop)->high));
  }
  Node *total = name_over(algebra, "total", nodes_joined(context, axes, others), make_real(graph, 0));
  addition.tensor = total->tensor;
  addition.subscripts = nodes_joined(context, addition.subscripts, summed);
  total->tensor->is_accumulated = true;
  PUSH(context, algebra->statements, addition);
  Node *sum = BINARY(total, CHAIN, substitute(graph, search.factor, summed.items, others.items, summed.count));
  for (int i = others.count - 1; i >= 0; i--) sum = make_reducer(graph, OP_SUM, others.items[i], sum, NULL);
  whole.value = BINARY(whole.value, ADD, sum);
  PUSH(context, algebra->statements, whole);
  return true;
}

static bool multiply_afterwards(Algebra *algebra, const Statement *statement) {
  Tensor *tensor = statement->tensor;
  if (statement->accumulates != ADDS || tensor->type != TYPE_REAL || tensor->scan.number || tensor->rows ||
      !are_dense(statement->indices) || indices_size(algebra->graph, statement->indices) < LEAST_ADDITIONS)
    return false;
  Statement *start = plain_start(algebra, tensor);
  Nodes loops = summed_loops(algebra->graph->context, statement);
  return start && ((loops.count && multiply_with_loops(algebra, statement, start, loops)) ||
                   multiply_with_loops(algebra, statement, start, (Nodes){0}));
}

Statements factor_out_targets(Algebra *algebra, Statements statements) {
  return replace_additions(algebra, statements, multiply_afterwards);
}
