// A term of running results is the same for all steps that reach it.
//
//   y[t] = sum[u <= t](f(x[at[u]]))   becomes   terms[u] = f(x[at[u]]);  y[t] = sum[u <= t](terms[u])
//   y[t] = prod[u <= t](x[u])         becomes   scan u { products[u] = products[u-1] * x[u] };  y[t] =
//   products[t]
//
//   y[t] = max[u < 7 * t](x[u])       becomes   running[p] = max[u < p](x[u]);  y[t] = running[7 * t]
//
// Its cotangent is then one running sum, or one scan, whatever the term and the bound hold.
#include "transform/running_terms.h"

#include "ir/linear.h"
#include "ir/scan.h"
#include "transform/derivation.h"
#include "transform/naming.h"

typedef struct {
  Program *program;
  Statements statements;
} Namer;

// The bound where it reaches furthest, if it rises with loops that the term lacks. NULL for any other bound.
static Node *furthest(Graph *graph, Node *bound, const Node *term, bool is_upper) {
  Linear sum = linear_of(graph, bound);
  FOR_EACH (part, sum.terms) {
    Node *loop = part->atom;
    if (!loop->free.count || loop->op == OP_ROW_SIZE) continue;
    if (loop->op != OP_INDEX || part->factor < 0 || depends_on(term, loop) || !starts_an_axis(loop))
      return NULL;
    bound = substitute_one(graph, bound, loop, is_upper ? int_offset(graph, loop->high, -1) : loop->low);
  }
  return int_offset(graph, bound, 0);
}

static bool is_plain_read(const Node *node) {
  bool is_plain = node->op == OP_LOAD;
  for (int axis = 0; is_plain && axis < node->count; axis++) is_plain = node->args[axis]->op == OP_INDEX;
  return is_plain;
}

static Nodes in_order_of_widest_read(Context *context, Node *value) {
  Nodes nodes = nodes_under(context, value), order = {0};
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && (*read)->free.count > order.count && !has_index_apart(*read, value))
      order = indices_in_order(context, *read);
  }
  return indices_needed(context, nodes_with(context, order, value));
}

// Makes a scan of the definition, in which each step is multiplied by the one before it.
static void multiply_along(Program *program, Statement *definition, int axis, bool is_reverse) {
  Graph *graph = program->graph;
  Node *step = definition->indices.items[axis];
  definition->tensor->scan =
      (ScanPlace){.number = ++program->scan_count, .time_axis = axis, .is_reverse = is_reverse};
  Node *earlier = substitute_one(graph, load_at(graph, definition->tensor, definition->indices), step,
                                 int_offset(graph, step, is_reverse ? 1 : -1));
  earlier = make_ifelse(graph, has_previous_step(graph, step, is_reverse), earlier, make_int(graph, 1));
  definition->value = BINARY(earlier, MUL, definition->value);
}

// NULL unless just one end of the range moves, and the terms are worth a name.
static Node *over_named_terms(Rewriter *rewriter, Op op, Node *index, Node *term) {
  Namer *namer = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  Node *zero = make_int(graph, 0), *one = make_int(graph, 1);
  if (term->type < TYPE_OPEN || !depends_on(term, index) || (op != OP_PROD && is_plain_read(term))) return NULL;
  Node *low = furthest(graph, index->low, term, false), *high = furthest(graph, index->high, term, true);
  if (!low || !high || low->op != OP_CONSTANT || low->value.integer < 0) return NULL;
  bool is_reverse = !same_integer(graph, low, index->low);
  if (is_reverse != same_integer(graph, high, index->high)) return NULL;
  Node *all = make_index(graph, index->name, zero, high), *value = substitute_one(graph, term, index, all);
  Nodes axes = in_order_of_widest_read(context, value);
  if (!span_axes(context, axes)) return NULL;
  value = low->value.integer ? make_ifelse(graph, BINARY(all, GE, low), value, one) : rewrite(rewriter, value);
  bool multiplies = op == OP_PROD;
  if (multiplies) {
    // A scan would take the term's reducers step by step.
    Statement terms = define_apart(namer->program, "terms", axes, value);
    PUSH(context, namer->statements, terms);
    value = load_at(graph, terms.tensor, axes);
  }
  Statement definition = define_apart(namer->program, multiplies ? "products" : "terms", axes, value);
  if (multiplies) multiply_along(namer->program, &definition, nodes_find(&axes, all), is_reverse);
  PUSH(context, namer->statements, definition);
  Node *read = load_at(graph, definition.tensor, axes);
  if (!multiplies) return make_reducer(graph, op, index, substitute_one(graph, read, all, index), NULL);
  read = substitute_one(graph, read, all, is_reverse ? index->low : int_offset(graph, index->high, -1));
  return make_ifelse(graph, BINARY(index->low, LT, index->high), read, one);
}

