#include "transform/portions/tasks.h"

typedef struct {
  Cut *cut;
  Tasks tasks;
  Map rows_ready, whole_ready; // the first turn in which a tensor can be read so
  Map copied;
  Algebra results; // of passes, so that equal ones are found once
  Nodes loop;      // that of the statement at hand along the cut, or none
  bool is_in_pass; // that statement
  bool has_failed;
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

static void add_task(Planner *planner, Statement statement, Role role, double scale) {
  Context *context = planner->cut->graph->context;
  // An addition follows the definition of its tensor.
  int turn = turn_in(&planner->rows_ready, statement.tensor);
  Nodes nodes = statement_nodes(context, &statement);
  FOR_EACH (read, nodes) {
    if ((*read)->op != OP_LOAD) continue;
    bool takes_rows = role != RUNS_WHOLE && cut_axis(planner->cut, (*read)->tensor);
    turn =
        (int)larger(turn, turn_in(takes_rows ? &planner->rows_ready : &planner->whole_ready, (*read)->tensor));
  }
  PUSH(context, planner->tasks, (Task){statement, role, turn, scale, {0}});
  if (role == MAKES_ROWS || !statement.accumulates)
    delay(context, &planner->rows_ready, statement.tensor, turn);
  delay(context, &planner->whole_ready, statement.tensor, turn + (role != RUNS_WHOLE));
}

static void keep_whole(Planner *planner, Tensor *tensor) {
  Graph *graph = planner->cut->graph;
  planner->has_failed |= is_large(planner->cut, tensor);
  if (!map_visit(graph->context, &planner->copied, tensor)) return;
  Nodes indices = indices_of_axes(graph, tensor);
  add_task(planner, (Statement){tensor, indices, indices, load_at(graph, tensor, indices), DEFINES, NULL},
           COPIES_ROWS, cut_axis(planner->cut, tensor)->scale);
}

// The scale of a reducer along the cut, or of one around such a reducer of its own kind; else 0.
static double scale_of_reducer(const Cut *cut, Node *node) {
  Context *context = cut->graph->context;
  Node *index, *term = open_reducer(cut->graph, node, &index);
  double scale = loop_among(cut, just(context, index), cut_reads(cut, just(context, term))).scale;
  return scale || !merges_with_itself(node->op) || term->op != node->op ? scale : scale_of_reducer(cut, term);
}

// How a pass would compute the node for all values of its indices. RUNS_WHOLE if none can.
static Task task_for(const Planner *planner, Node *node, Nodes indices, Nodes reads) {
  const Cut *cut = planner->cut;
  if (node->op == OP_LOAD) return (Task){.role = reads.count == 1 ? PICKS_ROWS : RUNS_WHOLE};
  CutLoop loop = loop_among(cut, indices, reads);
  if (loop.index) return (Task){.role = planner->is_in_pass ? RUNS_WHOLE : MAKES_ROWS, .scale = loop.scale};
  bool joins = merges_with_itself(node->op) || node->op == OP_ARGMIN || node->op == OP_ARGMAX;
  double scale = joins ? scale_of_reducer(cut, node) : 0;
  return (Task){.role = !scale ? RUNS_WHOLE : node->op == OP_SUM ? SUMS_ROWS : REDUCES_ROWS, .scale = scale};
}

// A read of a small tensor that a pass fills with the values of a reducer or a read; NULL if none can.
static Node *from_a_pass(Planner *planner, Node *node) {
  Cut *cut = planner->cut;
  Context *context = cut->graph->context;
  // In this order, a position that several statements read is found once, and so breaks a near tie once.
  Nodes indices = op_gives_position(node->op) ? indices_in_order(context, node) : node->free;
  Nodes reads = cut_reads(cut, just(context, node));
  bool needs_a_pass = false;
  FOR_EACH (read, reads) {
    needs_a_pass |= planner->is_in_pass || is_large(cut, (*read)->tensor);
  }
  if (!needs_a_pass || loop_among(cut, planner->loop, reads).index || !are_dense(indices) ||
      indices.count >= RICCI_MAX_RANK)
    return NULL;
  Task task = task_for(planner, node, indices, reads);
  double room = task.role == SUMS_ROWS ? cut->most_bytes : cut->small_bytes;
  if (task.role == RUNS_WHOLE || indices_size(cut->graph, indices) * sizeof(double) > room) return NULL;
  Statements *defined = &planner->results.statements;
  defined->count = 0;
  Node *read = define_once(&planner->results, task.role == MAKES_ROWS ? "rows" : "total", indices, node, node);
  if (!defined->count) return read;
  if (task.role == MAKES_ROWS)
    cut_along(cut, read->tensor,
              (CutAxis){nodes_find(&indices, loop_among(cut, indices, reads).index), task.scale});
  add_task(planner, defined->items[0], task.role, task.scale);
  if (task.role == MAKES_ROWS) keep_whole(planner, read->tensor);
  return read;
}

// Leaves only reads of the rows at hand, or else of tensors that are kept whole.
static Node *without_other_rows(Rewriter *rewriter, Node *original) {
  Planner *planner = rewriter->state;
  Node *read = op_is_reducer(original->op) ? from_a_pass(planner, original) : NULL;
  if (read) return read;
  Node *node = rewrite_arguments(rewriter, original);
  if (node->op != OP_LOAD || !cut_axis(planner->cut, node->tensor)) return node;
  read = from_a_pass(planner, node);
  if (!read && !planner->is_in_pass) keep_whole(planner, node->tensor);
  return read ? read : node;
}

Tasks plan_tasks(Cut *cut, Statements statements) {
  Graph *graph = cut->graph;
  Planner planner = {.cut = cut, .results = {cut->program, graph, cut->real, .statements = {0}}};
  FOR_EACH (written, statements) {
    Statement statement = *written;
    CutLoop loop = loop_of_statement(cut, &statement);
    bool is_cut = cut_axis(cut, statement.tensor);
    planner.loop = just(graph->context, loop.index);
    planner.is_in_pass = is_cut || loop.index;
    rewrite_roots(graph, &statement, without_other_rows, &planner);
    // Without a loop, only an addition can tell which of its targets lie in a portion.
    planner.has_failed |= is_cut && !loop.index && !statement.accumulates;
    Nodes reads = loop.index ? (Nodes){0} : cut_reads(cut, statement_roots(graph->context, &statement));
    FOR_EACH (read, reads) {
      planner.has_failed |= is_cut || !map_get(&planner.copied, (*read)->tensor);
    }
    if (planner.has_failed) return (Tasks){0};
    add_task(&planner, statement, is_cut ? MAKES_ROWS : loop.index ? ADDS_ROWS : RUNS_WHOLE, loop.scale);
  }
  FOR_EACH (statement, statements) {
    if (statement->tensor->output >= 0 && cut_axis(cut, statement->tensor))
      keep_whole(&planner, statement->tensor);
  }
  return planner.has_failed ? (Tasks){0} : planner.tasks;
}
