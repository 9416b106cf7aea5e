// A costly term that sees two indices only through their sum is the same along each diagonal.
//
//   y[i] = sum[u < 5](w[u] * max[k](f(x[i+u,k])))
//
// becomes
//
//   shifted_x[r] = max[k](f(x[r,k]));   y[i] = sum[u < 5](w[u] * shifted_x[i+u])
//
// It is then computed once for each place. The cotangents of all windows are added up first, and pass through
// it once too.
#include "transform/shifted_terms.h"

#include <stdlib.h>

#include "ir/interval.h"
#include "ir/layout.h"
#include "ir/linear.h"
#include "ir/prove.h"
#include "transform/derivation.h"
#include "transform/naming.h"

enum { MAX_TERM_DEPTH = 48, MAX_CONDITIONS = 4, MAX_PROVED_NODES = 400 };
// Without sizes, a longer stride might skip most places.
enum { MAX_UNBOUND_STRIDE = 4 };
static const double LEAST_REPEATS = 1.5;

typedef struct {
  Program *program;
  Statements *statements;
  Nodes conditions; // around the node at hand
  bool is_bound;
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
  Node *step;     // an index that moves the place by 1
  int64_t stride; // what the outermost index moves it by
} Window;

// No place unless the subscript adds up several of those indices, of which one takes steps of 1.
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
  Window window = {place, count, NULL, 1};
  FOR_EACH (part, sum.terms) {
    if (!depends_on(term, part->atom)) continue;
    if (part->factor == 1 && !window.step) window.step = part->atom;
    if (part->atom == place->free.items[0]) window.stride = llabs(part->factor);
  }
  return window.step && place->type == TYPE_INT && count->type == TYPE_INT && !count->has_load ? window
                                                                                               : (Window){0};
}

static Node *with_axis(Graph *graph, Node *node, Window window, Node *axis) {
  Node *step = int_subtract(graph, axis, int_subtract(graph, window.place, window.step));
  return in_linear_form(graph, substitute_one(graph, node, window.step, step));
}

// Gives the window an axis, if the term then needs none of its indices.
static void take_window(Graph *graph, Table *table, Nodes reads, const Node *read, Window window) {
  Node *place = window.place, *high = window.count, *last = extreme_over_ranges(graph, place, true);
  if (last && !last->has_load && last->type == TYPE_INT)
    high = int_extreme(graph, OP_MIN, high, int_offset(graph, last, 1));
  FOR_EACH (other, reads) {
    for (int axis = 0; axis < (*other)->count; axis++) {
      Window own = window_of(graph, *other, axis, table->term);
      if (own.place && own.place == place && own.count != window.count)
        high = int_extreme(graph, OP_MIN, high, own.count);
    }
  }
  Node *axis = make_index(graph, place->free.items[0]->name, make_int(graph, 0), high),
       *term = with_axis(graph, table->term, window, axis);
  if (has_any_of(term, place->free)) return;
  table->term = term;
  table->read = read;
  PUSH(graph->context, table->axes, axis);
  PUSH(graph->context, table->places, place);
  FOR_EACH (condition, table->conditions) {
    *condition = with_axis(graph, *condition, window, axis);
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

static bool can_be_defined(Graph *graph, const Table *table) {
  // Any other condition might be what keeps the remaining reads in bounds.
  FOR_EACH (condition, table->conditions) {
    if ((*condition)->has_load || !(*condition)->free.count) return false;
    FOR_EACH (index, (*condition)->free) {
      if (nodes_find(&table->axes, *index) < 0) return false;
    }
  }
  FOR_EACH (index, table->term->free) {
    if ((*index)->high->free.count) return false;
  }
  return span_axes(graph->context, table->term->free) &&
         stays_in_bounds(graph, table->term, table->axes, (Nodes){0}, &(int){MAX_PROVED_NODES});
}

// A place out of bounds must remain an error that names the user's tensor.
static bool is_worth_storing(const Namer *namer, const Table *table, const Node *node) {
  Graph *graph = namer->program->graph;
  Nodes facts = {0};
  FOR_EACH (condition, namer->conditions) {
    add_facts(graph, &facts, *condition, true);
  }
  for (int i = 0; i < table->axes.count; i++)
    if (!proves_in_range(graph, table->places.items[i], table->axes.items[i]->high, facts)) return false;
  FOR_EACH (index, table->term->free) {
    if (!has_known_range(*index)) return false;
  }
  return indices_size(graph, node->free) >= LEAST_REPEATS * indices_size(graph, table->term->free);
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
      if (window.place && (namer->is_bound || window.stride <= MAX_UNBOUND_STRIDE))
        take_window(graph, &table, reads, *read, window);
    }
  }
  if (!table.axes.count || !is_costly(context, node) || !can_be_defined(graph, &table) ||
      (namer->is_bound && !is_worth_storing(namer, &table, node)))
    return NULL;
  // Only now, since the proofs could not see through a length that stops at 0.
  FOR_EACH (axis, table.axes) {
    Node *clamped =
        make_index(graph, (*axis)->name, (*axis)->low, range_length(graph, (*axis)->low, (*axis)->high));
    table.term = substitute_one(graph, table.term, *axis, clamped);
    *axis = clamped;
  }
  Nodes axes = indices_in_order(context, table.term);
  Node *term =
      rewrite_with(graph, table.term, named, &(Namer){namer->program, namer->statements, {0}, namer->is_bound});
  Statement definition =
      define_apart(namer->program, format_string(context, "shifted_%s", table.read->tensor->name), axes, term);
  PUSH(context, *namer->statements, definition);
  return substitute(graph, load_at(graph, definition.tensor, axes), table.axes.items, table.places.items,
                    table.axes.count);
}