// Whether the derivative as written would visit all pairs of a bound and a term.
static bool moves_unevenly(Graph *graph, Op op, Node *bound) {
  Linear sum = linear_of(graph, bound);
  int moving = 0;
  FOR_EACH (part, sum.terms) {
    if (!part->atom->free.count) continue;
    bool is_even = part->atom->op == OP_INDEX && (part->factor == 1 || (op == OP_SUM && part->factor > 1));
    moving += is_even ? 1 : 2;
  }
  return moving > 1;
}

// How many terms can be read. NULL unless all subscripts are indices, and one read has all of those, so that a
// table of running results is no larger than that tensor.
static Node *readable_terms(Graph *graph, Node *term, const Node *index) {
  Nodes nodes = nodes_under(graph->context, term);
  Node *count = NULL;
  bool is_small = false;
  FOR_EACH (item, nodes) {
    Node *read = *item;
    // The range may pass the end of what is read under a condition.
    for (int i = 1; i < read->count && is_choice(read); i++)
      if (read->args[i]->has_load && depends_on(read->args[i], index)) return NULL;
    if (read->op == OP_ROW_SIZE || (read->op == OP_LOAD && (!is_plain_read(read) || read->tensor->levels)))
      return NULL;
    is_small |= read->op == OP_LOAD && !has_index_apart(term, read);
    for (int axis = 0; read->op == OP_LOAD && axis < read->count; axis++) {
      Node *extent = tensor_extent(graph, read->tensor, axis);
      if (read->args[axis] == index) count = count ? int_extreme(graph, OP_MIN, count, extent) : extent;
    }
  }
  return is_small && count && !count->free.count ? count : NULL;
}

// Where the result for a bound lies. All empty ranges have one place: `end` for a lower bound, and else 0.
static Node *place_of(Graph *graph, Node *bound, Node *end) {
  Node *zero = make_int(graph, 0);
  Node *whole = bound->type == TYPE_INT ? bound : make_unary(graph, OP_CEIL, bound);
  if (end) return BINARY(whole, MIN, end);
  Node *least = bound->has_load ? NULL : extreme_over_ranges(graph, bound, false);
  if (least && least->op == OP_CONSTANT && number_real(least->value) >= 0) return whole;
  return make_ifelse(graph, BINARY(bound, GT, zero), whole, zero);
}

static Node *with_named_terms(Rewriter *rewriter, Node *node);

// NULL unless just one end of the range moves, unevenly, and with indices that the term lacks.
static Node *from_running_results(Rewriter *rewriter, Op op, Node *index, Node *term) {
  Namer *namer = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  bool is_reverse = !index->high->free.count;
  Node *zero = make_int(graph, 0), *bound = is_reverse ? index->low : index->high;
  if (!merges_with_itself(op) || term->type < TYPE_OPEN || term->nesting ||
      (is_reverse ? index->high->type != TYPE_INT : !is_constant(index->low, 0)) ||
      !moves_unevenly(graph, op, bound))
    return NULL;
  FOR_EACH (loop, bound->free) {
    if (depends_on(term, *loop)) return NULL;
  }
  Node *count = readable_terms(graph, term, index);
  if (!count) return NULL;
  // A range that passes the end of the terms stays an error.
  Node *end = is_reverse ? int_extreme(graph, OP_MAX, index->high, zero) : count;
  Node *place = make_index(graph, "p", zero, int_offset(graph, end, 1));
  Node *within = make_index(graph, index->name, is_reverse ? place : zero, is_reverse ? end : place);
  Nodes axes = in_order_of_widest_read(context, substitute_one(graph, term, index, place));
  if (!span_axes(context, axes)) return NULL;
  Node *results = make_reducer(graph, op, within, substitute_one(graph, term, index, within), NULL);
  Statement definition = define_apart(namer->program, "running", axes, with_named_terms(rewriter, results));
  PUSH(context, namer->statements, definition);
  return substitute_one(graph, load_at(graph, definition.tensor, axes), place,
                        place_of(graph, bound, is_reverse ? end : NULL));
}

// The reads in a branch, or in a range that may be empty, need not be in bounds outside it.
static Node *with_named_terms(Rewriter *rewriter, Node *node) {
  Op op = node->op;
  if (!node->nesting || is_choice(node) || op_is_ranked(op)) return node;
  if (!op_is_reducer(op)) return rewrite_arguments(rewriter, node);
  Node *index, *term = open_reducer(rewriter->graph, node, &index);
  if (starts_an_axis(index)) return rewrite_arguments(rewriter, node);
  Node *named = from_running_results(rewriter, op, index, term);
  if (!named) named = over_named_terms(rewriter, op, index, term);
  return named ? named : node;
}

void name_running_terms(Program *program) {
  Namer namer = {.program = program};
  // A bound program has no room for new tensors.
  if (program->inputs.count && program->inputs.items[0]->is_bound) return;
  FOR_EACH (statement, program->statements) {
    if (!statement->tensor->scan.number && !statement->condition)
      statement->value = rewrite_with(program->graph, statement->value, with_named_terms, &namer);
    PUSH(program->graph->context, namer.statements, *statement);
  }
  program->statements = namer.statements;
}
