#include "transform/transpose.h"

#include <stdlib.h>

#include "ir/linear.h"
#include "transform/algebra.h"

typedef struct {
  Graph *graph;
  const Node *read;
  Nodes loops, guards; // outermost first
  Nodes solved,
      solutions;    // loop indices, and their values in terms of the target's indices and the other loops
  Nodes rests;      // the loops that are new, over the remainders of a quotient
  Nodes equalities; // on subscripts that determine no loop index
} Transposition;

static void unwind(Transposition *t, const Enclosure *enclosure) {
  if (!enclosure) return;
  unwind(t, enclosure->outer);
  if (enclosure->index)
    PUSH(t->graph->context, t->loops, enclosure->index);
  else
    PUSH(t->graph->context, t->guards, enclosure->condition);
}

static Node *in_new_terms(const Transposition *t, Node *node) {
  return substitute(t->graph, node, t->solved.items, t->solutions.items, t->solved.count);
}

static Node *integer_in_new_terms(const Transposition *t, Node *node) {
  return int_offset(t->graph, in_new_terms(t, node), 0);
}

static void record_solution(Transposition *t, Node *index, Node *solution) {
  FOR_EACH (earlier, t->solutions) {
    *earlier = int_offset(t->graph, substitute_one(t->graph, *earlier, index, solution), 0);
  }
  PUSH(t->graph->context, t->solved, index);
  PUSH(t->graph->context, t->solutions, solution);
}

static bool solve(Transposition *t, Node *subscript, Node *target);

// If all loops have multiples of one factor, only the targets that are such multiples receive anything.
static bool solve_multiple(Transposition *t, const Linear *sum, Node *target) {
  Graph *graph = t->graph;
  int64_t least = INT64_MAX;
  Linear loops = {0};
  FOR_EACH (term, sum->terms) {
    if (nodes_find(&t->loops, term->atom) >= 0) least = smaller(least, llabs(term->factor));
  }
  FOR_EACH (term, sum->terms) {
    if (nodes_find(&t->loops, term->atom) < 0) {
      if (term->atom->has_load) return false;
    } else {
      if (term->factor % least) return false;
      linear_add(graph, &loops, term->atom, term->factor / least);
    }
  }
  Node *part = linear_node(graph, &loops), *divisor = make_int(graph, least);
  Node *rest = int_subtract(graph, target, int_combine(graph, linear_node(graph, sum), -least, part));
  PUSH(graph->context, t->equalities,
       make_binary(graph, OP_EQ, make_binary(graph, OP_MOD, rest, divisor), make_int(graph, 0)));
  return solve(t, part, make_binary(graph, OP_FLOOR_DIV, rest, divisor));
}

// A loop that runs once around a modulus reaches each remainder once.
static bool solve_remainder(Transposition *t, Node *remainder, Node *target) {
  Graph *graph = t->graph;
  Node *modulus = remainder->args[1];
  Linear sum = linear_of(graph, remainder->args[0]);
  for (int i = t->loops.count - 1; i >= 0 && !modulus->free.count && !remainder->args[0]->has_load; i--) {
    Node *loop = t->loops.items[i];
    int64_t factor;
    if (!linear_factor(&sum, loop, &factor) || llabs(factor) != 1 || !is_constant(loop->low, 0) ||
        !same_integer(graph, loop->high, modulus))
      continue;
    if (!same_integer(graph, target->high, modulus))
      PUSH(graph->context, t->equalities, make_binary(graph, OP_LT, target, modulus));
    Node *unwrapped = int_combine(graph, loop, factor, int_subtract(graph, target, remainder->args[0]));
    record_solution(t, loop, make_binary(graph, OP_MOD, unwrapped, modulus));
    return true;
  }
  return false;
}

// Several neighbours have one quotient, and get a loop of their own.
static bool solve_quotient(Transposition *t, Node *quotient, Node *target) {
  Graph *graph = t->graph;
  Node *divisor = quotient->args[1];
  if (divisor->op != OP_CONSTANT || divisor->type != TYPE_INT || divisor->value.integer < 1 ||
      quotient->args[0]->type != TYPE_INT)
    return false;
  Linear sum = linear_of(graph, quotient->args[0]);
  if (sum.terms.count != 1 || sum.terms.items[0].factor != 1 ||
      nodes_find(&t->loops, sum.terms.items[0].atom) < 0)
    return false;
  Node *loop = sum.terms.items[0].atom, *rest = make_index(graph, loop->name, make_int(graph, 0), divisor);
  PUSH(graph->context, t->loops, rest);
  PUSH(graph->context, t->rests, rest);
  record_solution(t, loop,
                  int_offset(graph, int_combine(graph, rest, divisor->value.integer, target), -sum.constant));
  return true;
}

