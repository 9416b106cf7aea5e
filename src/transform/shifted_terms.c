// A costly term that sees two indices only through their sum is the same along each diagonal.
//
//   y[i] = sum[u < 5](w[u] * max[k](f(x[i+u,k])))
//
// becomes
//
//   shifted_x[r] = max[k](f(x[r,k]));   y[i] = sum[u < 5](w[u] * shifted_x[i+u])
//
// The cotangents of all windows are then added up first, and pass through the term once.
#include "transform/shifted_terms.h"

#include "ir/interval.h"
#include "ir/linear.h"
#include "ir/prove.h"
#include "transform/derivation.h"
#include "transform/naming.h"

enum { MAX_TERM_DEPTH = 48, MAX_CONDITIONS = 4, MAX_PROVED_NODES = 400 };

typedef struct {
  Program *program;
  Statements *statements;
  Nodes loops;      // of the statement
  Nodes conditions; // around the node at hand
} Namer;

// A term with an index of its own for each window.
typedef struct {
  Node *term;
  Nodes axes, places;
  Nodes conditions;
  const Node *read; // that has the last of those axes
} Table;

static Node *named(Rewriter *rewriter, Node *node);

static bool is_costly(Context *context, Node *term) {
  Nodes nodes = nodes_under(context, term);
  FOR_EACH (node, nodes) {
    if (op_is_reducer((*node)->op) || is_costly_function(*node)) return true;
  }
  return false;
}

// The reads that no condition keeps from happening.
static void collect_certain_reads(Graph *graph, Node *node, Map *seen, Nodes *reads) {
  if (!node->has_load || !map_visit(graph->context, seen, node)) return;
  Node *index;
  if (node->op == OP_LOAD) {
    PUSH(graph->context, *reads, node);
  } else if (op_is_reducer(node->op)) {
    if (!node->args[ARG_LOW]->free.count && !node->args[ARG_HIGH]->free.count)
      collect_certain_reads(graph, open_reducer(graph, node, &index), seen, reads);
  } else {
    for (int i = 0; i < (is_choice(node) ? 1 : node->count); i++)
      collect_certain_reads(graph, node->args[i], seen, reads);
  }
}

// Where a subscript starts for given values of the term's indices, and how many such places its axis has.
typedef struct {
  Node *place, *count;
} Window;

// No place unless the subscript adds up several of those indices, of which the outermost takes steps of 1.
static Window window_of(Graph *graph, const Node *read, int axis, const Node *term) {
  Linear sum = linear_of(graph, read->args[axis]), inner = {0};
  FOR_EACH (part, sum.terms) {
    if (part->atom->op != OP_INDEX) return (Window){0};
    if (!depends_on(term, part->atom)) linear_add(graph, &inner, part->atom, part->factor);
  }
  if (sum.terms.count - inner.terms.count < 2) return (Window){0};
  Node *within = linear_node(graph, &inner), *extent = tensor_extent(graph, read->tensor, axis);
  Node *least = extreme_over_ranges(graph, within, false), *most = extreme_over_ranges(graph, within, true);
  Node *place = int_subtract(graph, read->args[axis], int_subtract(graph, within, least));
  Node *count = int_subtract(graph, extent, int_subtract(graph, most, least));
  int64_t step = 0;
  linear_factor(&sum, place->free.items[0], &step);
  return step == 1 && place->type == TYPE_INT && count->type == TYPE_INT && !count->has_load
             ? (Window){place, count}
             : (Window){0};
}

static Node *with_axis(Graph *graph, Node *node, Node *place, Node *axis) {
  Node *first = place->free.items[0];
  return in_linear_form(
      graph, substitute_one(graph, node, first, int_subtract(graph, axis, int_subtract(graph, place, first))));
}

// Gives the window an axis, if the term then needs none of its indices.
static void take_window(Graph *graph, Table *table, Nodes reads, const Node *read, Window window) {
  Node *place = window.place, *high = window.count, *last = extreme_over_ranges(graph, place, true);
  if (last && !last->has_load && last->type == TYPE_INT)
    high = int_extreme(graph, OP_MIN, high, int_offset(graph, last, 1));
  FOR_EACH (other, reads) {
    for (int axis = 0; axis < (*other)->count; axis++) {
      Window own = window_of(graph, *other, axis, table->term);
      if (own.place == place && own.count != window.count) high = int_extreme(graph, OP_MIN, high, own.count);
    }
  }
  Node *axis = make_index(graph, place->free.items[0]->name, make_int(graph, 0), high),
       *term = with_axis(graph, table->term, place, axis);
  if (has_any_of(term, place->free)) return;
  table->term = term;
  table->read = read;
  PUSH(graph->context, table->axes, axis);
  PUSH(graph->context, table->places, place);
  FOR_EACH (condition, table->conditions) {
    *condition = with_axis(graph, *condition, place, axis);
  }
}

