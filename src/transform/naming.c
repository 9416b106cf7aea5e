#include "transform/naming.h"

#include "ir/layout.h"
#include "ir/linear.h"
#include "ir/scan.h"
#include "transform/derivation.h"
#include "transform/laws/laws.h"

typedef struct {
  Derivation derivation;
  bool with_functions;
  double most_elements;
  Node *root;
  Statements statements;
} Namer;

// 0 if it is not known.
static double known_length(const Node *low, const Node *high) {
  return low->known && high->known ? number_real(high->value) - number_real(low->value) : 0;
}

static bool is_costly(const Namer *namer, const Node *node) {
  if (op_is_reducer(node->op)) return known_length(node->args[ARG_LOW], node->args[ARG_HIGH]) > SHORT_RANGE;
  return namer->with_functions && is_costly_function(node);
}

static bool fits_a_tensor(const Namer *namer, const Node *node) {
  double elements = 1;
  FOR_EACH (index, node->free) {
    if (!is_constant((*index)->low, 0) || known_length((*index)->low, (*index)->high) <= 0) return false;
    elements *= known_length((*index)->low, (*index)->high);
  }
  return node->free.count <= RICCI_MAX_RANK && elements <= namer->most_elements;
}

static Node *named(Rewriter *rewriter, Node *original) {
  Namer *namer = rewriter->state;
  Program *program = namer->derivation.program;
  // The reads in a branch, or in a range that may be empty, need not be in bounds outside it.
  bool is_guarded =
      original->op == OP_IFELSE ||
      (op_is_reducer(original->op) && known_length(original->args[ARG_LOW], original->args[ARG_HIGH]) <= 0);
  if (is_guarded || !is_active(&namer->derivation, original)) return original;
  Node *node = rewrite_arguments(rewriter, original);
  if (original == namer->root || !is_costly(namer, node) || !fits_a_tensor(namer, node)) return node;
  Statement definition = define_apart(program, "term", node->free, node);
  tensor_lay_out(definition.tensor, DTYPE_F64);
  PUSH(program->graph->context, namer->statements, definition);
  return load_at(program->graph, definition.tensor, node->free);
}

void name_costly_terms(Program *program, Names variables, bool with_functions, double most_elements) {
  Namer namer = {begin_derivation(program, variables), with_functions, most_elements, NULL, {0}};
  FOR_EACH (statement, program->statements) {
    namer.root = statement->value;
    if (!statement->accumulates && !statement->tensor->scan.number && tensor_elements(statement->tensor) > 0)
      statement->value = rewrite_with(program->graph, statement->value, named, &namer);
    PUSH(program->graph->context, namer.statements, *statement);
  }
  program->statements = namer.statements;
}

typedef struct {
  Program *program;
  const Statement *statement;
  Statements statements;
} StepNamer;

static Node *named_in_step(Rewriter *rewriter, Node *original) {
  StepNamer *namer = rewriter->state;
  const Statement *statement = namer->statement;
  Context *context = rewriter->graph->context;
  Op op = original->op;
  if (is_choice(original) || op_is_reducer(op)) return original;
  Node *node = rewrite_arguments(rewriter, original);
  bool gives_its_slope = node->op == OP_SIGMOID || node->op == OP_TANH || node->op == OP_EXP, has_state = false;
  if (!gives_its_slope || original == statement->value || node->free.count < statement->indices.count)
    return node;
  Nodes parts = nodes_under(context, node);
  FOR_EACH (part, parts) {
    has_state |= reads_state(*part, statement->tensor);
  }
  if (!has_state) return node;
  const char *name = format_string(context, "%s_%s", statement->tensor->name, operations[node->op].spelling);
  Statement definition = define_apart(namer->program, name, statement->indices, node);
  definition.tensor->scan = statement->tensor->scan;
  PUSH(context, namer->statements, definition);
  return load_at(rewriter->graph, definition.tensor, statement->indices);
}

void name_gates(Program *program) {
  StepNamer namer = {.program = program};
  FOR_EACH (statement, program->statements) {
    namer.statement = statement;
    if (time_index(statement) && !statement->accumulates)
      statement->value = rewrite_with(program->graph, statement->value, named_in_step, &namer);
    PUSH(program->graph->context, namer.statements, *statement);
  }
  program->statements = namer.statements;
}

// Where a node stands: inside which loops, and whether it may never be evaluated there.
typedef struct {
  Program *program;
  Statements *statements;
  Map *named;
  Nodes loops;
  bool is_derived_next;
  const Node *root;
  bool is_guarded; // by a condition or a range, other than those below
  Node *range;     // the index of a reducer around it that may have no terms; may be NULL
  Node *condition; // of that reducer; may be NULL
  Node *term;      // of the innermost reducer around it; may be NULL
} Place;

bool starts_an_axis(const Node *index) {
  return is_constant(index->low, 0) && (!index->high->free.count || index->high->op == OP_ROW_SIZE);
}

bool span_axes(Context *context, Nodes indices) {
  FOR_EACH (index, indices) {
    if (!starts_an_axis(*index)) return false;
  }
  return indices.count <= RICCI_MAX_RANK && indices_needed(context, indices).count == indices.count;
}

// Products for the pairs of a ragged row get tiles only in a statement over its elements. A derivative saves a
// logsumexp as it stands.
static bool pairs_up_a_row(const Place *place, const Node *reducer) {
  return place->range && place->range->high->op == OP_ROW_SIZE && depends_on(reducer, place->range) &&
         reducer->args[ARG_HIGH]->free.count && reducer->nesting > 1 &&
         !(place->is_derived_next && reducer->op == OP_LOGSUMEXP);
}

