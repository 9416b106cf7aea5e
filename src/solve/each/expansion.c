// A derivative by one unknown is cheap only where the code shows which terms read that unknown. So in
//
//   peak[s,p,i] = h[s,p] * exp(-(x[i] - c[s,p])^2)
//   r[s,i] = sum[p](peak[s,p,i]) - y[s,i]
//
// the sum becomes peak[s,0,i] + peak[s,1,i], and each of those its definition. A tensor that would be computed
// more than once in this way, such as one under a convolution, stays stored.
#include "ir/prove.h"
#include "solve/each/fit_program.h"

enum { MOST_TERMS = 64, MOST_NESTED_TERMS = 256 };

typedef struct {
  const FitProgram *fit;
  Nodes loops;
  int64_t copies; // that the sums around this place have made of it
} Place;

static Node *expanded(Rewriter *rewriter, Node *node);

static bool is_extent_of_a_block(const FitProgram *fit, int64_t length) {
  FOR_EACH (variable, fit->variables) {
    for (int axis = 0; axis < (*variable)->rank; axis++)
      if ((*variable)->shape[axis] == length && !is_fit_axis(&fit->independence, *variable, axis)) return true;
  }
  return false;
}

// 0 for a reducer that stays a loop.
static int64_t terms_to_write_out(const Place *place, Node *reducer) {
  const FitProgram *fit = place->fit;
  const Node *low = reducer->args[ARG_LOW], *high = reducer->args[ARG_HIGH];
  bool is_plain = (reducer->op == OP_SUM || reducer->op == OP_PROD) && reducer->type == TYPE_REAL;
  if (!is_plain || fit->direction || !is_constant(low, 0) || !high->known || high->type != TYPE_INT) return 0;
  int64_t length = high->value.integer;
  bool pays = length <= MOST_TERMS && length * place->copies <= MOST_NESTED_TERMS &&
              is_extent_of_a_block(fit, length) &&
              reads_from(nodes_under(fit->program->graph->context, reducer), &fit->independence.varying);
  return pays ? length : 0;
}

static Node *expanded_reducer(Rewriter *rewriter, Node *reducer) {
  Graph *graph = rewriter->graph;
  Place inner = *(const Place *)rewriter->state;
  Rewriter inside = {graph, expanded, &inner, {0}};
  int64_t terms = terms_to_write_out(&inner, reducer);
  Node *total = NULL;
  inner.copies *= larger(terms, 1);
  for (int64_t position = 0; position < terms; position++) {
    Node *term = rewrite(&inside, reducer_body_at(graph, reducer, make_int(graph, position)));
    total = total ? make_binary(graph, reducer->op == OP_SUM ? OP_ADD : OP_MUL, total, term) : term;
  }
  if (total) return total;
  Node *index = make_index(graph, reducer->name, rewrite(rewriter, reducer->args[ARG_LOW]),
                           rewrite(rewriter, reducer->args[ARG_HIGH]));
  inner.loops = nodes_with(graph->context, inner.loops, index);
  Node *body = rewrite(&inside, reducer_body_at(graph, reducer, index));
  return make_reducer(graph, reducer->op, index, body, rewrite(rewriter, reducer_rank(reducer)));
}

// What depends on no unknown is computed once for all steps, unless it is a cheap number.
static bool is_computed_in_place(Graph *graph, const Place *place, const Node *read,
                                 const Statement *definition) {
  int loops_read = 0;
  FOR_EACH (loop, place->loops) {
    loops_read += depends_on(read, *loop);
  }
  for (int axis = 0; axis < read->count; axis++) {
    Node *subscript = read->args[axis];
    if ((subscript->op != OP_INDEX && subscript->op != OP_CONSTANT) || subscript->type != TYPE_INT ||
        !proves_in_range(graph, subscript, tensor_extent_at(graph, read->tensor, axis, read->args), (Nodes){0}))
      return false;
  }
  if (!sources_of(&place->fit->independence, read->tensor)) return !loops_read && !definition->value->nesting;
  return !loops_read || loops_read == place->loops.count;
}

static Node *expanded(Rewriter *rewriter, Node *original) {
  const Place *place = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!original->has_load || original->known) return original;
  if (op_is_reducer(original->op)) return expanded_reducer(rewriter, original);
  Node *node = rewrite_arguments(rewriter, original);
  const Statement *definition = node->op == OP_LOAD ? map_get(&place->fit->definitions, node->tensor) : NULL;
  if (!definition || !is_computed_in_place(graph, place, node, definition)) return node;
  Node *value = substitute(graph, definition->value, definition->subscripts.items, node->args, node->count);
  return rewrite(rewriter, value);
}

Node *expand(const FitProgram *fit, Node *value, Nodes loops) {
  return rewrite_with(fit->program->graph, value, expanded, &(Place){fit, loops, 1});
}
