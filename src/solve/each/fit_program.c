#include "solve/each/fit_program.h"

#include <inttypes.h>

#include "transform/algebra.h"

// Past this, the matrices of one fit take gigabytes.
enum { MOST_UNKNOWNS = 4096 };
// Definitions within each other stop at this depth, which leaves room for their derivatives.
enum { MOST_DEPTH_IN_PLACE = 120 };

static const FitAxes *axes_of(const FitProgram *fit, const Tensor *tensor) {
  return map_get(&fit->independence.axes, tensor);
}

static void count_fits(FitProgram *fit) {
  Graph *graph = fit->program->graph;
  Tensor *first = fit->program->outputs.items[0];
  for (int n = 0; n < fit->independence.indices.count; n++) {
    const char *name = fit->independence.indices.items[n];
    int64_t count = first->shape[axes_of(fit, first)->of[n]];
    if (!count) fail(graph->context, RICCI_ERROR_ARGUMENT, "there are no fits: %s has no values", name);
    FOR_EACH (item, fit->program->tensors) {
      const FitAxes *axes = axes_of(fit, *item);
      if (axes && tensor_extent(graph, *item, axes->of[n])->free.count)
        fail(graph->context, RICCI_ERROR_ARGUMENT, "'%s' is ragged along %s, which so cannot count the fits",
             (*item)->name, name);
      if (axes && (*item)->shape[axes->of[n]] != count)
        fail(graph->context, RICCI_ERROR_ARGUMENT,
             "'%s' has %" PRId64 " values of %s, but '%s' has %" PRId64 ": each fit needs one of both",
             (*item)->name, (*item)->shape[axes->of[n]], name, first->name, count);
    }
    PUSH(graph->context, fit->indices,
         make_index(graph, name, make_int(graph, 0), tensor_extent(graph, first, axes_of(fit, first)->of[n])));
  }
}

static void number_unknowns(FitProgram *fit, Names variables) {
  Program *program = fit->program;
  Context *context = program->graph->context;
  fit->first_unknown = NEW(context, int64_t, variables.count + 1);
  FOR_EACH (name, variables) {
    Tensor *variable = program_find(program, *name);
    int64_t size = axes_of(fit, variable) ? 1 : 0;
    for (int i = 0; i < variable->rank; i++) {
      int axis = fit->column_major ? i : variable->rank - 1 - i;
      bool counts_fits = is_fit_axis(&fit->independence, variable, axis);
      variable->strides[axis] = counts_fits ? 0 : size;
      size *= counts_fits ? 1 : variable->shape[axis];
    }
    fit->first_unknown[fit->variables.count + 1] = unknown_count(fit) + size;
    PUSH(context, fit->variables, variable);
    variable->dtype = DTYPE_F64;
    variable->is_local = true;
  }
  int64_t count = unknown_count(fit);
  if (!count)
    fail(context, RICCI_ERROR_ARGUMENT, "there are no unknowns: each block is frozen, empty or not read");
  if (count > MOST_UNKNOWNS)
    fail(context, RICCI_ERROR_ARGUMENT,
         "each fit would have %" PRId64 " unknowns, and the limit is %d: make them one at a time", count,
         MOST_UNKNOWNS);
  fit->directions = count > MOST_DIRECTIONS ? 1 : (int)count;
}

// The statement for the fit at hand. A += may leave some fits out.
static Statement for_one_fit(const FitProgram *fit, const Statement *statement) {
  Graph *graph = fit->program->graph;
  Rewriter rewriter = {.graph = graph};
  Statement own = *statement;
  for (int n = 0; n < fit->indices.count; n++) {
    Node *index = statement->subscripts.items[axes_of(fit, statement->tensor)->of[n]];
    map_put(graph->context, &rewriter.done, index, fit->indices.items[n]);
    own.indices = nodes_without(graph->context, own.indices, index);
    if (!statement->accumulates || (is_constant(index->low, 0) && index->high == fit->indices.items[n]->high))
      continue;
    Node *inside = make_is_in_range(graph, index, index);
    own.condition = own.condition ? make_binary(graph, OP_AND, inside, own.condition) : inside;
  }
  return rewrite_statement(&rewriter, &own);
}

