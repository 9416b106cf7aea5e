// Many ranks of a ragged row come from one ordering of that row, which lies where the row does.
//
//   y[p] = smallest[t < length[row[p]]](x[start[row[p]] + t], p - start[row[p]])
//
// reads sorted[start[row[p]] + rank], after each row has been sorted once.
#include "ir/linear.h"
#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/statements/storage.h"
#include "transform/lower.h"

// With fewer for each row, counting finds each rank sooner.
enum { LEAST_RANKS = 4 };

static bool is_at_most(Graph *graph, Node *length, Node *size) {
  if (length->op == OP_MAX)
    return is_at_most(graph, length->args[0], size) && is_at_most(graph, length->args[1], size);
  if (length->op == OP_MIN)
    return is_at_most(graph, length->args[0], size) || is_at_most(graph, length->args[1], size);
  Node *spare = int_subtract(graph, size, length);
  return is_constant(length, 0) || (spare->op == OP_CONSTANT && spare->value.integer >= 0);
}

// The read of the offset at which a row starts, if the length is at most that row's.
static Node *start_of_row(Graph *graph, Node *length) {
  Nodes nodes = nodes_under(graph->context, length);
  FOR_EACH (item, nodes) {
    Node *start = *item;
    if (!rows_of_offset(start)) continue;
    Node *end = make_load(graph, start->tensor, (Node *[]){int_offset(graph, start->args[0], 1)}, 1);
    if (is_at_most(graph, length, int_subtract(graph, end, start))) return start;
  }
  return NULL;
}

// The state holds a node, and what takes its place.
static Node *replaced(Rewriter *rewriter, Node *node) {
  Node *const *pair = rewriter->state;
  return node == pair[0] ? pair[1] : rewrite_arguments(rewriter, node);
}

Node *read_sorted_row(Hoister *hoister, Node *reducer) {
  Scheduler *scheduler = hoister->scheduler;
  Graph *graph = hoister->graph;
  Context *context = graph->context;
  Node *length = int_subtract(graph, reducer->args[ARG_HIGH], reducer->args[ARG_LOW]);
  Node *start = start_of_row(graph, length), *zero = make_int(graph, 0);
  const Rows *rows = start ? start->tensor->rows : NULL;
  if (!rows || !rows_total(rows) || !can_sort(scheduler, (double)rows->longest, reducer->args[ARG_BODY]->type))
    return NULL;
  Node *row = make_index(graph, "row", zero, int_offset(graph, make_size(graph, rows->table, 0), -1));
  Node *ordering =
      rewrite_with(graph, as_ordering(graph, reducer, 1), replaced, (Node *[]){start->args[0], row});
  Nodes others = nodes_without(context, ordering->free, row);
  FOR_EACH (index, others) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0) || depends_on(start, *index)) return NULL;
  }
  Nodes shape = nodes_with(context, others, make_index(graph, "position", zero, rows->total));
  // Each row is sorted, also one that the statement does not reach.
  if (shape.count >= RICCI_MAX_RANK - 1 || 16 * indices_size(graph, shape) > scheduler->room ||
      indices_size(graph, reducer->free) < LEAST_RANKS * indices_size(graph, ordering->free) ||
      can_fault(context, just(context, ordering)))
    return NULL;
  shape = nodes_with(context, shape, make_index(graph, "rank", zero, make_int(graph, 1)));
  Tensor *values = add_intermediate(scheduler, "sorted", ordering->type, shape),
         *labels = add_intermediate(scheduler, "order", TYPE_INT, shape);
  Statement statement = {.tensor = values,
                         .indices = nodes_with(context, others, row),
                         .subscripts = nodes_with(context, others, make_load(graph, rows->table, &row, 1)),
                         .value = ordering};
  place_statement(hoister, rewrite_statement(&(Rewriter){.graph = graph}, &statement), labels, (Statements){0});
  Node *rank = reducer_rank(reducer);
  Node *exists = make_binary(graph, OP_AND, make_binary(graph, OP_LE, zero, rank),
                             make_binary(graph, OP_LT, rank, length));
  Node *place =
      make_op(graph, OP_CHECKED,
              (Node *[]){int_combine(graph, start, 1, rank), rows->total, make_bool(graph, false), zero});
  Node *found = load_at(graph, op_gives_position(reducer->op) ? labels : values,
                        nodes_with(context, nodes_with(context, others, place), zero));
  return make_ifelse(graph, exists, reducer->op == OP_LARGEST ? reversed_key(graph, found) : found,
                     empty_reduction(graph, reducer->op, reducer->type));
}
