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
  if (!program_find(program, name)) name_map_put(context, &program->by_name, tensor->name, tensor);
  return tensor;
}

void program_add_input(Program *program, Tensor *tensor) {
  tensor->input = program->inputs.count;
  PUSH(program->graph->context, program->inputs, tensor);
}

int program_levels_of(const Program *program, const char *name) {
  FOR_EACH (input, program->ragged) {
    if (same_string(input->name, name)) return input->levels;
  }
  return 0;
}

void program_set_outputs(Program *program, Tensors outputs) {
  FOR_EACH (old, program->outputs) {
    (*old)->output = -1;
  }
  program->outputs = outputs;
  for (int i = 0; i < outputs.count; i++) outputs.items[i]->output = i;
}

Tensor *program_find(const Program *program, const char *name) { return name_map_get(&program->by_name, name); }

static void forget_name(Program *program, const Tensor *tensor) {
  if (program_find(program, tensor->name) == tensor)
    name_map_put(program->graph->context, &program->by_name, tensor->name, NULL);
}

void program_rename(Program *program, Tensor *tensor, const char *name) {
  forget_name(program, tensor);
  tensor->name = name;
  name_map_put(program->graph->context, &program->by_name, name, tensor);
}

const char *program_unused_name(const Program *program, const char *name) {
  enum { SUFFIXES_IN_TURN = 32 };
  const char *candidate = name;
  for (int suffix = 2; program_find(program, candidate); suffix++) {
    // To try them all would take quadratic time.
    if (suffix > SUFFIXES_IN_TURN) suffix = (int)larger(suffix, program->tensors.count);
    candidate = format_string(program->graph->context, "%s_%d", name, suffix);
  }
  return candidate;
}

Statement make_definition(Program *program, const char *name, Nodes indices, Node *value) {
  Tensor *tensor = program_add_tensor(program, name, (Type)larger(TYPE_INT, value->type), indices.count);
  for (int axis = 0; axis < indices.count; axis++)
    tensor_set_extent(program->graph, tensor, axis, indices.items[axis]->high, indices.items);
  tensor->is_logsumexp = value->op == OP_LOGSUMEXP;
  return (Statement){.tensor = tensor, .indices = indices, .subscripts = indices, .value = value};
}

void statement_settle_tensor(const Statement *statement) {
  Tensor *tensor = statement->tensor;
  tensor->is_accumulated |= statement->accumulates;
  tensor->is_logsumexp = !tensor->is_accumulated && statement->value->op == OP_LOGSUMEXP;
  tensor->type = (Type)larger(TYPE_INT, larger(tensor->type, statement->value->type));
  tensor->known = tensor->rank == 0 && !tensor->is_accumulated && statement->value->known;
  tensor->value = statement->value->value;
}

Node *tensor_extent(Graph *graph, Tensor *tensor, int axis) {
  return tensor->extents[axis] ? tensor->extents[axis] : make_size(graph, tensor, axis);
}

Node *tensor_extent_at(Graph *graph, Tensor *tensor, int axis, Node *const *subscripts) {
  Node *extent = tensor_extent(graph, tensor, axis);
  return extent->free.count ? substitute(graph, extent, tensor->axes, subscripts, axis) : extent;
}

Node *stored_extent_at(Graph *graph, Tensor *tensor, int axis, Node *const *subscripts) {
  return axis > 0 && axis <= tensor->levels ? make_row_size(graph, tensor, axis, subscripts)
                                            : make_size(graph, tensor, axis);
}

void tensor_set_extent(Graph *graph, Tensor *tensor, int axis, Node *extent, Node *const *indices) {
  tensor->extents[axis] = extent;
  if (!extent->free.count) return;
  Node *zero = make_int(graph, 0);
  for (int earlier = 0; earlier < axis; earlier++)
    if (!tensor->axes[earlier]) tensor->axes[earlier] = make_index(graph, "axis", zero, zero);
  tensor->extents[axis] = substitute(graph, extent, indices, tensor->axes, axis);
  if (tensor->input < 0) tensor->levels = (int)larger(tensor->levels, axis);
}

