// Whether a sum is worth keeping depends on sizes, which a formula does not know. So the formula decides:
//
//   h[i,u] = tanh(sum[f](x[i,f] * W[u,f]))
//
// becomes
//
//   forward:       keeps = 1 if the sum is long and there is room for it, otherwise 0
//                  kept[i,u] = sum[f](x[i,f] * W[u,f]) where i < keeps * size(x,0)
//   both passes:   h[i,u] = tanh(ifelse(size(kept,0) > 0, kept[i,u], sum[f](x[i,f] * W[u,f])))
//
// A call knows the condition, and only one branch is left of it.
#include "transform/kept_sums.h"

#include "transform/algebra.h"
#include "transform/derivation.h"

// Up to so many terms, a product takes less time than fresh memory for its result.
enum { MOST_REPEATED_TERMS = 128 };
// The room, in elements: this many, and so many for each of the inputs and outputs. The rest of the default
// workspace limit is left for what is always saved.
enum { BASE_ROOM = 1 << 22, ROOM_FACTOR = 3 };

// ---- Which sums are computed in full ----

// What becomes of a value. One that is only added up may never be made, if another order is cheaper.
typedef enum { UNDER_CONDITION, ADDED_UP, NEEDED, USES } Use;

typedef struct {
  const Program *program;
  Map tensors[USES]; // those that are read all over, in that way
  Map seen[USES];
  Nodes sums;
} Survey;

static bool is_made_of_sizes(const Node *node) { return !node->has_load && !node->free.count; }

static bool span_a_box(Nodes indices) {
  FOR_EACH (index, indices) {
    if (!is_constant((*index)->low, 0) || !is_made_of_sizes((*index)->high)) return false;
  }
  return indices.count > 0 && indices.count < RICCI_MAX_RANK;
}

// A condition around a window is taken for padding, and any other for a mask.
static bool reads_all_over(Graph *graph, Node *read, Use use) {
  bool is_window = false;
  for (int axis = 0; axis < read->count; axis++) {
    const Node *subscript = read->args[axis];
    is_window |= subscript->free.count > 1;
    if (subscript->has_load || !subscript->free.count ||
        (subscript->op == OP_INDEX && subscript->high != tensor_extent(graph, read->tensor, axis)))
      return false;
  }
  return span_a_box(read->free) && read->free.count >= read->count && (is_window || use != UNDER_CONDITION);
}

static bool adds_up(const Node *node) { return node->op == OP_SUM || node->op == OP_MEAN; }

static Use use_of_argument(const Node *node, int argument, Use use) {
  Op op = node->op;
  if (use == UNDER_CONDITION || (argument && is_choice(node))) return UNDER_CONDITION;
  if (adds_up(node)) return ADDED_UP;
  bool is_linear = op == OP_ADD || op == OP_SUB || op == OP_NEG || op == OP_MUL || op == OP_CHAIN ||
                   (op == OP_DIV && !argument);
  return is_linear ? use : NEEDED;
}

static void survey_node(Survey *survey, Node *node, Use use);

// No other order spares a factor whose indices another factor has too, such as the gate of a layer.
static void survey_factors(Survey *survey, Nodes factors) {
  FOR_EACH (factor, factors) {
    bool is_covered = false;
    FOR_EACH (other, factors) {
      is_covered |= other != factor && !has_index_apart(*factor, *other);
    }
    survey_node(survey, *factor, is_covered ? NEEDED : ADDED_UP);
  }
}

static void survey_node(Survey *survey, Node *node, Use use) {
  Graph *graph = survey->program->graph;
  if (!node->has_load || node->type == TYPE_INT || !map_visit(graph->context, &survey->seen[use], node)) return;
  if (node->op == OP_LOAD) {
    if (reads_all_over(graph, node, use))
      map_visit(graph->context, &survey->tensors[use == NEEDED ? NEEDED : ADDED_UP], node->tensor);
  } else if (op_is_reducer(node->op)) {
    if (adds_up(node) && use == NEEDED && span_a_box(node->free)) PUSH(graph->context, survey->sums, node);
    Node *index;
    survey_node(survey, open_reducer(graph, node, &index), use_of_argument(node, ARG_BODY, use));
  } else if (node->op == OP_MUL && use == ADDED_UP) {
    survey_factors(survey, factors_of(graph->context, node));
  } else {
    for (int i = 0; i < node->count; i++) survey_node(survey, node->args[i], use_of_argument(node, i, use));
  }
}

KeptSums find_costly_sums(const Program *program) {
  Context *context = program->graph->context;
  Survey survey = {.program = program};
  for (int i = program->statements.count - 1; i >= 0; i--) {
    const Statement *statement = &program->statements.items[i];
    const Tensor *tensor = statement->tensor;
    bool is_needed = tensor->output >= 0 || map_get(&survey.tensors[NEEDED], tensor);
    if ((is_needed || map_get(&survey.tensors[ADDED_UP], tensor)) && !tensor->scan.number &&
        !statement->condition)
      survey_node(&survey, statement->value, is_needed && !statement->accumulates ? NEEDED : ADDED_UP);
  }
  KeptSums sums = {0};
  for (int i = survey.sums.count - 1; i >= 0; i--) {
    const char *name = program_unused_name(program, format_string(context, "kept%d", sums.count + 1));
    PUSH(context, sums, (KeptSum){name, survey.sums.items[i]});
  }
  return sums;
}

// ---- Reading them ----

typedef struct {
  Program *program;
  KeptSums sums;
  Statements statements;
  Node *room; // what is left of it; NULL in a backward pass, which only reads
} Keeper;

