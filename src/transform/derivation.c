#include "transform/derivation.h"

#include "transform/algebra.h"
#include "transform/slopes.h"

bool is_active(Derivation *derivation, Node *node) {
  static char yes, no;
  if (node->type != TYPE_REAL || !node->has_load || node->op == OP_DETACH) return false;
  if (node->op == OP_LOAD) return map_get(&derivation->active_tensors, node->tensor);
  const char *known = map_get(&derivation->activity, node);
  if (known) return known == &yes;
  bool active = false;
  int smooth_arguments = op_is_reducer(node->op) ? 1 : node->count;
  for (int i = node->op == OP_IFELSE; i < smooth_arguments; i++) active |= is_active(derivation, node->args[i]);
  map_put(derivation->graph->context, &derivation->activity, node, active ? &yes : &no);
  return active;
}

typedef struct {
  Derivation *derivation;
  bool (*stops)(void *, Node *);
  void *state;
  Map seen;
  Nodes order;
} ActiveWalk;

static void collect_active(ActiveWalk *walk, Node *node) {
  Context *context = walk->derivation->graph->context;
  if (!is_active(walk->derivation, node) || !map_visit(context, &walk->seen, node)) return;
  bool is_leaf =
      node->op == OP_LOAD || op_is_reducer(node->op) || (walk->stops && walk->stops(walk->state, node));
  for (int i = 0; i < node->count && !is_leaf; i++) collect_active(walk, node->args[i]);
  PUSH(context, walk->order, node);
}

Nodes active_nodes(Derivation *derivation, Node *root, bool (*stops)(void *, Node *), void *state) {
  ActiveWalk walk = {.derivation = derivation, .stops = stops, .state = state};
  collect_active(&walk, root);
  return walk.order;
}

void pass_to_operands(Derivation *derivation, Node *node, Node *value, Map *weights) {
  Graph *graph = derivation->graph;
  Node *weight = map_get(weights, node);
  for (int argument = 0; weight && argument < node->count; argument++) {
    Node *operand = node->args[argument];
    if (!is_active(derivation, operand)) continue;
    Node *through = chain(graph, weight, operand_slope(graph, node, value, argument));
    map_put(graph->context, weights, operand, add_terms(graph, map_get(weights, operand), through));
  }
}

bool has_plain_reads(Graph *graph, Map *plain, Node *node) {
  if (!node->has_load || map_get(plain, node)) return true;
  if (node->tensor) return reads_whole_axes(graph, node);
  for (int i = 0; i < node->count; i++) {
    Node *argument = node->args[i], *index;
    if (i == ARG_BODY && op_is_reducer(node->op)) argument = open_reducer(graph, node, &index);
    if (!has_plain_reads(graph, plain, argument)) return false;
  }
  return map_visit(graph->context, plain, node);
}

Node *stored_value(Derivation *derivation, const Statement *statement) {
  if (statement->tensor->is_accumulated) return statement->value;
  return load_at(derivation->graph, statement->tensor, statement->subscripts);
}

static const char *axis_name(Derivation *derivation, const Tensor *tensor, int axis) {
  FOR_EACH (statement, derivation->program->statements) {
    if (statement->tensor == tensor) return statement->indices.items[axis]->name;
  }
  FOR_EACH (statement, derivation->program->statements) {
    Nodes nodes = nodes_under(derivation->graph->context, statement->value);
    for (int i = 0; i < nodes.count; i++) {
      if (nodes.items[i]->op != OP_LOAD || nodes.items[i]->tensor != tensor) continue;
      const Node *subscript = nodes.items[i]->args[axis];
      if (!subscript->free.count) continue;
      const Node *index = subscript->free.items[0];
      // A bound index has its name on the reducer, which comes later in the list.
      for (int above = i; !index->name && above < nodes.count; above++)
        if (op_is_reducer(nodes.items[above]->op) && nodes.items[above]->tag == index->tag)
          index = nodes.items[above];
      if (index->name) return index->name;
    }
  }
  return "i";
}

Nodes indices_over(Derivation *derivation, Tensor *tensor) {
  Nodes indices = indices_of_axes(derivation->graph, tensor);
  for (int axis = 0; axis < tensor->rank; axis++)
    indices.items[axis]->name = axis_name(derivation, tensor, axis);
  return indices;
}

Tensor *add_partner(Derivation *derivation, const char *prefix, Tensor *model) {
  Program *program = derivation->program;
  const char *name =
      program_unused_name(program, format_string(derivation->graph->context, "%s_%s", prefix, model->name));
  Tensor *partner = program_add_tensor(program, name, TYPE_REAL, model->rank);
  partner->is_complex = model->is_complex;
  for (int axis = 0; axis < model->rank; axis++)
    tensor_set_extent(derivation->graph, partner, axis, tensor_extent(derivation->graph, model, axis),
                      model->axes);
  return partner;
}

void add_input_like(Derivation *derivation, Tensor *tensor, Tensor *model) {
  Graph *graph = derivation->graph;
  program_add_input(derivation->program, tensor);
  tensor->type = TYPE_OPEN;
  tensor->is_accumulated = tensor->known = false;
  tensor->scan = (ScanPlace){0};
  tensor->levels = program_levels_of(derivation->program, tensor->name);
  const char *expected = tensor == model ? "the result" : model->name;
  Nodes indices = indices_over(derivation, model);
  for (int axis = 0; axis < model->rank; axis++) {
    Agreement agreement = {0};
    PUSH(graph->context, agreement.axes,
         (Axis){tensor->name, axis, stored_extent_at(graph, tensor, axis, indices.items)});
    PUSH(graph->context, agreement.axes, (Axis){expected, axis, indices.items[axis]->high});
    PUSH(graph->context, derivation->program->agreements, agreement);
  }
}

Statement define_apart(Program *program, const char *name, Nodes indices, Node *value) {
  Statement statement = make_definition(program, program_unused_name(program, name), indices, value);
  return rewrite_statement(&(Rewriter){.graph = program->graph}, &statement);
}

void add_statement(Derivation *derivation, Statement statement) {
  statement_settle_tensor(&statement);
  PUSH(derivation->graph->context, derivation->program->statements, statement);
}