// A range that may be empty for some values of outer indices guards its terms as a condition does.
static Nodes with_range(Graph *graph, Nodes conditions, const Node *index) {
  Node *has_terms = BINARY(index->low, LT, index->high);
  bool guards = (has_terms->free.count || has_terms->has_load) && !has_terms->known &&
                !proves_condition(graph, has_terms, true);
  return guards ? nodes_with(graph->context, conditions, has_terms) : conditions;
}

// A reducer over several indices stays whole, as a strategy for windows expects it.
static Node *with_named_body(Rewriter *rewriter, Node *reducer) {
  Node *index, *term = open_reducer(rewriter->graph, reducer, &index);
  Namer inner = *(const Namer *)rewriter->state;
  inner.conditions = with_range(rewriter->graph, inner.conditions, index);
  Rewriter inside = {rewriter->graph, named, &inner, {0}};
  Node *changed = term->op == reducer->op ? with_named_body(&inside, term) : rewrite(&inside, term);
  return changed == term ? reducer
                         : make_reducer(rewriter->graph, reducer->op, index, changed, reducer_rank(reducer));
}

static Node *named(Rewriter *rewriter, Node *node) {
  const Namer *namer = rewriter->state;
  Graph *graph = rewriter->graph;
  if (node->type < TYPE_OPEN || !node->has_load || node->op == OP_LOAD) return node;
  Node *read = node->free.count > 1 && node->depth <= MAX_TERM_DEPTH ? named_term(namer, node) : NULL;
  if (read) return read;
  if (op_is_reducer(node->op)) return with_named_body(rewriter, node);
  if (node->op != OP_IFELSE) return rewrite_arguments(rewriter, node);
  if (namer->conditions.count >= MAX_CONDITIONS) return node;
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

static void name_in_statements(Program *program, bool is_bound) {
  Graph *graph = program->graph;
  Statements statements = {0};
  FOR_EACH (statement, program->statements) {
    Namer namer = {program, &statements, just(graph->context, statement->condition), is_bound};
    if (!statement->tensor->scan.number && has_a_window(graph, statement)) {
      FOR_EACH (index, statement->indices) {
        namer.conditions = with_range(graph, namer.conditions, *index);
      }
      statement->value = rewrite_with(graph, statement->value, named, &namer);
    }
    PUSH(graph->context, statements, *statement);
  }
  program->statements = statements;
}

void name_shifted_terms(Program *program) { name_in_statements(program, false); }

void name_repeated_shifted_terms(BoundProgram bound) {
  Program *program = bound.program;
  int first = program->tensors.count;
  name_in_statements(program, true);
  for (int i = first; i < program->tensors.count; i++) tensor_lay_out(program->tensors.items[i], bound.real);
}
