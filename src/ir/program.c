#include "ir/program.h"

Program *program_create(Context *context, int base) {
  Program *program = NEW(context, Program, 1);
  program->graph = NEW(context, Graph, 1);
  program->graph->context = context;
  program->base = base;
  return program;
}

Tensor *program_add_tensor(Program *program, const char *name, Type type, int rank) {
  Context *context = program->graph->context;
  Tensor *tensor = NEW(context, Tensor, 1);
  *tensor = (Tensor){.name = copy_string(context, name), .type = type, .rank = rank, .input = -1, .output = -1};
  PUSH(context, program->tensors, tensor);
  return tensor;
}

void program_add_input(Program *program, Tensor *tensor) {
  tensor->input = program->inputs.count;
  PUSH(program->graph->context, program->inputs, tensor);
}

void program_set_outputs(Program *program, Tensors outputs) {
  FOR_EACH (old, program->outputs) {
    (*old)->output = -1;
  }
  program->outputs = outputs;
  for (int i = 0; i < outputs.count; i++) outputs.items[i]->output = i;
}

Tensor *program_find(const Program *program, const char *name) {
  FOR_EACH (tensor, program->tensors) {
    if (same_string((*tensor)->name, name)) return *tensor;
  }
  return NULL;
}

const char *program_unused_name(const Program *program, const char *name) {
  const char *candidate = name;
  for (int suffix = 2; program_find(program, candidate); suffix++)
    candidate = format_string(program->graph->context, "%s_%d", name, suffix);
  return candidate;
}

Statement make_definition(Program *program, const char *name, Nodes indices, Node *value) {
  Tensor *tensor = program_add_tensor(program, name, (Type)larger(TYPE_INT, value->type), indices.count);
  for (int axis = 0; axis < indices.count; axis++) tensor->extents[axis] = indices.items[axis]->high;
  return (Statement){.tensor = tensor, .indices = indices, .subscripts = indices, .value = value};
}

void statement_settle_tensor(const Statement *statement) {
  Tensor *tensor = statement->tensor;
  tensor->is_accumulated |= statement->accumulates;
  tensor->type = (Type)larger(TYPE_INT, larger(tensor->type, statement->value->type));
  tensor->known = tensor->rank == 0 && !tensor->is_accumulated && statement->value->known;
  tensor->value = statement->value->value;
}

Node *tensor_extent(Graph *graph, Tensor *tensor, int axis) {
  return tensor->extents[axis] ? tensor->extents[axis] : make_size(graph, tensor, axis);
}

Node *load_at(Graph *graph, Tensor *tensor, Nodes subscripts) {
  return make_load(graph, tensor, subscripts.items, subscripts.count);
}

Statement rewrite_statement(Rewriter *rewriter, const Statement *statement) {
  Context *context = rewriter->graph->context;
  Statement result = {.tensor = statement->tensor, .accumulates = statement->accumulates};
  FOR_EACH (index, statement->indices) {
    PUSH(context, result.indices, rewrite_index(rewriter, *index));
  }
  FOR_EACH (subscript, statement->subscripts) {
    PUSH(context, result.subscripts, rewrite(rewriter, *subscript));
  }
  result.value = rewrite(rewriter, statement->value);
  result.condition = rewrite(rewriter, statement->condition);
  return result;
}

Nodes statement_nodes(Context *context, const Statement *statement) {
  Nodes order = {0};
  Map seen = {0};
  FOR_EACH (subscript, statement->subscripts) {
    collect_nodes(context, *subscript, &seen, &order);
  }
  collect_nodes(context, statement->value, &seen, &order);
  FOR_EACH (index, statement->indices) {
    collect_nodes(context, (*index)->low, &seen, &order);
    collect_nodes(context, (*index)->high, &seen, &order);
  }
  collect_nodes(context, statement->condition, &seen, &order);
  return order;
}

static void mark_reads(Context *context, Nodes nodes, Map *needed) {
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD) map_visit(context, needed, (*node)->tensor);
  }
}

void program_prune(Program *program) {
  Context *context = program->graph->context;
  Map needed = {0};
  FOR_EACH (output, program->outputs) {
    map_visit(context, &needed, *output);
  }
  FOR_EACH (agreement, program->agreements) {
    mark_reads(context, nodes_under(context, agreement->limit), &needed);
    FOR_EACH (axis, agreement->axes) {
      mark_reads(context, nodes_under(context, axis->extent), &needed);
    }
  }
  for (int i = program->statements.count - 1; i >= 0; i--) {
    const Statement *statement = &program->statements.items[i];
    if (map_get(&needed, statement->tensor)) mark_reads(context, statement_nodes(context, statement), &needed);
  }
  Statements statements = {0};
  FOR_EACH (statement, program->statements) {
    if (map_get(&needed, statement->tensor)) PUSH(context, statements, *statement);
  }
  Tensors tensors = {0};
  FOR_EACH (tensor, program->tensors) {
    if ((*tensor)->input >= 0 || map_get(&needed, *tensor)) PUSH(context, tensors, *tensor);
  }
  program->statements = statements;
  program->tensors = tensors;
}
