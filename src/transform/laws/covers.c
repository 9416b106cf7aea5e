// The gradient of attention over ranges from the data adds each row's terms to the keys in its range:
//
//   g[j,d] += w(i,j) * e[i,d]   for lo[i] <= j < hi[i]
//
// Each key takes instead the rows from the first to the last whose range can cover it:
//
//   g[j,d] = sum[first[j] <= i < last[j] if lo[i] <= j < hi[i]](w(i,j) * e[i,d])
//
// Where the ranges move on with the rows, as those of packed sequences do, no other pair is visited. At worst
// all are, so this is only for terms that hold a product for each pair, which gain more than that from a tile.
#include "ir/linear.h"
#include "transform/laws/laws.h"

typedef struct {
  Algebra *algebra;
  Node *row, *ranged;
} Cover;

static bool has_pair_reducer(const Cover *cover, Node *value) {
  Nodes nodes = nodes_under(cover->algebra->graph->context, value);
  FOR_EACH (node, nodes) {
    if (op_is_reducer((*node)->op) && depends_on(*node, cover->row) && depends_on(*node, cover->ranged))
      return true;
  }
  return false;
}

// Whether the subscripts are different indices over whole axes, but for one whose range follows from a row.
static bool find_cover(Cover *cover, const Statement *statement) {
  Graph *graph = cover->algebra->graph;
  Nodes seen = {0};
  for (int axis = 0; axis < statement->subscripts.count; axis++) {
    Node *index = statement->subscripts.items[axis];
    if (index->op != OP_INDEX || nodes_add(graph->context, &seen, index) < axis) return false;
    if (!has_known_range(index))
      cover->ranged = index;
    else if (known_size(index) != statement->tensor->shape[axis])
      return false;
  }
  if (!cover->ranged || !are_dense(nodes_without(graph->context, statement->indices, cover->ranged)))
    return false;
  Node *bounds = BINARY(cover->ranged->low, LT, cover->ranged->high);
  int rows = 0;
  FOR_EACH (index, bounds->free) {
    if (nodes_find(&seen, *index) < 0) cover->row = *index, rows++;
  }
  return rows == 1 && !bounds->nesting && has_pair_reducer(cover, statement->value);
}

// How many rows have a running extreme of the bound that is at most the place.
static Node *rows_up_to(const Cover *cover, Op op, Node *bound, Node *place) {
  Graph *graph = cover->algebra->graph;
  Node *row = cover->row;
  Node *other = op == OP_MAXIMUM ? make_index(graph, row->name, row->low, int_offset(graph, row, 1))
                                 : make_index(graph, row->name, row, row->high);
  Node *extreme = make_reducer(graph, op, other, substitute_one(graph, bound, row, other), NULL);
  extreme = define_once(cover->algebra, "reach", extreme->free, extreme, extreme);
  Node *is_reached = BINARY(extreme, LE, place), *count = count_by_bisection(graph, row, is_reached);
  Nodes rows = just(graph->context, row);
  count = define_once(cover->algebra, "rows", count->free, count, closed_over(graph, is_reached, rows, rows));
  return BINARY(BINARY(count, MAX, row->low), MIN, row->high);
}

static bool gather_from_covers(Algebra *algebra, const Statement *statement) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Cover cover = {.algebra = algebra};
  if (!adds_to_a_plain_start(algebra, statement) || !find_cover(&cover, statement) ||
      can_fault(context, statement_roots(context, statement)))
    return false;
  Node *ranged = cover.ranged, *zero = make_real(graph, 0);
  Nodes axes = plain_start(algebra, statement->tensor)->indices;
  Node *place = axes.items[nodes_find(&statement->subscripts, ranged)];
  Node *counts = make_is_in_range(graph, ranged, ranged);
  if (statement->condition) counts = BINARY(counts, AND, statement->condition);
  Node *total = make_ifelse(graph, counts, statement->value, zero);
  total = with_safe_reads(graph, substitute_one(graph, total, ranged, place), place);
  FOR_EACH (index, statement->indices) {
    if (*index != cover.row && nodes_find(&statement->subscripts, *index) < 0)
      total = make_reducer(graph, OP_SUM, *index, total, NULL);
  }
  Node *first = rows_up_to(&cover, OP_MAXIMUM, ranged->high, place);
  Node *row = make_index(graph, cover.row->name, first, rows_up_to(&cover, OP_MINIMUM, ranged->low, place));
  total = make_reducer(graph, OP_SUM, row, substitute_one(graph, total, cover.row, row), NULL);
  add_to_start(algebra, statement->tensor,
               substitute(graph, total, statement->subscripts.items, axes.items, axes.count));
  return true;
}

Statements read_covering_rows(Algebra *algebra, Statements statements) {
  return replace_additions(algebra, statements, gather_from_covers);
}
