// An output names the axis that counts the fits. From there it is followed backwards through the statements:
//
//   r[s,i] = m[i,s] - y[s,i]     r has it first, so m has it second; y depends on no unknown and may be any way
//   m[j,n] = a[n] * x[j]         here n counts the fits, so a has it first
#include "solve/each/independence.h"

uint64_t sources_of(const Independence *independence, const Tensor *tensor) {
  const uint64_t *sources = map_get(&independence->varying, tensor);
  return sources ? *sources : 0;
}

bool is_fit_axis(const Independence *independence, const Tensor *tensor, int axis) {
  const FitAxes *axes = map_get(&independence->axes, tensor);
  for (int n = 0; axes && n < independence->indices.count; n++)
    if (axes->of[n] == axis) return true;
  return false;
}

// Gives whether any is new.
static bool add_sources(Context *context, Independence *independence, const Tensor *tensor, uint64_t added) {
  uint64_t known = sources_of(independence, tensor);
  if (!(added & ~known)) return false;
  uint64_t *sources = NEW(context, uint64_t, 1);
  *sources = known | added;
  map_put(context, &independence->varying, tensor, sources);
  return true;
}

static uint64_t sources_under(const Independence *independence, Nodes nodes) {
  uint64_t sources = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD) sources |= sources_of(independence, (*node)->tensor);
  }
  return sources;
}

// In a scan, a statement also reads those below it.
static void find_varying(Independence *independence, const Program *program, Names variables) {
  Context *context = program->graph->context;
  for (int i = 0; i < variables.count; i++)
    add_sources(context, independence, program_find(program, variables.items[i]), variable_bit(i));
  for (bool has_grown = true; has_grown; has_grown &= program->scan_count > 0) {
    has_grown = false;
    FOR_EACH (statement, program->statements) {
      has_grown |= add_sources(context, independence, statement->tensor,
                               sources_under(independence, statement_nodes(context, statement)));
    }
  }
}

static void name_axes_of_output(Context *context, Independence *independence, const Statement *definition) {
  FitAxes *axes = NEW(context, FitAxes, 1);
  Names names = {0};
  FOR_EACH (subscript, definition->subscripts) {
    PUSH(context, names, (*subscript)->name);
  }
  for (int n = 0; n < independence->indices.count; n++) {
    const char *index = independence->indices.items[n];
    if ((axes->of[n] = names_find(&names, index)) >= 0) continue;
    fail(context, RICCI_ERROR_ARGUMENT,
         "there is to be one fit for each %s, but the output '%s' has no such index: %s%s", index,
         definition->tensor->name, names.count ? "it has " : "it is one number", names_join(context, &names));
  }
  map_put(context, &independence->axes, definition->tensor, axes);
}

static _Noreturn void reject_read(Context *context, const char *index, const Statement *reader,
                                  const Tensor *read) {
  if (read->input >= 0 && read->rank == 0)
    fail(context, RICCI_ERROR_ARGUMENT,
         "the fits for each %s would share the block '%s': write %s[%s], with a start for each, or freeze it",
         index, read->name, read->name, index);
  fail(context, RICCI_ERROR_ARGUMENT,
       "the fits for each %s are not independent: '%s' reads %s'%s'%s, but not always with the plain subscript "
       "%s on one axis. %s",
       index, reader->tensor->name, read->input >= 0 ? "the block " : "", read->name,
       read->input >= 0 ? "" : ", which depends on unknowns", index,
       read->input >= 0 ? "Give it that subscript, freeze it, or make one fit of all"
                        : "Give it that subscript, or make one fit of all");
}

// Gives whether the axes of the tensor that is read are new.
static bool follow_read(Context *context, Independence *independence, const Statement *statement,
                        const Node *read) {
  const FitAxes *own = map_get(&independence->axes, statement->tensor);
  FitAxes *axes = map_get(&independence->axes, read->tensor);
  bool is_new = !axes;
  if (is_new) map_put(context, &independence->axes, read->tensor, axes = NEW(context, FitAxes, 1));
  for (int n = 0; n < independence->indices.count; n++) {
    const Node *index = statement->subscripts.items[own->of[n]];
    while (is_new && axes->of[n] < read->count - 1 && read->args[axes->of[n]] != index) axes->of[n]++;
    if (!read->count || read->args[axes->of[n]] != index)
      reject_read(context, independence->indices.items[n], statement, read->tensor);
  }
  return is_new;
}

static void check_target(Context *context, const Independence *independence, const Statement *statement) {
  const FitAxes *own = map_get(&independence->axes, statement->tensor);
  Nodes seen = {0};
  for (int n = 0; n < independence->indices.count; n++) {
    Node *subscript = statement->subscripts.items[own->of[n]];
    if (subscript->op != OP_INDEX || nodes_add(context, &seen, subscript) != n)
      fail(context, RICCI_ERROR_ARGUMENT,
           "the fits for each %s are not independent: a += into '%s' has no plain index on that axis",
           independence->indices.items[n], statement->tensor->name);
  }
  FOR_EACH (index, statement->indices) {
    if (!statement->accumulates && sources_under(independence, nodes_under(context, (*index)->high)))
      fail(context, RICCI_ERROR_ARGUMENT, "the shape of '%s' depends on unknowns", statement->tensor->name);
  }
}

static bool follow_statement(Context *context, Independence *independence, const Statement *statement) {
  bool has_grown = false;
  check_target(context, independence, statement);
  Nodes nodes = statement_nodes(context, statement);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && sources_of(independence, (*node)->tensor))
      has_grown |= follow_read(context, independence, statement, *node);
  }
  return has_grown;
}

Independence find_independence(const Program *program, Names variables, Names indices) {
  Context *context = program->graph->context;
  Independence independence = {.indices = indices};
  find_varying(&independence, program, variables);
  FOR_EACH (statement, program->statements) {
    if (statement->tensor->output >= 0 && !statement->accumulates)
      name_axes_of_output(context, &independence, statement);
  }
  for (bool has_grown = true; has_grown; has_grown &= program->scan_count > 0) {
    has_grown = false;
    for (int i = program->statements.count - 1; i >= 0; i--) {
      const Statement *statement = &program->statements.items[i];
      if (sources_of(&independence, statement->tensor) && map_get(&independence.axes, statement->tensor))
        has_grown |= follow_statement(context, &independence, statement);
    }
  }
  return independence;
}