// Each of its terms would otherwise meet it again in the derivative.
static bool is_running_logsumexp(const Place *place, Node *reducer) {
  return place->is_derived_next && reducer->op == OP_LOGSUMEXP && reducer != place->root &&
         shares_its_terms(place->program->graph, reducer);
}

static bool is_worth_a_name(const Place *place, Node *reducer) {
  return span_axes(place->program->graph->context, reducer->free) &&
         (reducer->free.count < place->loops.count || pairs_up_a_row(place, reducer) ||
          is_running_logsumexp(place, reducer));
}

Node *over_quotients(Graph *graph, Node *reducer, Nodes *coarse, Nodes *quotients) {
  Nodes nodes = nodes_under(graph->context, reducer);
  FOR_EACH (item, nodes) {
    Node *quotient = *item, *index = is_quotient(quotient) ? quotient->args[0] : NULL;
    if (!index || index->op != OP_INDEX || !depends_on(reducer, index) || !is_constant(index->low, 0) ||
        index->high->free.count || index->high->is_capacity)
      continue;
    Node *count = BINARY(int_offset(graph, index->high, quotient->args[1]->value.integer - 1), FLOOR_DIV,
                         quotient->args[1]);
    Node *axis = make_index(graph, index->name, index->low, count);
    Rewriter rewriter = {.graph = graph};
    map_put(graph->context, &rewriter.done, quotient, axis);
    Node *shorter = rewrite(&rewriter, reducer);
    if (depends_on(shorter, index)) continue;
    reducer = shorter;
    PUSH(graph->context, *coarse, axis);
    PUSH(graph->context, *quotients, quotient);
  }
  return reducer;
}

// The condition of a term that reads nothing where that fails; or NULL.
static Node *condition_of_term(const Node *term) {
  return term->op == OP_IFELSE && !term->args[2]->has_load ? term->args[0] : NULL;
}

// A reducer over the very terms of the one around it has none where that has none, so it reads nothing there.
static bool is_evaluated_anyway(const Place *place, Node *reducer) {
  Node *range = place->range;
  if (place->is_guarded || !range) return !place->is_guarded;
  return reducer->args[ARG_LOW] == range->low && reducer->args[ARG_HIGH] == range->high &&
         (!place->condition ||
          place->condition == condition_of_term(reducer_body_at(place->program->graph, reducer, range)));
}

static Node *named_once(Rewriter *rewriter, Node *original) {
  const Place *place = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!original->nesting) return original;
  Place inner = *place;
  Rewriter inside = {graph, named_once, &inner, {0}};
  if (is_choice(original)) {
    // The first operand is never left out, and what it names serves the others.
    rewrite(rewriter, original->args[0]);
    if (original != place->term || !condition_of_term(original)) {
      inner.is_guarded = true;
    } else {
      inner.range = place->loops.items[place->loops.count - 1];
      inner.is_guarded |= place->range && place->range != inner.range;
      inner.condition = original->args[0];
    }
    return rewrite_arguments(place->is_guarded ? rewriter : &inside, original);
  }
  if (!op_is_reducer(original->op)) return rewrite_arguments(rewriter, original);
  Node *read = map_get(place->named, original);
  if (read) return read;
  Nodes coarse = {0}, quotients = {0};
  Node *shorter =
      is_evaluated_anyway(place, original) ? over_quotients(graph, original, &coarse, &quotients) : original;
  if (coarse.count && original->type >= TYPE_OPEN && span_axes(graph->context, shorter->free)) {
    inner.loops = nodes_joined(graph->context, place->loops, coarse);
    read = substitute(graph, rewrite(&inside, shorter), coarse.items, quotients.items, coarse.count);
    map_put(graph->context, place->named, original, read);
    return read;
  }
  bool is_named = original->type >= TYPE_OPEN && is_worth_a_name(place, original) &&
                  (is_evaluated_anyway(place, original) || has_plain_reads(graph, &(Map){0}, original));
  Node *index, *term = open_reducer(graph, original, &index);
  inner.loops = nodes_with(graph->context, is_named ? original->free : place->loops, index);
  if (is_named) inner.is_guarded = false, inner.range = inner.condition = NULL;
  inner.term = term;
  if (index->low->free.count || index->high->free.count) {
    inner.is_guarded |= inner.range != NULL;
    inner.range = index;
  }
  Node *reducer = make_reducer(graph, original->op, index, rewrite(&inside, term), reducer_rank(original));
  if (!is_named) return reducer;
  // Only leading axes are packed.
  Nodes axes = pairs_up_a_row(place, original)
                   ? indices_needed(graph->context, just(graph->context, place->range))
                   : (Nodes){0};
  FOR_EACH (axis, original->free) {
    nodes_add(graph->context, &axes, *axis);
  }
  Statement definition = define_apart(place->program, "total", axes, reducer);
  PUSH(graph->context, *place->statements, definition);
  read = load_at(graph, definition.tensor, axes);
  map_put(graph->context, place->named, original, read);
  return read;
}

void name_repeated_reducers(Program *program, bool is_derived_next) {
  Statements statements = {0};
  FOR_EACH (statement, program->statements) {
    Place place = {program,
                   &statements,
                   &(Map){0},
                   statement->indices,
                   is_derived_next,
                   statement->value,
                   .is_guarded = statement->condition != NULL};
    if (!statement->tensor->scan.number)
      statement->value = rewrite_with(program->graph, statement->value, named_once, &place);
    PUSH(program->graph->context, statements, *statement);
  }
  program->statements = statements;
}
