// With d[i,j] = sum[k]((a[i,k] - b[j,k])^2), the cotangent of min[j](d[i,j]) would become a tensor like d that
// is nearly all zeros. Through the definition of d it reaches a and b directly, as if d had no name.
#include "transform/picks.h"

enum { MAX_DEFINITIONS = 16 };

// A product may stay: where few terms compete, as in pooling, its dense derivative is the faster one.
typedef enum { NO_PAIRS, PRODUCTS, DIFFERENCES } Pairs;

typedef struct {
  Derivation *derivation;
  Node *index, *term;
  Pairs least; // that are written out
  int budget;  // of definitions to look at
} Picker;

static const Statement *plain_definition(Picker *picker, const Node *read) {
  if (read->op != OP_LOAD || read->count < 2 || read->tensor->is_accumulated || read->tensor->scan.number ||
      !map_get(&picker->derivation->active_tensors, read->tensor) || picker->budget-- <= 0)
    return NULL;
  FOR_EACH (statement, picker->derivation->program->statements) {
    if (statement->tensor == read->tensor) return statement;
  }
  return NULL;
}

static bool has_axis_apart(Nodes indices, const Node *node, const Node *other) {
  FOR_EACH (index, indices) {
    if (depends_on(node, *index) && !depends_on(other, *index)) return true;
  }
  return false;
}

static Pairs pairs_in(Picker *picker, const Statement *definition) {
  Nodes indices = definition->indices,
        nodes = nodes_under(picker->derivation->graph->context, definition->value);
  Pairs found = NO_PAIRS;
  FOR_EACH (item, nodes) {
    const Node *node = *item;
    const Statement *inner =
        has_axis_apart(indices, definition->value, node) ? NULL : plain_definition(picker, node);
    Pairs own = inner ? pairs_in(picker, inner) : NO_PAIRS;
    if ((node->op == OP_SUB || node->op == OP_MUL) && has_axis_apart(indices, node->args[0], node->args[1]) &&
        has_axis_apart(indices, node->args[1], node->args[0]))
      own = node->op == OP_SUB ? DIFFERENCES : PRODUCTS;
    found = own > found ? own : found;
  }
  return found;
}

static Node *written_out(Rewriter *rewriter, Node *node) {
  Picker *picker = rewriter->state;
  if (!depends_on(node, picker->index) || !is_active(picker->derivation, node)) return node;
  if (node->op != OP_LOAD) return rewrite_arguments(rewriter, node);
  // Each value of a further index would pick from it anew.
  const Statement *definition = has_index_apart(picker->term, node) ? NULL : plain_definition(picker, node);
  if (!definition ||
      pairs_in(&(Picker){picker->derivation, .budget = MAX_DEFINITIONS}, definition) < picker->least)
    return node;
  return rewrite(rewriter, substitute(rewriter->graph, definition->value, definition->indices.items, node->args,
                                      node->count));
}

Node *picked_term(Derivation *derivation, Node *reducer, Node *winner) {
  Graph *graph = derivation->graph;
  Node *index, *term = open_reducer(graph, reducer, &index), *rank = reducer_rank(reducer);
  bool sorts_all = rank && rank->op == OP_INDEX && (rank->high->op == OP_SIZE || rank->high->op == OP_ROW_SIZE);
  Picker picker = {derivation, index, term, rank ? PRODUCTS : DIFFERENCES, MAX_DEFINITIONS};
  return substitute_one(graph, sorts_all ? term : rewrite_with(graph, term, written_out, &picker), index,
                        winner);
}