static Statement expand_statement(const FitProgram *fit, const Statement *statement) {
  Statement own = for_one_fit(fit, statement);
  own.value = expand(fit, own.value, own.indices);
  return own;
}

// Two copies of a definition may round differently, which a comparison of them would see.
static Map find_compared(const Program *program) {
  Context *context = program->graph->context;
  Map compared = {0};
  FOR_EACH (statement, program->statements) {
    Nodes nodes = statement_nodes(context, statement);
    FOR_EACH (item, nodes) {
      Node *const *sides = (*item)->args;
      if (operations[(*item)->op].binding != BINDS_COMPARE || !sides[0]->has_load || !sides[1]->has_load)
        continue;
      for (int side = 0; side < 2; side++)
        if (sides[side]->op == OP_LOAD && sides[side]->type == TYPE_REAL)
          map_visit(context, &compared, sides[side]->tensor);
    }
  }
  return compared;
}

// The depth of a definition counts those that it reads in turn.
static void find_definitions(FitProgram *fit) {
  Context *context = fit->program->graph->context;
  Map depths = {0}, compared = find_compared(fit->program);
  FOR_EACH (statement, fit->program->statements) {
    Nodes nodes = statement_nodes(context, statement);
    int *depth = NEW(context, int, 1);
    FOR_EACH (node, nodes) {
      const int *inner = (*node)->op == OP_LOAD ? map_get(&depths, (*node)->tensor) : NULL;
      if (inner) *depth = (int)larger(*depth, *inner);
      fit->has_own_chain |= (*node)->op == OP_CHAIN;
    }
    *depth += statement->value->depth + 1;
    const Tensor *tensor = statement->tensor;
    if (tensor->is_accumulated || tensor->scan.number || map_get(&compared, tensor) ||
        *depth > MOST_DEPTH_IN_PLACE)
      continue;
    map_put(context, &depths, tensor, depth);
    map_put(context, &fit->definitions, tensor, statement);
  }
}

// A tensor with the layout of another, and a place of its own in the program.
static Tensor *add_twin(Program *program, const Tensor *model) {
  Tensor *twin = program_add_tensor(program, model->name, model->type, model->rank);
  *twin = *model;
  return twin;
}

static Statement residuals_of(FitProgram *fit, Tensor *output) {
  Graph *graph = fit->program->graph;
  if (output->type != TYPE_REAL)
    fail(graph->context, RICCI_ERROR_ARGUMENT, "the output '%s' is an integer, and so cannot be a residual",
         output->name);
  Nodes indices = indices_of_axes(graph, output);
  Statement statement = expand_statement(
      fit, &(Statement){output, indices, indices, load_at(graph, output, indices), false, NULL});
  double rows = 1;
  for (int axis = 0; axis < output->rank; axis++)
    rows *= is_fit_axis(&fit->independence, output, axis) ? 1 : (double)output->shape[axis];
  if (rows + (double)fit->most_rows > 0x1p40)
    fail(graph->context, RICCI_ERROR_MEMORY, "the output '%s' is too large for memory", output->name);
  fit->most_rows += (int64_t)rows;
  statement.tensor = program_add_tensor(fit->program, output->name, TYPE_REAL, 0);
  statement.subscripts = (Nodes){0};
  return statement;
}

static void add_tangents(FitProgram *fit, Tensor *tensor) {
  Context *context = fit->program->graph->context;
  Tensor **tangents = NEW(context, Tensor *, fit->directions);
  uint64_t sources = sources_of(&fit->independence, tensor);
  for (int n = 0; n < fit->directions && tensor->type == TYPE_REAL; n++) {
    if (fit->directions == unknown_count(fit) && !(sources & variable_bit(variable_holding(fit, n)))) continue;
    tangents[n] = add_twin(fit->program, tensor);
    map_put(context, &fit->independence.axes, tangents[n], map_get(&fit->independence.axes, tensor));
  }
  map_put(context, &fit->tangents, tensor, tangents);
}

