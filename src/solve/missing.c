// In `y[i] ~ sum[k](X[i,k] * w[k]) * exp(-t[i])`, residual i owns t[i] and row i of X. A read that only some
// branch takes is not counted, since the formula may deal with its NaN itself.
#include "solve/missing.h"

#include <inttypes.h>

#include "ir/linear.h"

// Past this the search ends. A NaN that it has not covered is then an error at the start of the fit.
enum { MOST_DEFINITIONS = 10000 };

typedef struct {
  Program *program;
  Graph *graph;
  const ricci_params *params;
  Nodes indices;
  Names names;
  const char *spare;
  Map seen, ranged;
  bool disturbs_ranges;
  int definitions;
  MissingTests found;
} Finder;

static void add_once(Context *context, Names *names, const char *name) {
  if (names_find(names, name) < 0) PUSH(context, *names, name);
}

// NULL unless it is a constant, or an index of the output plus one.
static const char *own_subscript(Finder *finder, Node *subscript) {
  Context *context = finder->graph->context;
  if (subscript->type != TYPE_INT) return NULL;
  Linear sum = linear_of(finder->graph, subscript);
  if (!sum.terms.count) return format_string(context, "%" PRId64, sum.constant + finder->program->base);
  int axis = nodes_find(&finder->indices, sum.terms.items[0].atom);
  if (sum.terms.count > 1 || sum.terms.items[0].factor != 1 || axis < 0) return NULL;
  const char *name = finder->names.items[axis];
  return sum.constant ? format_string(context, "%s%+" PRId64, name, sum.constant) : name;
}

static void note_read(Finder *finder, Node *read) {
  Context *context = finder->graph->context;
  Names subscripts = {0}, summed = {0};
  Nodes alone = {0};
  bool is_own = false, disturbs = false;
  for (int axis = 0; axis < read->count; axis++) {
    Node *subscript = read->args[axis];
    const char *text = own_subscript(finder, subscript);
    bool is_whole = subscript->op == OP_INDEX && is_constant(subscript->low, 0) &&
                    subscript->high == tensor_extent_at(finder->graph, read->tensor, axis, read->args);
    if (!text && !is_whole) return;
    if (!text) {
      text = format_string(context, "%s%d", finder->spare, axis);
      PUSH(context, summed, text);
    } else if (subscript->free.count) {
      is_own = true;
      disturbs |= !is_whole;
      PUSH(context, alone, subscript);
    }
    PUSH(context, subscripts, text);
  }
  if (!is_own) return;
  finder->disturbs_ranges |= disturbs;
  FOR_EACH (index, alone) {
    map_visit(context, &finder->ranged, *index);
  }
  const char *test =
      format_string(context, "isnan(%s[%s])", read->tensor->name, names_join(context, &subscripts));
  if (summed.count) test = format_string(context, "sum[%s](%s) > 0", names_join(context, &summed), test);
  add_once(context, &finder->found.tests, test);
  add_once(context, &finder->found.inputs, read->tensor->name);
}

static void search(Finder *finder, Node *node);

static void search_definition(Finder *finder, Node *read) {
  if (read->tensor->scan.number || finder->definitions++ > MOST_DEFINITIONS) return;
  for (int axis = 0; axis < read->count; axis++)
    if (read->args[axis]->type != TYPE_INT) return;
  FOR_EACH (statement, finder->program->statements) {
    if (statement->tensor != read->tensor || statement->accumulates) continue;
    search(finder,
           substitute(finder->graph, statement->value, statement->indices.items, read->args, read->count));
    return;
  }
}

static void search(Finder *finder, Node *node) {
  bool is_own = false;
  FOR_EACH (index, finder->indices) {
    is_own |= depends_on(node, *index);
  }
  if (!is_own || !node->has_load || node->op == OP_ISNAN ||
      !map_visit(finder->graph->context, &finder->seen, node))
    return;
  if (op_is_reducer(node->op)) {
    Node *index;
    search(finder, open_reducer(finder->graph, node, &index));
    return;
  }
  bool has_branches = is_choice(node);
  for (int i = 0; i < (has_branches ? 1 : node->count); i++) search(finder, node->args[i]);
  if (node->op != OP_LOAD) return;
  if (node->tensor->input < 0)
    search_definition(finder, node);
  else if (!finder->params || ricci_params_find(finder->params, node->tensor->name) < 0)
    note_read(finder, node);
}

MissingTests find_missing_tests(Program *program, Tensor *output, Names indices, const char *spare,
                                const ricci_params *params) {
  Finder finder = {.program = program,
                   .graph = program->graph,
                   .params = params,
                   .indices = indices_of_axes(program->graph, output),
                   .names = indices,
                   .spare = spare};
  search(&finder, load_at(program->graph, output, finder.indices));
  finder.found.gives_ranges = !finder.disturbs_ranges;
  FOR_EACH (index, finder.indices) {
    finder.found.gives_ranges &= output->is_observed || map_get(&finder.ranged, *index);
  }
  return finder.found;
}