// A loop that stays below a common factor of the others is the last digit of the target.
static bool solve_digit(Transposition *t, const Linear *sum, Node *target, bool *is_solved) {
  Graph *graph = t->graph;
  Node *digit = NULL;
  int64_t radix = INT64_MAX;
  FOR_EACH (term, sum->terms) {
    if (nodes_find(&t->loops, term->atom) < 0) return false;
    if (term->factor == 1 && !digit)
      digit = term->atom;
    else
      radix = smaller(radix, llabs(term->factor));
  }
  if (!digit || sum->terms.count < 2 || !is_constant(digit->low, 0) || !digit->high->known ||
      digit->high->is_capacity || number_real(digit->high->value) > (double)radix)
    return false;
  Linear others = {0};
  FOR_EACH (term, sum->terms) {
    if (term->atom == digit) continue;
    if (term->factor % radix) return false;
    linear_add(graph, &others, term->atom, term->factor / radix);
  }
  Node *rest = int_offset(graph, target, -sum->constant), *divisor = make_int(graph, radix);
  record_solution(t, digit, BINARY(rest, MOD, divisor));
  *is_solved = solve(t, linear_node(graph, &others), BINARY(rest, FLOOR_DIV, divisor));
  return true;
}

// Solves `subscript == target` for the innermost loop index that has a factor of 1 or -1.
static bool solve(Transposition *t, Node *subscript, Node *target) {
  Node *known = in_new_terms(t, subscript);
  if (target->op == OP_INDEX && !t->read->tensor->scan.number &&
      ((known->op == OP_MOD && solve_remainder(t, known, target)) ||
       (known->op == OP_FLOOR_DIV && solve_quotient(t, known, target))))
    return true;
  Linear sum = linear_of(t->graph, known);
  bool is_solved;
  if (!t->read->tensor->scan.number && solve_digit(t, &sum, target, &is_solved)) return is_solved;
  Node *chosen = NULL;
  int64_t chosen_factor = 0;
  int loops = 0;
  FOR_EACH (loop, t->loops) {
    int64_t factor;
    if (!linear_factor(&sum, *loop, &factor)) return false;
    loops += factor != 0;
    if (llabs(factor) != 1) continue;
    chosen = *loop;
    chosen_factor = factor;
  }
  // The subscript could bound one more loop, but each target would search all values of a third.
  if (loops > 2 && !t->read->tensor->scan.number) return false;
  if (!loops) PUSH(t->graph->context, t->equalities, make_binary(t->graph, OP_EQ, target, subscript));
  if (!chosen) return !loops || (sum.terms.count > 1 && solve_multiple(t, &sum, target));
  Node *miss = int_subtract(t->graph, target, linear_node(t->graph, &sum));
  FOR_EACH (term, sum.terms) {
    bool is_scalar = term->atom->op == OP_LOAD && !term->atom->count;
    if (term->atom->has_load && !is_scalar) return false;
  }
  record_solution(t, chosen, int_combine(t->graph, chosen, chosen_factor, miss));
  return true;
}

// The conditions `a <= b` and `a < b` that keep each solved index in its range, less those that always hold.
static Nodes range_conditions(const Transposition *t) {
  Graph *graph = t->graph;
  Nodes conditions = {0};
  for (int i = 0; i < 2 * t->solved.count; i++) {
    const Node *index = t->solved.items[i / 2];
    bool upper = i % 2;
    Node *value = t->solutions.items[i / 2], *bound = integer_in_new_terms(t, upper ? index->high : index->low);
    Node *a = upper ? value : bound, *b = upper ? bound : value, *gap = int_subtract(graph, b, a);
    if (value->op == OP_MOD && (upper ? same_integer(graph, value->args[1], bound) : is_constant(bound, 0)))
      continue;
    bool has_loop = false;
    FOR_EACH (loop, t->loops) {
      has_loop |= depends_on(gap, *loop) && nodes_find(&t->rests, *loop) < 0;
    }
    Node *least = has_loop ? NULL : extreme_over_ranges(graph, gap, false);
    if (!least || least->op != OP_CONSTANT || number_real(least->value) < upper)
      nodes_add(graph->context, &conditions, make_binary(graph, upper ? OP_LT : OP_LE, a, b));
  }
  return conditions;
}

// Folds a range condition into the bounds of `index`, if it is linear in it.
static bool tighten(Graph *graph, Node *condition, Node *index, Node **low, Node **high) {
  Node *slack =
      int_offset(graph, int_subtract(graph, condition->args[1], condition->args[0]), -(condition->op == OP_LT));
  Linear sum = linear_of(graph, slack);
  int64_t factor;
  if (!linear_factor(&sum, index, &factor) || factor == 0) return false;
  Node *steps = int_combine(graph, slack, -factor, index);
  if (llabs(factor) > 1) steps = make_binary(graph, OP_FLOOR_DIV, steps, make_int(graph, llabs(factor)));
  if (factor > 0)
    *low = int_extreme(graph, OP_MAX, *low, int_subtract(graph, make_int(graph, 0), steps));
  else
    *high = int_extreme(graph, OP_MIN, *high, int_offset(graph, steps, 1));
  return true;
}