// Gives whether it reads a tensor that had yet to be stored.
static bool note_reads(FitProgram *fit, const Statement *statement) {
  Context *context = fit->program->graph->context;
  Nodes nodes = statement_nodes(context, statement);
  bool has_grown = false;
  FOR_EACH (node, nodes) {
    Tensor *tensor = (*node)->tensor;
    if ((*node)->op != OP_LOAD || (*node)->known || tensor->input >= 0 || map_get(&fit->tangents, tensor))
      continue;
    if (sources_of(&fit->independence, tensor)) {
      add_tangents(fit, tensor);
      has_grown = true;
    } else {
      PUSH(context, fit->constants, tensor);
      program_add_input(fit->program, tensor);
    }
  }
  return has_grown;
}

static void choose_statements(FitProgram *fit) {
  Program *program = fit->program;
  Context *context = program->graph->context;
  Statements residuals = {0}, all = program->statements, chosen = {0};
  FOR_EACH (output, program->outputs) {
    PUSH(context, residuals, residuals_of(fit, *output));
    note_reads(fit, &residuals.items[residuals.count - 1]);
  }
  Statement *stored = NEW(context, Statement, all.count);
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (int i = all.count - 1; i >= 0; i--) {
      if (stored[i].tensor || !map_get(&fit->tangents, all.items[i].tensor)) continue;
      stored[i] = expand_statement(fit, &all.items[i]);
      has_grown |= note_reads(fit, &stored[i]);
    }
  }
  for (int i = 0; i < all.count; i++)
    if (stored[i].tensor) PUSH(context, chosen, stored[i]);
  FOR_EACH (statement, residuals) {
    PUSH(context, chosen, *statement);
  }
  program->statements = chosen;
}

// A `chain` holds two real numbers, and no pass looks into it.
static void bundle_with_tangents(const FitProgram *fit, Statement *statement) {
  Graph *graph = fit->program->graph;
  Tensor *const *tangents = map_get(&fit->tangents, statement->tensor);
  Node *value = statement->value;
  for (int n = fit->directions - 1; n >= 0; n--)
    if (!tangents || tangents[n])
      statement->value = make_binary(graph, OP_CHAIN, real_or_zero(graph, tangent_in_direction(fit, value, n)),
                                     statement->value);
}

Statements open_bundle(const FitProgram *fit, const Statement *statement) {
  Context *context = fit->program->graph->context;
  Tensor *const *tangents = map_get(&fit->tangents, statement->tensor);
  Statements members = {0};
  PUSH(context, members, *statement);
  for (int n = 0; n < fit->directions; n++) {
    if (tangents && !tangents[n]) continue;
    Statement member = *statement;
    member.tensor = tangents ? tangents[n] : statement->tensor;
    member.value = members.items[0].value->args[0];
    members.items[0].value = members.items[0].value->args[1];
    PUSH(context, members, member);
  }
  return members;
}

int64_t fit_step(const FitProgram *fit, int index) {
  int64_t step = 1;
  for (int n = 0; n < fit->indices.count; n++)
    if (fit->column_major ? n < index : n > index) step *= fit_extent(fit, n);
  return step;
}

FitProgram make_fit_program(BoundProgram bound, Names variables, Names indices, bool column_major) {
  Program *program = bound.program;
  FitProgram fit = {program, bound.real, .independence = find_independence(program, variables, indices),
                    .column_major = column_major};
  count_fits(&fit);
  number_unknowns(&fit, variables);
  if (fit.directions < unknown_count(&fit))
    fit.direction = program_add_tensor(program, "direction#", TYPE_INT, 0);
  find_definitions(&fit);
  choose_statements(&fit);
  if (fit.direction) {
    fit.direction->dtype = DTYPE_I64;
    program_add_input(program, fit.direction);
  }
  FOR_EACH (statement, program->statements) {
    bundle_with_tangents(&fit, statement);
  }
  return fit;
}
