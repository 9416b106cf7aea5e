// The statements of a portion, and how many rows it has.
#include <math.h>

#include "ir/layout.h"
#include "transform/lower.h"
#include "transform/portions/cut.h"

// The scheduler stores no larger tensor.
static const double SHARE_OF_ONE = 0.25;
// Whole tiles, where a portion has many.
enum { ROW_MULTIPLE = 128, LEAST_ROUNDED_ROWS = 8 * ROW_MULTIPLE };
// Each repeats statements, which takes long to compile.
enum { MOST_PASSES = 12 };

typedef struct {
  Cut *cut;
  Node *start, *size;
  Map tensors; // by the place of the stride of the axis, as in `Cut.axes`
  Statements statements;
  Node *row, *within; // the index along the cut that is being replaced, and what replaces it
} Portion;

static Tensor *add_portion_of(Portion *portion, Tensor *whole, int axis) {
  Cut *cut = portion->cut;
  Nodes extents = {0};
  for (int own = 0; own < whole->rank; own++)
    PUSH(cut->graph->context, extents, own == axis ? portion->size : tensor_extent(cut->graph, whole, own));
  Tensor *tensor = add_laid_out_tensor(cut->program, whole->name, whole->type, extents, cut->real);
  tensor->is_logsumexp = whole->is_logsumexp;
  map_put(cut->graph->context, &portion->tensors, &whole->strides[axis], tensor);
  return tensor;
}

static void add_copy(Portion *portion, Tensor *part, Tensor *whole, int axis, bool is_inwards) {
  Graph *graph = portion->cut->graph;
  Nodes indices = indices_of_axes(graph, part), places = nodes_without(graph->context, indices, NULL);
  places.items[axis] = BINARY(portion->start, ADD, indices.items[axis]);
  part->stays_stored = true;
  whole->stays_stored |= !is_inwards;
  PUSH(graph->context, portion->statements,
       is_inwards ? (Statement){part, indices, indices, load_at(graph, whole, places), DEFINES, NULL}
                  : (Statement){whole, indices, places, load_at(graph, part, indices), DEFINES, NULL});
}

// The portion's rows of the tensor. One that is not made in portions is copied, when it is first asked for.
static Tensor *portion_of(Portion *portion, Tensor *whole, int axis) {
  Tensor *part = map_get(&portion->tensors, &whole->strides[axis]);
  if (part) return part;
  part = add_portion_of(portion, whole, axis);
  if (cut_axis(portion->cut, whole) < 0) {
    add_copy(portion, part, whole, axis, true);
  } else {
    part->is_accumulated = whole->is_accumulated;
    part->stays_stored = whole->stays_stored;
  }
  return part;
}

static Node *in_portion(Rewriter *rewriter, Node *node) {
  Portion *portion = rewriter->state;
  Cut *cut = portion->cut;
  Graph *graph = cut->graph;
  if (node == portion->row) return BINARY(portion->start, ADD, portion->within);
  if (node->op != OP_LOAD) return rewrite_arguments(rewriter, node);
  int made_along = cut_axis(cut, node->tensor),
      axis = nodes_find(&(Nodes){node->args, node->count, 0}, portion->row);
  cut->has_failed |= made_along >= 0 && made_along != axis;
  if (axis < 0) return rewrite_arguments(rewriter, node);
  Nodes subscripts = {0};
  for (int own = 0; own < node->count; own++)
    PUSH(cut->graph->context, subscripts, own == axis ? portion->within : rewrite(rewriter, node->args[own]));
  return load_at(cut->graph, portion_of(portion, node->tensor, axis), subscripts);
}

static Rewriter along(Portion *portion, Node *row) {
  Cut *cut = portion->cut;
  cut->has_failed |= !are_dense(just(cut->graph->context, row)) || known_size(row) != cut->rows;
  portion->row = row;
  portion->within = make_index(cut->graph, row->name, make_int(cut->graph, 0), portion->size);
  return (Rewriter){cut->graph, in_portion, portion, {0}};
}

