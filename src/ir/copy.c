// Copying a program into another context. Types and known values are worked out anew on the way.
#include "ir/program.h"

typedef struct {
  Program *program;
  Map tensors, nodes; // their copies
} Copier;

static Node *copy_node(Copier *copier, const Node *node);

// The branch that a call does not take would still be scheduled, with all its reducers.
static Node *taken_branch(Graph *graph, Node *choice) {
  Node *condition = choice->args[0], *branch = choice->args[number_real(condition->value) != 0 ? 1 : 2];
  if (!condition->known || !choice->nesting) return choice;
  if (branch->type == choice->type) return branch;
  return choice->type == TYPE_REAL ? make_unary(graph, OP_REAL, branch) : choice;
}

static Node *build_copy(Copier *copier, const Node *node) {
  Graph *graph = copier->program->graph;
  const char *name = node->name ? copy_string(graph->context, node->name) : NULL;
  Node *args[RICCI_MAX_RANK];
  for (int i = 0; i < node->count; i++) args[i] = copy_node(copier, node->args[i]);
  switch (node->op) {
  case OP_CONSTANT:
    return node->type == TYPE_BOOL ? make_bool(graph, node->value.integer) : make_number(graph, node->value);
  case OP_SIZE: return make_size(graph, map_get(&copier->tensors, node->tensor), (int)node->tag);
  case OP_ROW_SIZE: {
    Tensor *tensor = map_get(&copier->tensors, node->tensor);
    return make_row_size(graph, tensor->rows_like ? tensor->rows_like : tensor, node->count, args);
  }
  case OP_LOAD: return make_load(graph, map_get(&copier->tensors, node->tensor), args, node->count);
  case OP_INDEX:
    if (node->tag > 0) return canonical_index(graph, node->tag);
    return make_index(graph, name, copy_node(copier, node->low), copy_node(copier, node->high));
  case OP_IFELSE: return taken_branch(graph, make_op(graph, OP_IFELSE, args));
  default: return remake(graph, &(Node){.op = node->op, .tag = node->tag, .name = name}, args);
  }
}

static Node *copy_node(Copier *copier, const Node *node) {
  if (!node) return NULL;
  Node *copy = map_get(&copier->nodes, node);
  if (copy) return copy;
  copy = build_copy(copier, node);
  map_put(copier->program->graph->context, &copier->nodes, node, copy);
  return copy;
}

static Nodes copy_nodes(Copier *copier, Nodes nodes) {
  Nodes copies = {0};
  FOR_EACH (node, nodes) {
    PUSH(copier->program->graph->context, copies, copy_node(copier, *node));
  }
  return copies;
}

static Statement copy_statement(Copier *copier, const Statement *source) {
  Statement copy = {.tensor = map_get(&copier->tensors, source->tensor), .accumulates = source->accumulates};
  copy.indices = copy_nodes(copier, source->indices);
  copy.subscripts = copy_nodes(copier, source->subscripts);
  copy.value = copy_node(copier, source->value);
  copy.condition = copy_node(copier, source->condition);
  statement_settle_tensor(&copy);
  return copy;
}

static Agreement copy_agreement(Copier *copier, const Agreement *source) {
  Context *context = copier->program->graph->context;
  Agreement copy = {.index = source->index ? copy_string(context, source->index) : NULL};
  copy.limit = copy_node(copier, source->limit);
  FOR_EACH (axis, source->axes) {
    PUSH(context, copy.axes,
         (Axis){copy_string(context, axis->tensor), axis->axis, copy_node(copier, axis->extent)});
  }
  return copy;
}

// A state is read before its statement, so a scan that widens a type is copied again.
static void copy_statements(Copier *copier, const Program *source) {
  Program *program = copier->program;
  for (bool widened = true; widened;) {
    widened = false;
    copier->nodes = (Map){0};
    program->statements = (Statements){0};
    FOR_EACH (statement, source->statements) {
      const Tensor *tensor = map_get(&copier->tensors, statement->tensor);
      Type before = tensor->type;
      PUSH(program->graph->context, program->statements, copy_statement(copier, statement));
      widened |= tensor->scan.number && tensor->type != before;
    }
  }
}

static Type starting_type(const Tensor *tensor) {
  if (tensor->scan.number) return tensor->type == TYPE_REAL ? TYPE_REAL : TYPE_INT;
  return tensor->input >= 0 ? tensor->type : TYPE_BOOL;
}

Program *program_copy(Context *context, const Program *source, void (*prepare)(Program *, Tensor *, void *),
                      void *state) {
  Program *program = program_create(context, source->base);
  Copier copier = {.program = program};
  program->scan_count = source->scan_count;
  program->written_size = source->written_size;
  FOR_EACH (input, source->ragged) {
    PUSH(context, program->ragged, (RaggedInput){copy_string(context, input->name), input->levels});
  }
  FOR_EACH (item, source->tensors) {
    const Tensor *tensor = *item;
    Tensor *copy = program_add_tensor(program, tensor->name, starting_type(tensor), tensor->rank);
    copy->levels = tensor->levels;
    copy->scan = tensor->scan;
    copy->input = tensor->input;
    copy->is_complex = tensor->is_complex;
    copy->is_observed = tensor->is_observed;
    copy->must_be_real = tensor->must_be_real;
    copy->is_accumulated = tensor->is_accumulated;
    map_put(context, &copier.tensors, tensor, copy);
  }
  FOR_EACH (input, source->inputs) {
    Tensor *copy = map_get(&copier.tensors, *input);
    program_add_input(program, copy);
    if (prepare) prepare(program, copy, state);
  }
  copy_statements(&copier, source);
  FOR_EACH (item, source->tensors) {
    Tensor *copy = map_get(&copier.tensors, *item);
    for (int axis = 0; axis < RICCI_MAX_RANK; axis++) {
      copy->axes[axis] = copy_node(&copier, (*item)->axes[axis]);
      copy->extents[axis] = copy_node(&copier, (*item)->extents[axis]);
    }
  }
  FOR_EACH (agreement, source->agreements) {
    PUSH(context, program->agreements, copy_agreement(&copier, agreement));
  }
  Tensors outputs = {0};
  FOR_EACH (output, source->outputs) {
    PUSH(context, outputs, (Tensor *)map_get(&copier.tensors, *output));
  }
  program_set_outputs(program, outputs);
  return program;
}
