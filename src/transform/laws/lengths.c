// A range that ends at a length from the data is checked once, at its ends, and not in each term.
//
//   sum[j < n[b]](x[b,j])   becomes   a check of n[b] - 1 for each b, and   sum[j < min(n[b],
//   size(x,1))](x[b,j])
//
// The terms then cannot fail, so other laws may move them and tiles may take them.
#include "ir/linear.h"
#include "transform/laws/laws.h"

// The constant that a failing check adds to the index, if it counts for all values of that; or NULL.
static Node *checked_shift(Graph *graph, Node *node, Node *index) {
  if (node->op != OP_CHECKED || is_constant(node->args[2], 0) || !depends_on(node->args[0], index)) return NULL;
  Node *extent = node->args[1], *shift = int_subtract(graph, node->args[0], index);
  bool is_plain =
      shift->op == OP_CONSTANT && extent->known && !extent->is_capacity && extent->value.integer > 0;
  FOR_EACH (other, node->args[2]->free) {
    is_plain &= (*other)->low && *other != index;
  }
  return is_plain ? shift : NULL;
}

// Reports the first place outside the axis that the range reaches. False if that cannot be a statement.
static bool check_ends(Algebra *algebra, Node *check, const Node *index, Node *shift) {
  Graph *graph = algebra->graph;
  Node *first = int_combine(graph, index->low, 1, shift), *extent = check->args[1];
  Node *last = BINARY(int_offset(graph, int_combine(graph, index->high, 1, shift), -1), MIN, extent);
  Node *place = make_ifelse(graph, BINARY(first, LT, make_int(graph, 0)), first, BINARY(first, MAX, last));
  Node *counts = BINARY(check->args[2], AND, BINARY(index->low, LT, index->high));
  check = make_op(graph, OP_CHECKED, (Node *[]){place, extent, counts, check->args[3]});
  if (!are_dense(check->free) || check->free.count > RICCI_MAX_RANK ||
      64 * indices_size(graph, check->free) > algebra->room)
    return false;
  define_once(algebra, "checks", check->free, check, check);
  return true;
}

// Gives an index over what is in bounds, or the same one. The rewriter then puts that in its place, unchecked.
static Node *checked_range(Algebra *algebra, Rewriter *unchecked, Node *index, Nodes nodes) {
  Graph *graph = algebra->graph;
  Node *low = index->low, *high = index->high, *bounds = BINARY(low, LT, high);
  if (!bounds->has_load || bounds->known || bounds->nesting) return index;
  Nodes checks = {0};
  FOR_EACH (check, nodes) {
    Node *shift = checked_shift(graph, *check, index);
    if (!shift || !check_ends(algebra, *check, index, shift)) continue;
    PUSH(graph->context, checks, *check);
    low = tighter_bound(graph, OP_MAX, low, int_subtract(graph, make_int(graph, 0), shift));
    high = tighter_bound(graph, OP_MIN, high, int_subtract(graph, (*check)->args[1], shift));
  }
  if (!checks.count) return index;
  Node *inside = make_index(graph, index->name, low, high);
  map_put(graph->context, &unchecked->done, index, inside);
  FOR_EACH (check, checks) {
    map_put(graph->context, &unchecked->done, *check, substitute_one(graph, (*check)->args[0], index, inside));
  }
  return inside;
}

static Node *with_checked_ranges(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (!op_is_reducer(node->op) || !(node->args[ARG_LOW]->has_load || node->args[ARG_HIGH]->has_load))
    return node;
  Node *term = open_reducer(graph, node, &index);
  Rewriter unchecked = {.graph = graph};
  Node *inside = checked_range(rewriter->state, &unchecked, index, nodes_under(graph->context, term));
  return inside == index ? node
                         : make_reducer(graph, node->op, inside, rewrite(&unchecked, term), reducer_rank(node));
}

static Statement with_checked_loops(Algebra *algebra, Statement statement) {
  Graph *graph = algebra->graph;
  for (int at = 0; at < statement.indices.count; at++) {
    Node *index = statement.indices.items[at];
    Rewriter unchecked = {.graph = graph};
    Node *inside = has_known_range(index)
                       ? index
                       : checked_range(algebra, &unchecked, index, statement_nodes(graph->context, &statement));
    if (inside == index) continue;
    Nodes indices = {0};
    for (int i = 0; i < statement.indices.count; i++)
      PUSH(graph->context, indices,
           i < at    ? statement.indices.items[i]
           : i == at ? inside
                     : rewrite_index(&unchecked, statement.indices.items[i]));
    statement.indices = (Nodes){0};
    statement = rewrite_statement(&unchecked, &statement);
    statement.indices = indices;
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