Node *load_at(Graph *graph, Tensor *tensor, Nodes subscripts) {
  return make_load(graph, tensor, subscripts.items, subscripts.count);
}

Nodes indices_of_axes(Graph *graph, Tensor *tensor) {
  Nodes indices = {0};
  for (int axis = 0; axis < tensor->rank; axis++)
    PUSH(graph->context, indices,
         make_index(graph, "i", make_int(graph, 0), tensor_extent_at(graph, tensor, axis, indices.items)));
  return indices;
}

bool reads_whole_axes(Graph *graph, Node *read) {
  for (int axis = 0; axis < read->count; axis++) {
    const Node *index = read->args[axis];
    if (index->op != OP_INDEX || !index->low || !is_constant(index->low, 0) ||
        index->high != tensor_extent_at(graph, read->tensor, axis, read->args))
      return false;
  }
  return true;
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

void rewrite_roots(Graph *graph, Statement *statement, Node *(*visit)(Rewriter *, Node *), void *state) {
  Rewriter rewriter = {graph, visit, state, {0}};
  Nodes subscripts = {0};
  statement->value = rewrite(&rewriter, statement->value);
  statement->condition = rewrite(&rewriter, statement->condition);
  FOR_EACH (subscript, statement->subscripts) {
    PUSH(graph->context, subscripts, rewrite(&rewriter, *subscript));
  }
  statement->subscripts = subscripts;
}

Nodes statement_roots(Context *context, const Statement *statement) {
  Nodes roots = {0};
  FOR_EACH (subscript, statement->subscripts) {
    PUSH(context, roots, *subscript);
  }
  PUSH(context, roots, statement->value);
  FOR_EACH (index, statement->indices) {
    PUSH(context, roots, (*index)->low);
    PUSH(context, roots, (*index)->high);
  }
  if (statement->condition) PUSH(context, roots, statement->condition);
  return roots;
}

Nodes statement_nodes(Context *context, const Statement *statement) {
  return nodes_under_all(context, statement_roots(context, statement));
}

bool is_empty_statement(const Statement *statement) {
  FOR_EACH (index, statement->indices) {
    if ((*index)->low->known && (*index)->high->known &&
        (*index)->low->value.integer >= (*index)->high->value.integer)
      return true;
  }
  return false;
}

bool reads_from(Nodes nodes, const Map *tensors) {
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && map_get(tensors, (*node)->tensor)) return true;
  }
  return false;
}

static void mark_reads(Context *context, Nodes nodes, Map *needed) {
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD) map_visit(context, needed, (*node)->tensor);
  }
}

static void mark_range_reads(Context *context, Node *extent, Map *needed) {
  if (!extent) return;
  mark_reads(context, nodes_under(context, extent), needed);
  FOR_EACH (index, extent->free) {
    mark_range_reads(context, (*index)->low, needed);
    mark_range_reads(context, (*index)->high, needed);
  }
}

void program_prune(Program *program) {
  Context *context = program->graph->context;
  Map needed = {0};
  FOR_EACH (output, program->outputs) {
    map_visit(context, &needed, *output);
  }
  FOR_EACH (agreement, program->agreements) {
    mark_range_reads(context, agreement->limit, &needed);
    FOR_EACH (axis, agreement->axes) {
      mark_range_reads(context, axis->extent, &needed);
    }
  }
  // In a scan, a statement also reads those below it.
  for (size_t marked = 0; marked < needed.count;) {
    marked = program->scan_count ? needed.count : SIZE_MAX;
    for (int i = program->statements.count - 1; i >= 0; i--) {
      const Statement *statement = &program->statements.items[i];
      if (map_get(&needed, statement->tensor))
        mark_reads(context, statement_nodes(context, statement), &needed);
    }
  }
  Statements statements = {0};
  FOR_EACH (statement, program->statements) {
    if (map_get(&needed, statement->tensor)) PUSH(context, statements, *statement);
  }
  Tensors tensors = {0};
  FOR_EACH (tensor, program->tensors) {
    if ((*tensor)->input >= 0 || map_get(&needed, *tensor))
      PUSH(context, tensors, *tensor);
    else
      forget_name(program, *tensor);
  }
  program->statements = statements;
  program->tensors = tensors;
}