// The two may belong to different copies of the program. `partners` comes to hold one for each index.
static bool matches(Context *context, Map *partners, const Node *pattern, Node *node) {
  const Node *known = map_get(partners, pattern);
  if (known) return known == node;
  if (pattern->op != node->op || pattern->count != node->count || !pattern->low != !node->low) return false;
  if (pattern->low ? !matches(context, partners, pattern->low, node->low) ||
                         !matches(context, partners, pattern->high, node->high)
                   : pattern->tag != node->tag)
    return false;
  if (pattern->tensor && !same_string(pattern->tensor->name, node->tensor->name)) return false;
  for (int i = 0; i < node->count; i++)
    if (!matches(context, partners, pattern->args[i], node->args[i])) return false;
  map_put(context, partners, pattern, node);
  return true;
}

static Node *define_number(Keeper *keeper, const char *name, Node *value) {
  Statement definition = define_apart(keeper->program, name, (Nodes){0}, value);
  PUSH(keeper->program->graph->context, keeper->statements, definition);
  return load_at(keeper->program->graph, definition.tensor, (Nodes){0});
}

static Node *count_elements(Graph *graph, Nodes indices) {
  Node *count = indices.items[0]->high;
  for (int axis = 1; axis < indices.count; axis++) count = BINARY(count, MUL, indices.items[axis]->high);
  return count;
}

static Node *count_terms(Graph *graph, const Node *sum) {
  Node *high = sum->args[ARG_HIGH], *term = sum->args[ARG_BODY];
  Node *count = is_constant(sum->args[ARG_LOW], 0) && is_made_of_sizes(high) ? high : make_int(graph, 1);
  return adds_up(term) ? BINARY(count, MUL, count_terms(graph, term)) : count;
}

static Node *whole_room(const Program *program) {
  Graph *graph = program->graph;
  Node *room = make_int(graph, BASE_ROOM);
  FOR_EACH (item, program->tensors) {
    Tensor *tensor = *item;
    Nodes indices = (tensor->input >= 0 || tensor->output >= 0) && tensor->rank > 0
                        ? indices_of_axes(graph, tensor)
                        : (Nodes){0};
    if (span_a_box(indices))
      room = BINARY(room, ADD, BINARY(make_int(graph, ROOM_FACTOR), MUL, count_elements(graph, indices)));
  }
  return room;
}

// The choice is made without a comparison, which would tie a framework's graph to one side of it.
static Tensor *define_kept(Keeper *keeper, const char *name, Nodes indices, Node *sum) {
  Graph *graph = keeper->program->graph;
  Node *zero = make_int(graph, 0), *one = make_int(graph, 1), *elements = count_elements(graph, indices);
  Node *room = define_number(keeper, "room", keeper->room);
  Node *is_long = BINARY(count_terms(graph, sum), FLOOR_DIV, make_int(graph, MOST_REPEATED_TERMS + 1));
  Node *fits = BINARY(room, FLOOR_DIV, BINARY(elements, MAX, one));
  Node *keeps = define_number(keeper, "keeps", BINARY(one, MIN, BINARY(is_long, MIN, fits)));
  keeper->room = BINARY(room, SUB, BINARY(keeps, MUL, elements));
  Nodes axes = {0};
  FOR_EACH (index, indices) {
    Node *extent = axes.count ? (*index)->high : BINARY(keeps, MUL, (*index)->high);
    PUSH(graph->context, axes, make_index(graph, (*index)->name, zero, extent));
  }
  Node *value = substitute(graph, sum, indices.items, axes.items, axes.count);
  Statement definition =
      make_definition(keeper->program, name, axes, make_ifelse(graph, BINARY(keeps, GT, zero), value, zero));
  PUSH(graph->context, keeper->statements, definition);
  return definition.tensor;
}

static Node *from_kept(Keeper *keeper, const KeptSum *kept, const Map *partners, Node *sum) {
  Program *program = keeper->program;
  Graph *graph = program->graph;
  Nodes indices = {0};
  FOR_EACH (index, kept->sum->free) {
    PUSH(graph->context, indices, (Node *)map_get(partners, *index));
  }
  Tensor *tensor = program_find(program, kept->name);
  if (!tensor)
    tensor = keeper->room ? define_kept(keeper, kept->name, indices, sum)
                          : program_add_tensor(program, kept->name, TYPE_REAL, indices.count);
  Node *is_kept = BINARY(tensor_extent(graph, tensor, 0), GT, make_int(graph, 0));
  return make_ifelse(graph, is_kept, load_at(graph, tensor, indices), sum);
}

static Node *with_kept_sums(Rewriter *rewriter, Node *original) {
  Keeper *keeper = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!original->nesting) return original;
  Node *node = rewrite_arguments(rewriter, original);
  if (!op_is_reducer(original->op)) return node;
  FOR_EACH (kept, keeper->sums) {
    Map partners = {0};
    if (original->free.count == kept->sum->free.count &&
        matches(graph->context, &partners, kept->sum, original))
      return from_kept(keeper, kept, &partners, node);
  }
  return node;
}

static void rewrite_sums(Keeper *keeper) {
  Program *program = keeper->program;
  if (!keeper->sums.count) return;
  FOR_EACH (statement, program->statements) {
    if (!statement->tensor->scan.number) rewrite_roots(program->graph, statement, with_kept_sums, keeper);
    PUSH(program->graph->context, keeper->statements, *statement);
  }
  program->statements = keeper->statements;
}

void keep_sums(Program *forward, KeptSums sums) {
  rewrite_sums(&(Keeper){forward, sums, {0}, whole_room(forward)});
}

void read_kept_sums(Program *backward, KeptSums sums) { rewrite_sums(&(Keeper){backward, sums, {0}, NULL}); }