static void add_statement(Portion *portion, Statement statement) {
  Cut *cut = portion->cut;
  Context *context = cut->graph->context;
  Node *row = cut_loop(cut, &statement);
  Rewriter rewriter = along(portion, row);
  Statement result = {.tensor = statement.tensor, .accumulates = statement.accumulates};
  int axis = cut_axis(cut, statement.tensor);
  if (axis >= 0) result.tensor = portion_of(portion, statement.tensor, axis);
  FOR_EACH (index, statement.indices) {
    PUSH(context, result.indices, *index == row ? portion->within : rewrite_index(&rewriter, *index));
  }
  for (int own = 0; own < statement.subscripts.count; own++)
    PUSH(context, result.subscripts,
         own == axis ? portion->within : rewrite(&rewriter, statement.subscripts.items[own]));
  result.value = rewrite(&rewriter, statement.value);
  result.condition = rewrite(&rewriter, statement.condition);
  PUSH(context, portion->statements, result);
}

static Node *share_of_sum(Portion *portion, Node *sum) {
  Graph *graph = portion->cut->graph;
  Node *index, *term = open_reducer(graph, sum, &index);
  if (cut_subscript_in(portion->cut, nodes_under(graph->context, term)) != index)
    return make_reducer(graph, OP_SUM, index, share_of_sum(portion, term), NULL);
  Rewriter rewriter = along(portion, index);
  term = rewrite(&rewriter, term);
  return make_reducer(graph, OP_SUM, portion->within, term, NULL);
}

static void add_sum(Portion *portion, const Statement *sum) {
  Cut *cut = portion->cut;
  Node *value = share_of_sum(portion, sum->value);
  Algebra algebra = {cut->program, cut->graph, cut->real, .statements = portion->statements};
  Statement addition = {
      sum->tensor, sum->indices, sum->indices, define_over(&algebra, "share", sum->indices, value), ADDS, NULL};
  portion->statements = algebra.statements;
  PUSH(cut->graph->context, portion->statements,
       rewrite_statement(&(Rewriter){.graph = cut->graph}, &addition));
}

// The tensors whose rows a pass needs.
static Map find_needed(const Cut *cut, int turn) {
  Context *context = cut->graph->context;
  Map needed = {0};
  for (const Task *task = cut->tasks.items + cut->tasks.count; task-- > cut->tasks.items;) {
    const Statement *statement = &task->statement;
    if (task->role == MAKES_ROWS ? !map_get(&needed, statement->tensor)
                                 : task->role == RUNS_WHOLE || task->turn != turn)
      continue;
    if (task->role == COPIES_ROWS) {
      map_visit(context, &needed, statement->tensor);
      continue;
    }
    Nodes nodes = statement_nodes(context, statement);
    FOR_EACH (read, nodes) {
      if ((*read)->op == OP_LOAD) map_visit(context, &needed, (*read)->tensor);
    }
  }
  return needed;
}

static Statements with_portion(Cut *cut, Statements earlier, int turn, Node *start, int64_t size) {
  Portion portion = {
      .cut = cut, .start = start, .size = make_parameter(cut->graph, size), .statements = earlier};
  Map needed = find_needed(cut, turn);
  FOR_EACH (task, cut->tasks) {
    Tensor *whole = task->statement.tensor;
    if (task->role == MAKES_ROWS ? !map_get(&needed, whole) : task->turn != turn) continue;
    if (task->role == MAKES_ROWS || task->role == ADDS_ROWS) add_statement(&portion, task->statement);
    if (task->role == SUMS_ROWS) add_sum(&portion, &task->statement);
    if (task->role == COPIES_ROWS)
      add_copy(&portion, portion_of(&portion, whole, cut_axis(cut, whole)), whole, cut_axis(cut, whole), false);
  }
  return portion.statements;
}

