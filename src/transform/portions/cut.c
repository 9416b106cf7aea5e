// Which tensors are made in portions, and in which pass each statement runs.
#include "transform/portions/cut.h"

#include "ir/layout.h"

// A tensor with less than this share of the limit may also be kept whole.
static const double SMALL_SHARE = 1.0 / 16;

int cut_axis(const Cut *cut, const Tensor *tensor) {
  const int64_t *stride = map_get(&cut->axes, tensor);
  return stride ? (int)(stride - tensor->strides) : -1;
}

static void cut_along(Cut *cut, Tensor *tensor, int axis) {
  cut->has_failed |=
      tensor->shape[axis] != cut->rows || (cut_axis(cut, tensor) >= 0 && cut_axis(cut, tensor) != axis);
  map_put(cut->graph->context, &cut->axes, tensor, &tensor->strides[axis]);
}

static bool is_large(const Cut *cut, const Tensor *tensor) {
  return tensor->input < 0 && tensor->output < 0 && tensor_bytes(tensor) > SMALL_SHARE * cut->limit;
}

static bool is_cut_read(const Cut *cut, const Node *node) {
  return node->op == OP_LOAD && cut_axis(cut, node->tensor) >= 0;
}

Node *cut_subscript_in(const Cut *cut, Nodes nodes) {
  Node *found = NULL;
  FOR_EACH (read, nodes) {
    if (!is_cut_read(cut, *read)) continue;
    Node *subscript = (*read)->args[cut_axis(cut, (*read)->tensor)];
    if (found && found != subscript) return NULL;
    found = subscript;
  }
  return found;
}

Node *cut_loop(const Cut *cut, const Statement *statement) {
  int axis = cut_axis(cut, statement->tensor);
  Node *loop = axis >= 0 ? statement->subscripts.items[axis]
                         : cut_subscript_in(cut, statement_nodes(cut->graph->context, statement));
  return nodes_find(&statement->indices, loop) >= 0 ? loop : NULL;
}

// A statement that reads rows makes rows, and the large tensors that it reads row by row are cut too.
static void follow_rows(Cut *cut, const Statement *statement) {
  Node *loop = cut_loop(cut, statement);
  if (!loop) return;
  int own = nodes_find(&statement->subscripts, loop);
  // The other additions into a small tensor need not go by rows.
  if (own >= 0 && (!statement->accumulates || is_large(cut, statement->tensor)))
    cut_along(cut, statement->tensor, own);
  Nodes nodes = statement_nodes(cut->graph->context, statement);
  FOR_EACH (read, nodes) {
    for (int axis = 0; (*read)->op == OP_LOAD && axis < (*read)->count; axis++)
      if ((*read)->args[axis] == loop && is_large(cut, (*read)->tensor)) cut_along(cut, (*read)->tensor, axis);
  }
}

// Whether the node is a sum along the cut, or a sum of such a sum.
static bool sums_the_rows(const Cut *cut, Node *node) {
  if (node->op != OP_SUM) return false;
  Node *index, *term = open_reducer(cut->graph, node, &index);
  return cut_subscript_in(cut, nodes_under(cut->graph->context, term)) == index || sums_the_rows(cut, term);
}

typedef struct {
  Cut *cut;
  Map rows_ready, whole_ready; // the first turn in which a tensor can be read so
  Map copied;
  Node *loop; // of the statement at hand, along the cut; may be NULL
} Planner;

static int turn_in(const Map *turns, const Tensor *tensor) {
  const int *turn = map_get(turns, tensor);
  return turn ? *turn : 0;
}

static void delay(Context *context, Map *turns, const Tensor *tensor, int least) {
  int *turn = NEW(context, int, 1);
  *turn = (int)larger(least, turn_in(turns, tensor));
  map_put(context, turns, tensor, turn);
}

