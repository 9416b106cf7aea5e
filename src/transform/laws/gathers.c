// Rows that are added into a tensor larger than the cache are sorted by their target, and gathered.
//
//   g[at[n], f] += x[n,f]   becomes   g[t,f] = sum[start[t] <= p < start[t+1]](x[order[p], f])
//
// Each target is then written once, where the additions would read and write a float64 for each term.
#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/keyed_rows.h"

enum { LEAST_WIDTH = 64, LEAST_TARGET_ELEMENTS = 1 << 22, BYTES_FOR_EACH_ROW = 32 };

// The definition of the tensor, if that is a constant and this statement the only one to add to it.
static Statement *plain_start(const Algebra *algebra, Statements statements, const Statement *adding) {
  Statement *definition = NULL;
  FOR_EACH (statement, statements) {
    if (statement->tensor == adding->tensor && statement->accumulates && statement != adding) return NULL;
  }
  FOR_EACH (statement, algebra->statements) {
    if (statement->tensor == adding->tensor) definition = statement;
  }
  return definition && definition->value->known && definition->indices.count == adding->tensor->rank
             ? definition
             : NULL;
}

// Whether each subscript but the key is another of the statement's indices, and runs over all of its axis.
static bool adds_whole_rows(Graph *graph, const Statement *statement, const KeyedRows *keyed, Nodes owners) {
  const Tensor *tensor = statement->tensor;
  Node *last = statement->subscripts.items[tensor->rank - 1];
  double width = indices_size(graph, owners);
  return owners.count == tensor->rank - 1 && last != keyed->key && width >= LEAST_WIDTH &&
         width * (double)keyed->keys == tensor_elements(tensor) &&
         load_at(graph, statement->tensor, statement->subscripts)->free.count == statement->indices.count;
}

// The terms come in no order, so they must be fewer than the target's elements, and look nothing up in turn.
static bool reads_little(Context *context, Node *value, const Tensor *target) {
  Nodes nodes = nodes_under(context, value);
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && tensor_elements((*read)->tensor) > tensor_elements(target)) return false;
    for (int axis = 0; (*read)->op == OP_LOAD && axis < (*read)->count; axis++)
      if ((*read)->args[axis]->has_load && !(*read)->args[axis]->known) return false;
  }
  return !value->nesting && !can_fault(context, just(context, value));
}

static bool gather_instead(Algebra *algebra, Statements statements, const Statement *statement) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Tensor *tensor = statement->tensor;
  KeyedRows keyed;
  if (statement->accumulates != ADDS || tensor->dtype != DTYPE_F32 || tensor->scan.number ||
      !reads_little(context, statement->value, tensor) || tensor_elements(tensor) < LEAST_TARGET_ELEMENTS ||
      !find_key(load_at(graph, tensor, statement->subscripts), &keyed))
    return false;
  double count = indices_size(graph, keyed.rows);
  Statement *start = plain_start(algebra, statements, statement);
  keyed.condition = statement->condition;
  if (!start || !adds_whole_rows(graph, statement, &keyed, without_rows(context, &keyed, statement->indices)) ||
      (keyed.condition && (has_index_apart(keyed.condition, keyed.key) || keyed.condition->nesting)) ||
      count * BYTES_FOR_EACH_ROW > algebra->room)
    return false;
  Node *first = start->value;
  for (algebra->statements.count--; start < algebra->statements.items + algebra->statements.count; start++)
    start[0] = start[1];

  count_rows(algebra, &keyed);
  Node *lower = make_index(graph, "g", keyed.group->low, keyed.group),
       *target = counting(graph, "g", keyed.keys);
  Node *starts = define_over(
      algebra, "starts", just(context, keyed.group),
      make_reducer(graph, OP_SUM, lower, substitute_one(graph, keyed.count, keyed.group, lower), NULL));
  Node *own = make_binary(graph, OP_ADD, substitute_one(graph, starts, keyed.group, keyed.own_key), keyed.rank);
  Node *any = counting(graph, "p", (int64_t)count),
       *place = make_index(graph, "p", substitute_one(graph, starts, keyed.group, target),
                           substitute_one(graph, starts, keyed.group, int_offset(graph, target, 1)));
  Node *term = statement->value;
  FOR_EACH (row, keyed.rows) {
    if (!depends_on(term, *row)) continue;
    Node *order = table_of_rows(algebra, &keyed, just(context, any), just(context, own), *row);
    term = substitute_one(graph, term, *row, substitute_one(graph, order, any, place));
  }
  Node *sum = make_reducer(graph, OP_SUM, place, term, NULL);
  Nodes axes = nodes_without(context, statement->subscripts, NULL);
  axes.items[nodes_find(&axes, keyed.key)] = target;
  tensor->is_accumulated = false;
  tensor->stays_stored = true;
  PUSH(context, algebra->statements,
       rewrite_statement(
           &(Rewriter){.graph = graph},
           &(Statement){tensor, axes, axes, make_binary(graph, OP_ADD, first, sum), DEFINES, NULL}));
  return true;
}

Statements gather_by_target(Algebra *algebra, Statements statements) {
  algebra->statements = (Statements){0};
  FOR_EACH (statement, statements) {
    if (!gather_instead(algebra, statements, statement))
      PUSH(algebra->graph->context, algebra->statements, *statement);
  }
  return algebra->statements;
}
