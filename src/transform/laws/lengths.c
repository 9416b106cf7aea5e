// A range that ends at a length from the data is checked once, at its ends, and not in each term.
//
//   sum[j < n[b]](x[b,j])
//
// becomes a check of n[b] - 1 for each b, and
//
//   sum[j < min(n[b], size(x,1))](x[b,j])
//
// The terms then cannot fail, so other laws may move them and tiles may take them.
#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// A loop whose range comes from the data. Its terms count only where `condition` holds, which may be NULL.
typedef struct {
  Algebra *algebra;
  Node *index, *condition;
  Rewriter unchecked; // puts the index over what is in bounds in its place
} Loop;

// Whether the check counts for all terms that count.
static bool is_always_active(const Loop *loop, const Node *active) {
  if (active == loop->condition) return true;
  if (active->op == OP_AND && active->args[1] == loop->condition) active = active->args[0];
  FOR_EACH (other, active->free) {
    if (!(*other)->low || *other == loop->index) return false;
  }
  return true;
}

// The constant that such a check adds to the index, if it can fail; or NULL.
static Node *checked_shift(const Loop *loop, Node *node) {
  if (node->op != OP_CHECKED || is_constant(node->args[2], 0) || !depends_on(node->args[0], loop->index))
    return NULL;
  Node *extent = node->args[1], *shift = int_subtract(loop->algebra->graph, node->args[0], loop->index);
  bool is_plain =
      shift->op == OP_CONSTANT && extent->known && !extent->is_capacity && extent->value.integer > 0;
  return is_plain && is_always_active(loop, node->args[2]) ? shift : NULL;
}

// Reports the first place outside the axis that the range reaches.
static Node *check_at_ends(Graph *graph, Node *check, Node *index, Node *shift) {
  Node *first = int_combine(graph, index->low, 1, shift), *extent = check->args[1];
  Node *last = BINARY(int_offset(graph, int_combine(graph, index->high, 1, shift), -1), MIN, extent);
  Node *place = make_ifelse(graph, BINARY(first, LT, make_int(graph, 0)), first, BINARY(first, MAX, last));
  Node *counts = BINARY(check->args[2], AND, BINARY(index->low, LT, index->high));
  return make_op(graph, OP_CHECKED, (Node *[]){place, extent, counts, check->args[3]});
}

// Under a condition, each term outside the axis is looked at. As a rule there is none.
static Node *check_outside(Graph *graph, Node *check, Node *index, Node *shift) {
  Node *start = int_subtract(graph, make_int(graph, 0), shift),
       *end = int_subtract(graph, check->args[1], shift);
  Node *below = make_index(graph, index->name, index->low, BINARY(index->high, MIN, start));
  Node *above = make_index(graph, index->name, BINARY(index->low, MAX, end), index->high);
  Node *first = make_reducer(graph, OP_MAXIMUM, below, substitute_one(graph, check, index, below), NULL);
  return BINARY(first, MAX,
                make_reducer(graph, OP_MAXIMUM, above, substitute_one(graph, check, index, above), NULL));
}

// False if the check cannot be a statement.
static bool check_apart(const Loop *loop, Node *check, Node *shift) {
  Graph *graph = loop->algebra->graph;
  check = (depends_on(check->args[2], loop->index) ? check_outside : check_at_ends)(graph, check, loop->index,
                                                                                    shift);
  if (!are_dense(check->free)) return false;
  while (check->free.count > RICCI_MAX_RANK ||
         (check->free.count && 16 * indices_size(graph, check->free) > loop->algebra->room))
    check = make_reducer(graph, OP_MAXIMUM, check->free.items[check->free.count - 1], check, NULL);
  define_once(loop->algebra, "checks", check->free, check, check);
  return true;
}

// Gives an index over what is in bounds, or the same one.
static Node *checked_range(Loop *loop, Nodes nodes) {
  Graph *graph = loop->algebra->graph;
  Node *index = loop->index, *low = index->low, *high = index->high, *bounds = BINARY(low, LT, high);
  if (!bounds->has_load || bounds->known || bounds->nesting) return index;
  Nodes checks = {0};
  FOR_EACH (check, nodes) {
    Node *shift = checked_shift(loop, *check);
    if (!shift || !check_apart(loop, *check, shift)) continue;
    PUSH(graph->context, checks, *check);
    low = tighter_bound(graph, OP_MAX, low, int_subtract(graph, make_int(graph, 0), shift));
    high = tighter_bound(graph, OP_MIN, high, int_subtract(graph, (*check)->args[1], shift));
  }
  if (!checks.count) return index;
  Node *inside = make_index(graph, index->name, low, high);
  map_put(graph->context, &loop->unchecked.done, index, inside);
  FOR_EACH (check, checks) {
    map_put(graph->context, &loop->unchecked.done, *check,
            substitute_one(graph, (*check)->args[0], index, inside));
  }
  return inside;
}

// NULL if all terms count.
static Node *condition_of_terms(Graph *graph, const Node *reducer, const Node *term) {
  if (!merges_with_itself(reducer->op) || term->op != OP_IFELSE) return NULL;
  const Node *empty = empty_reduction(graph, reducer->op, reducer->type);
  if (equals_constant(term->args[2], empty)) return term->args[0];
  return equals_constant(term->args[1], empty) ? make_unary(graph, OP_NOT, term->args[0]) : NULL;
}

static Node *with_checked_ranges(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (!op_is_reducer(node->op) || !(node->args[ARG_LOW]->has_load || node->args[ARG_HIGH]->has_load))
    return node;
  Node *term = open_reducer(graph, node, &index);
  Loop loop = {rewriter->state, index, condition_of_terms(graph, node, term), {.graph = graph}};
  Node *inside = checked_range(&loop, nodes_under(graph->context, term));
  if (inside == index) return node;
  return make_reducer(graph, node->op, inside, within_ranges(graph, rewrite(&loop.unchecked, term)),
                      reducer_rank(node));
}

static Statement with_checked_loops(Algebra *algebra, Statement statement) {
  Graph *graph = algebra->graph;
  for (int at = 0; at < statement.indices.count; at++) {
    Node *index = statement.indices.items[at];
    Loop loop = {algebra, index, NULL, {.graph = graph}};
    Node *inside =
        has_known_range(index) ? index : checked_range(&loop, statement_nodes(graph->context, &statement));
    if (inside == index) continue;
    Nodes indices = {0};
    for (int i = 0; i < statement.indices.count; i++)
      PUSH(graph->context, indices,
           i < at    ? statement.indices.items[i]
           : i == at ? inside
                     : rewrite_index(&loop.unchecked, statement.indices.items[i]));
    statement.indices = (Nodes){0};
    statement = rewrite_statement(&loop.unchecked, &statement);
    statement.indices = indices;
    statement.value = within_ranges(graph, statement.value);
  }
  return statement;
}

Statements check_lengths_once(Algebra *algebra, Statements statements) {
  statements = rewrite_outside_scans(algebra, statements, with_checked_ranges, algebra);
  algebra->statements = (Statements){0};
  FOR_EACH (original, statements) {
    bool has_loops = original->accumulates && !original->tensor->scan.number;
    Statement statement = has_loops ? with_checked_loops(algebra, *original) : *original;
    PUSH(algebra->graph->context, algebra->statements, statement);
  }
  return algebra->statements;
}