static void add_task(Planner *planner, Statement statement, Role role) {
  Cut *cut = planner->cut;
  Context *context = cut->graph->context;
  // An addition follows the definition of its tensor.
  int turn = turn_in(&planner->rows_ready, statement.tensor);
  Nodes nodes = role == COPIES_ROWS ? (Nodes){0} : statement_nodes(context, &statement);
  FOR_EACH (read, nodes) {
    bool takes_rows = role != RUNS_WHOLE && is_cut_read(cut, *read);
    if ((*read)->op == OP_LOAD)
      turn = (int)larger(turn,
                         turn_in(takes_rows ? &planner->rows_ready : &planner->whole_ready, (*read)->tensor));
  }
  PUSH(context, cut->tasks, (Task){statement, role, turn});
  cut->last_turn = (int)larger(cut->last_turn, turn);
  if (role == MAKES_ROWS || !statement.accumulates)
    delay(context, &planner->rows_ready, statement.tensor, turn);
  delay(context, &planner->whole_ready, statement.tensor, turn + (role != RUNS_WHOLE));
}

static void keep_whole(Planner *planner, Tensor *tensor) {
  planner->cut->has_failed |= is_large(planner->cut, tensor);
  if (map_visit(planner->cut->graph->context, &planner->copied, tensor))
    add_task(planner, (Statement){.tensor = tensor}, COPIES_ROWS);
}

// A read of a small tensor that a pass fills with the reducer's results; NULL if none can.
static Node *from_a_pass(Planner *planner, Node *reducer, Nodes nodes) {
  Cut *cut = planner->cut;
  Graph *graph = cut->graph;
  Nodes indices = reducer->free;
  int axis = nodes_find(&indices, cut_subscript_in(cut, nodes));
  if (!are_dense(indices) || indices.count > RICCI_MAX_RANK ||
      indices_size(graph, indices) * sizeof(double) > SMALL_SHARE * cut->limit ||
      (axis < 0 ? !sums_the_rows(cut, reducer) : planner->loop != NULL))
    return NULL;
  Algebra algebra = {cut->program, graph, cut->real, .statements = {0}};
  Node *read = name_over(&algebra, axis < 0 ? "total" : "rows", indices, reducer);
  if (axis >= 0) cut_along(cut, read->tensor, axis);
  add_task(planner, algebra.statements.items[0], axis < 0 ? SUMS_ROWS : MAKES_ROWS);
  if (axis >= 0) keep_whole(planner, read->tensor);
  return read;
}

// Leaves only reads of the row at hand, or else of tensors that are kept whole.
static Node *without_other_rows(Rewriter *rewriter, Node *node) {
  Planner *planner = rewriter->state;
  Cut *cut = planner->cut;
  Nodes nodes = op_is_reducer(node->op) ? nodes_under(cut->graph->context, node) : (Nodes){0};
  bool needs_a_pass = false;
  FOR_EACH (read, nodes) {
    needs_a_pass |= is_cut_read(cut, *read) && (planner->loop || is_large(cut, (*read)->tensor));
  }
  Node *read = needs_a_pass ? from_a_pass(planner, node, nodes) : NULL;
  if (!read && !planner->loop && is_cut_read(cut, node)) keep_whole(planner, node->tensor);
  return rewrite_arguments(rewriter, read ? read : node);
}

bool find_cut(Cut *cut, Statements statements, Tensor *tensor, int axis) {
  cut->rows = tensor->shape[axis];
  cut_along(cut, tensor, axis);
  for (size_t known = 0; known != cut->axes.count && !cut->has_failed;) {
    known = cut->axes.count;
    FOR_EACH (statement, statements) {
      follow_rows(cut, statement);
    }
  }
  Planner planner = {.cut = cut};
  FOR_EACH (statement, statements) {
    bool is_cut = cut_axis(cut, statement->tensor) >= 0;
    planner.loop = cut_loop(cut, statement);
    if (cut->has_failed || (is_cut && !planner.loop)) return false;
    add_task(&planner, rewrite_statement(&(Rewriter){cut->graph, without_other_rows, &planner, {0}}, statement),
             is_cut         ? MAKES_ROWS
             : planner.loop ? ADDS_ROWS
                            : RUNS_WHOLE);
  }
  FOR_EACH (statement, statements) {
    if (statement->tensor->output >= 0 && cut_axis(cut, statement->tensor) >= 0)
      keep_whole(&planner, statement->tensor);
  }
  return !cut->has_failed;
}