// Adds `term` over one loop that was not solved, using up the conditions that involve it.
static Node *sum_over_loop(const Transposition *t, Node *loop, Node *term, Nodes *conditions) {
  Graph *graph = t->graph;
  Node *low = integer_in_new_terms(t, loop->low), *high = integer_in_new_terms(t, loop->high);
  Nodes left = {0};
  FOR_EACH (condition, *conditions) {
    if (!depends_on(*condition, loop))
      PUSH(graph->context, left, *condition);
    else if (!tighten(graph, *condition, loop, &low, &high))
      term = only_if(graph, *condition, term);
  }
  *conditions = left;
  Node *index = make_index(graph, loop->name, low, high);
  return sum_over(graph, index, substitute_one(graph, term, loop, index));
}

// Whether the reads in the bounds need no condition around them.
static bool is_always_readable(Graph *graph, Node *bounds) {
  Nodes parts = nodes_under(graph->context, bounds);
  FOR_EACH (part, parts) {
    if ((*part)->tensor && !reads_whole_axes(graph, *part)) return false;
  }
  return true;
}

static bool reads_elements(Context *context, Node *bounds) {
  Nodes parts = nodes_under(context, bounds);
  FOR_EACH (part, parts) {
    if ((*part)->tensor && (*part)->count) return true;
  }
  return false;
}

// Whether the bounds of the loops that remain depend only on outer ones. A bound from data, as of a ragged row,
// must not turn into a condition in another loop, which would then visit all rows for each element.
static bool has_orderly_ranges(const Transposition *t) {
  for (int i = 0; i < 2 * t->loops.count; i++) {
    Node *loop = t->loops.items[i / 2], *bound = i % 2 ? loop->high : loop->low;
    bool is_solved = nodes_find(&t->solved, loop) >= 0, from_data = reads_elements(t->graph->context, bound);
    if (from_data && !is_always_readable(t->graph, bound)) return false;
    bound = in_new_terms(t, bound);
    for (int other = is_solved ? 0 : i / 2; other < t->loops.count && (from_data || !is_solved); other++)
      if (depends_on(bound, t->loops.items[other])) return false;
  }
  return true;
}

bool transpose_as_read(Graph *graph, const Enclosure *enclosure, Node *read, Node *cotangent, Nodes indices,
                       Node **total) {
  Transposition t = {.graph = graph, .read = read};
  unwind(&t, enclosure);
  for (int bare = 1; bare >= 0; bare--)
    for (int axis = 0; axis < read->count; axis++)
      if ((read->args[axis]->op == OP_INDEX) == bare && !solve(&t, read->args[axis], indices.items[axis]))
        return false;
  if (!has_orderly_ranges(&t)) return false;
  Nodes conditions = range_conditions(&t), outside = {0};
  Node *term = in_new_terms(&t, cotangent);
  FOR_EACH (equality, t.equalities) {
    Node *condition = in_new_terms(&t, *equality);
    bool inside = t.guards.count > 0 && condition->has_load;
    FOR_EACH (loop, t.loops) {
      inside |= depends_on(condition, *loop);
    }
    if (inside)
      term = only_if(graph, condition, term);
    else
      PUSH(graph->context, outside, condition);
  }
  for (int i = t.guards.count - 1; i >= 0; i--)
    term = only_if(graph, in_new_terms(&t, t.guards.items[i]), term);
  for (int i = t.loops.count - 1; i >= 0; i--)
    if (nodes_find(&t.solved, t.loops.items[i]) < 0)
      term = sum_over_loop(&t, t.loops.items[i], term, &conditions);
  FOR_EACH (condition, outside) {
    term = only_if(graph, *condition, term);
  }
  Node *in_range = NULL;
  FOR_EACH (condition, conditions) {
    in_range = in_range ? make_binary(graph, OP_AND, in_range, *condition) : *condition;
  }
  *total = in_range ? only_if(graph, in_range, term) : term;
  return true;
}

static void enclose(Rewriter *rewriter, const Enclosure *enclosure, Statement *statement) {
  if (!enclosure) return;
  enclose(rewriter, enclosure->outer, statement);
  Graph *graph = rewriter->graph;
  Node *guard = statement->condition, *zero = make_int(graph, 0);
  if (enclosure->condition) {
    Node *condition = rewrite(rewriter, enclosure->condition);
    statement->condition = guard ? make_ifelse(graph, guard, condition, zero) : condition;
    return;
  }
  // The reads in a bound must stay under the conditions that were around them.
  Node *bounds[] = {rewrite(rewriter, enclosure->index->low), rewrite(rewriter, enclosure->index->high)};
  for (int i = 0; i < 2; i++)
    if (guard && bounds[i]->has_load) bounds[i] = make_ifelse(graph, guard, bounds[i], zero);
  Node *index = make_index(graph, enclosure->index->name, bounds[0], bounds[1]);
  map_put(graph->context, &rewriter->done, enclosure->index, index);
  PUSH(graph->context, statement->indices, index);
}

Statement transpose_as_scatter(Graph *graph, const Enclosure *enclosure, Node *read, Node *cotangent) {
  Rewriter rewriter = {.graph = graph};
  Statement statement = {.accumulates = true};
  enclose(&rewriter, enclosure, &statement);
  for (int axis = 0; axis < read->count; axis++)
    PUSH(graph->context, statement.subscripts, rewrite(&rewriter, read->args[axis]));
  statement.value = rewrite(&rewriter, cotangent);
  return statement;
}