// Whether each read that moves with the new axes is in bounds all along them.
static bool stays_in_bounds(Graph *graph, Node *node, Nodes axes, Nodes facts, int *budget) {
  if (!node->has_load || !has_any_of(node, axes)) return true;
  if (--*budget < 0) return false;
  for (int i = 0; i < node->count; i++) {
    Node *argument = node->args[i], *index;
    Nodes known = nodes_without(graph->context, facts, NULL);
    if (node->op == OP_LOAD && has_any_of(argument, axes) &&
        !proves_in_range(graph, argument, tensor_extent(graph, node->tensor, i), facts))
      return false;
    if (node->op == OP_IFELSE && i) add_facts(graph, &known, node->args[0], i == 1);
    if (op_is_reducer(node->op) && i == ARG_BODY) argument = open_reducer(graph, node, &index);
    if (!stays_in_bounds(graph, argument, axes, known, budget)) return false;
  }
  return true;
}

static bool can_be_defined(const Namer *namer, const Table *table) {
  Graph *graph = namer->program->graph;
  // Any other condition might be what keeps the remaining reads in bounds.
  FOR_EACH (condition, table->conditions) {
    if ((*condition)->has_load || !(*condition)->free.count) return false;
    FOR_EACH (index, (*condition)->free) {
      if (nodes_find(&table->axes, *index) < 0) return false;
    }
  }
  // It is then no larger than the result, or than a tensor that it reads.
  bool fits_result = true, fits_read = true;
  FOR_EACH (index, table->term->free) {
    if (nodes_find(&table->axes, *index) >= 0) continue;
    if ((*index)->high->free.count) return false;
    fits_result &= nodes_find(&namer->loops, *index) >= 0;
    fits_read &= depends_on(table->read, *index);
  }
  return (fits_result || fits_read) && span_axes(graph->context, table->term->free) &&
         stays_in_bounds(graph, table->term, table->axes, (Nodes){0}, &(int){MAX_PROVED_NODES});
}

// NULL unless the node is such a term.
static Node *named_term(const Namer *namer, Node *node) {
  Graph *graph = namer->program->graph;
  Context *context = graph->context;
  Table table = {.term = node, .conditions = nodes_without(context, namer->conditions, NULL)};
  Nodes reads = {0};
  collect_certain_reads(graph, node, &(Map){0}, &reads);
  FOR_EACH (read, reads) {
    for (int axis = 0; axis < (*read)->count; axis++) {
      Window window = window_of(graph, *read, axis, table.term);
      if (window.place) take_window(graph, &table, reads, *read, window);
    }
  }
  if (!table.axes.count || !is_costly(context, node) || !can_be_defined(namer, &table)) return NULL;
  // Only now, since the proofs could not see through a length that stops at 0.
  FOR_EACH (axis, table.axes) {
    Node *clamped =
        make_index(graph, (*axis)->name, (*axis)->low, range_length(graph, (*axis)->low, (*axis)->high));
    table.term = substitute_one(graph, table.term, *axis, clamped);
    *axis = clamped;
  }
  Nodes axes = indices_in_order(context, table.term);
  Node *term = rewrite_with(graph, table.term, named, &(Namer){namer->program, namer->statements, axes, {0}});
  Statement definition =
      define_apart(namer->program, format_string(context, "shifted_%s", table.read->tensor->name), axes, term);
  PUSH(context, *namer->statements, definition);
  return substitute(graph, load_at(graph, definition.tensor, axes), table.axes.items, table.places.items,
                    table.axes.count);
}

static Node *named(Rewriter *rewriter, Node *node) {
  const Namer *namer = rewriter->state;
  Graph *graph = rewriter->graph;
  if (node->type < TYPE_OPEN || !node->has_load || node->op == OP_LOAD) return node;
  Node *read = node->free.count > 1 && node->depth <= MAX_TERM_DEPTH ? named_term(namer, node) : NULL;
  if (read) return read;
  if (node->op != OP_IFELSE) return rewrite_arguments(rewriter, node);
  if (namer->conditions.count == MAX_CONDITIONS) return node;
  Namer inner = *namer;
  inner.conditions = nodes_with(graph->context, namer->conditions, node->args[0]);
  return make_ifelse(graph, node->args[0], rewrite_with(graph, node->args[1], named, &inner), node->args[2]);
}

static bool has_a_window(Graph *graph, const Statement *statement) {
  Nodes nodes = nodes_under(graph->context, statement->value);
  FOR_EACH (read, nodes) {
    for (int i = 0; (*read)->op == OP_LOAD && i < (*read)->count; i++)
      if ((*read)->args[i]->free.count > 1) return true;
  }
  return false;
}

void name_shifted_terms(Program *program) {
  Graph *graph = program->graph;
  Statements statements = {0};
  FOR_EACH (statement, program->statements) {
    Namer namer = {program, &statements, statement->indices, just(graph->context, statement->condition)};
    if (!statement->tensor->scan.number && has_a_window(graph, statement))
      statement->value = rewrite_with(graph, statement->value, named, &namer);
    PUSH(graph->context, statements, *statement);
  }
  program->statements = statements;
}