// Portions of about equal size, whose tensors fit the limit. 0 if not even one row does.
static int64_t rows_of_a_portion(const Cut *cut, double share) {
  double all = 0, largest = 0;
  FOR_EACH (task, cut->tasks) {
    const Statement *statement = &task->statement;
    if (task->role != MAKES_ROWS || statement->accumulates) continue;
    // Additions are made in float64.
    all += tensor_bytes(statement->tensor) * (statement->tensor->is_accumulated ? 2 : 1);
    largest = fmax(largest, tensor_bytes(statement->tensor));
  }
  int64_t most = (int64_t)((double)cut->rows * cut->limit * share / fmax(all, largest / SHARE_OF_ONE));
  int64_t multiple = most >= LEAST_ROUNDED_ROWS ? ROW_MULTIPLE : 1;
  return most ? round_up(divide_up(cut->rows, divide_up(cut->rows, most / multiple * multiple)), multiple) : 0;
}

static Statement start_of_total(Graph *graph, Statement sum) {
  sum.value = cast(graph, make_int(graph, 0), sum.tensor->type);
  sum.tensor->is_accumulated = true;
  if (sum.tensor->type == TYPE_REAL) sum.tensor->dtype = DTYPE_F64;
  return rewrite_statement(&(Rewriter){.graph = graph}, &sum);
}

static Statements with_pass(Cut *cut, Statements statements, int turn, int64_t size) {
  Graph *graph = cut->graph;
  int64_t rest = cut->rows % size;
  // The rest comes first, so that no kernel after the pass can join one that writes only a part of its tensor.
  if (rest) statements = with_portion(cut, statements, turn, make_parameter(graph, cut->rows - rest), rest);
  Tensor *counter = add_laid_out_tensor(cut->program, "start", TYPE_INT, (Nodes){0}, cut->real);
  counter->is_accumulated = counter->is_counter = true;
  PUSH(graph->context, statements, (Statement){.tensor = counter, .value = make_int(graph, 0)});
  statements = with_portion(cut, statements, turn, load_at(graph, counter, (Nodes){0}), size);
  PUSH(graph->context, statements,
       (Statement){.tensor = counter, .value = make_parameter(graph, size), .accumulates = ADDS});
  return statements;
}

static Statements arrange(Cut *cut, int64_t size) {
  Statements statements = {0};
  for (int turn = 0; turn <= cut->last_turn; turn++) {
    bool has_pass = false;
    FOR_EACH (task, cut->tasks) {
      if (task->turn != turn || task->role == MAKES_ROWS) continue;
      has_pass |= task->role != RUNS_WHOLE;
      if (task->role == RUNS_WHOLE) PUSH(cut->graph->context, statements, task->statement);
      if (task->role == SUMS_ROWS)
        PUSH(cut->graph->context, statements, start_of_total(cut->graph, task->statement));
    }
    if (has_pass) statements = with_pass(cut, statements, turn, size);
  }
  return statements;
}

Segments cut_into_portions(Program *program, Dtype real, double limit, double share, Statements *statements) {
  Tensor *largest = NULL;
  FOR_EACH (statement, *statements) {
    Tensor *tensor = statement->tensor;
    if (tensor->output < 0 && tensor_bytes(tensor) > (largest ? tensor_bytes(largest) : SHARE_OF_ONE * limit))
      largest = tensor;
  }
  for (int axis = 0; largest && axis < largest->rank; axis++) {
    Cut cut = {.program = program, .graph = program->graph, .real = real, .limit = limit};
    int64_t size = find_cut(&cut, *statements, largest, axis) && cut.last_turn < MOST_PASSES
                       ? rows_of_a_portion(&cut, share)
                       : 0;
    Statements arranged = size ? arrange(&cut, size) : (Statements){0};
    if (!size || cut.has_failed) continue;
    *statements = arranged;
    return (Segments){.count = cut.rows / size};
  }
  return (Segments){0};
}
