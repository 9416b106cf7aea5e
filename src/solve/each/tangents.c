// Forward mode in the direction of one unknown of a fit. Where the subscripts of a read are numbers, it is
// known now whether that is the unknown, and terms that do not read it drop out.
#include "solve/each/fit_program.h"
#include "transform/algebra.h"
#include "transform/slopes.h"

typedef struct {
  const FitProgram *fit;
  Graph *graph;
  int direction;
  Map done;
} Forward;

static Node *tangent_of(Forward *forward, Node *node);

int variable_holding(const FitProgram *fit, int64_t unknown) {
  int variable = 0;
  while (fit->first_unknown[variable + 1] <= unknown) variable++;
  return variable;
}

static Node *seed_of(Forward *forward, Node *read, int variable) {
  const FitProgram *fit = forward->fit;
  Graph *graph = forward->graph;
  if (!fit->direction && variable != variable_holding(fit, forward->direction)) return NULL;
  Node *unknown = make_int(graph, fit->first_unknown[variable]), *one = make_int(graph, 1);
  for (int axis = 0; axis < read->count; axis++) {
    if (!read->tensor->strides[axis]) continue;
    Node *step = make_binary(graph, OP_MUL, read->args[axis], make_int(graph, read->tensor->strides[axis]));
    unknown = make_binary(graph, OP_ADD, unknown, step);
  }
  Node *wanted =
      fit->direction ? make_load(graph, fit->direction, NULL, 0) : make_int(graph, forward->direction);
  Node *is_it = make_binary(graph, OP_EQ, unknown, wanted);
  return !is_it->known ? only_if(graph, is_it, one) : is_it->value.integer ? one : NULL;
}

static Node *tangent_of_read(Forward *forward, Node *read) {
  const FitProgram *fit = forward->fit;
  for (int variable = 0; variable < fit->variables.count; variable++)
    if (fit->variables.items[variable] == read->tensor) return seed_of(forward, read, variable);
  Tensor *const *tangents = map_get(&fit->tangents, read->tensor);
  Tensor *tangent = tangents ? tangents[forward->direction] : NULL;
  return tangent ? make_load(forward->graph, tangent, read->args, read->count) : NULL;
}

static Node *tangent_of_reducer(Forward *forward, Node *reducer) {
  Graph *graph = forward->graph;
  Node *exists, *index, *tangent = tangent_of(forward, open_reducer(graph, reducer, &index));
  if (!tangent) return NULL;
  Node *winner = winning_position(graph, reducer, &exists);
  if (winner) return only_if(graph, exists, substitute_one(graph, tangent, index, winner));
  return sum_over(graph, index, chain(graph, tangent, term_slope(graph, reducer, reducer, index)));
}

static Node *tangent_of_operation(Forward *forward, Node *node) {
  Graph *graph = forward->graph;
  Node *total = NULL;
  for (int i = 0; i < node->count; i++) {
    Node *tangent = tangent_of(forward, node->args[i]);
    if (tangent) total = add_terms(graph, total, chain(graph, tangent, operand_slope(graph, node, node, i)));
  }
  return total;
}

static Node *tangent_of(Forward *forward, Node *node) {
  static Node zero;
  if (node->type != TYPE_REAL || !node->has_load || node->op == OP_DETACH) return NULL;
  Node *tangent = map_get(&forward->done, node);
  if (!tangent)
    tangent = node->op == OP_LOAD       ? tangent_of_read(forward, node)
              : op_is_reducer(node->op) ? tangent_of_reducer(forward, node)
                                        : tangent_of_operation(forward, node);
  map_put(forward->graph->context, &forward->done, node, tangent ? tangent : &zero);
  return tangent == &zero ? NULL : tangent;
}

Node *tangent_in_direction(const FitProgram *fit, Node *value, int direction) {
  return tangent_of(&(Forward){fit, fit->program->graph, direction, {0}}, value);
}
