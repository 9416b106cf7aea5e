// How many rows a portion has, and the order of the passes.
#include "transform/portions/portions.h"

#include <math.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/lower.h"
#include "transform/portions/portion.h"

// The scheduler stores no larger tensor.
static const double SHARE_OF_ONE = 0.25;
// Whole tiles, where a portion has many.
enum { ROW_MULTIPLE = 128, LEAST_ROUNDED_ROWS = 8 * ROW_MULTIPLE };
// Each repeats statements, which takes long to compile.
enum { MOST_PASSES = 12 };

// The rows before, in and after the portions that share their statements.
typedef struct {
  int64_t head, size, count, tail;
  double unit;
} Division;

// Additions are made in float64.
static double stored_bytes(const Tensor *tensor) {
  return tensor_bytes(tensor) * (tensor->is_accumulated ? 2 : 1);
}

// Portions of about equal size, whose tensors fit the limit. There are none if no row does, or all do.
static Division even_division(const Cut *cut, Tasks tasks, double room) {
  double all = 0, largest = 0, unit = 1, rows = INFINITY;
  FOR_EACH (task, tasks) {
    const Tensor *tensor = task->statement.tensor;
    if (task->scale) unit = fmin(unit, task->scale);
    if (task->role != MAKES_ROWS || task->statement.accumulates) continue;
    const CutAxis *along = cut_axis(cut, tensor);
    rows = fmin(rows, (double)tensor->shape[along->axis] / along->scale);
    all += stored_bytes(tensor);
    largest = fmax(largest, tensor_bytes(tensor));
  }
  int64_t extent = (int64_t)(rows * unit),
          most = (int64_t)((double)extent * room / fmax(all, largest / SHARE_OF_ONE));
  if (!most || most >= extent) return (Division){0};
  int64_t multiple = most >= LEAST_ROUNDED_ROWS ? ROW_MULTIPLE : 1;
  int64_t size = round_up(divide_up(extent, divide_up(extent, most / multiple * multiple)), multiple);
  return (Division){0, size, extent / size, extent % size, unit};
}

// Both ends get statements of their own, for about half of a portion each.
static Division with_ends(Division division) {
  int64_t extent = division.count * division.size + division.tail;
  division.size = larger(1, smaller(division.size, extent / 2));
  division.count = extent / division.size - 1;
  division.head = (extent - division.count * division.size) / 2;
  division.tail = extent - division.count * division.size - division.head;
  if (!division.head) division.count = 0;
  return division;
}

static Statement start_of_total(Graph *graph, Statement sum) {
  sum.value = cast(graph, make_int(graph, 0), sum.tensor->type);
  sum.tensor->is_accumulated = true;
  if (sum.tensor->type == TYPE_REAL) sum.tensor->dtype = DTYPE_F64;
  return rewrite_statement(&(Rewriter){.graph = graph}, &sum);
}

typedef struct {
  Cut *cut;
  Task *task;
  Nodes indices; // the portion, and those of the task
} Joiner;

static Node *read_of_part(Op op, void *state) {
  const Joiner *joiner = state;
  Cut *cut = joiner->cut;
  Nodes extents = {0};
  FOR_EACH (index, joiner->indices) {
    PUSH(cut->graph->context, extents, (*index)->high);
  }
  Type type = op_gives_position(op) ? TYPE_INT : joiner->task->statement.value->args[ARG_BODY]->type;
  Tensor *part = add_laid_out_tensor(cut->program, "parts", type, extents, cut->real);
  part->stays_stored = true;
  PUSH(cut->graph->context, joiner->task->parts, part);
  return load_at(cut->graph, part, joiner->indices);
}

// Gives the task its parts, and returns the statement that follows the pass.
static Statement joined_parts(Cut *cut, Task *task, int64_t portions) {
  Context *context = cut->graph->context;
  Statement result = task->statement;
  Node *part = counting(cut->graph, "portion", portions);
  task->parts = (Tensors){0};
  result.value = join_parts(cut->graph, result.value->op, part, read_of_part,
                            &(Joiner){cut, task, nodes_joined(context, just(context, part), result.indices)});
  return rewrite_statement(&(Rewriter){.graph = cut->graph}, &result);
}

// The ends come first, so that no kernel after the pass can join one that writes only a part of its tensor.
static bool add_pass(Cut *cut, Tasks tasks, int turn, Division division, Statements *statements) {
  Graph *graph = cut->graph;
  int64_t head = division.head, end = head + division.count * division.size;
  Node *zero = make_int(graph, 0);
  Placement first = {0, head, 1, false, division.tail, zero, zero, division.unit};
  Placement last = {end,
                    division.tail,
                    1,
                    true,
                    0,
                    make_parameter(graph, end),
                    make_parameter(graph, division.count + (head > 0)),
                    division.unit};
  if ((head && !add_portion(cut, tasks, turn, first, statements)) ||
      (division.tail && !add_portion(cut, tasks, turn, last, statements)))
    return false;
  Tensor *counter = add_laid_out_tensor(cut->program, "start", TYPE_INT, (Nodes){0}, cut->real);
  counter->is_accumulated = counter->is_counter = true;
  PUSH(graph->context, *statements, (Statement){.tensor = counter, .value = make_parameter(graph, head)});
  Node *start = load_at(graph, counter, (Nodes){0}), *size = make_parameter(graph, division.size);
  // The head is shorter than a portion.
  Node *number = BINARY(int_offset(graph, int_combine(graph, start, 1, size), -1), FLOOR_DIV, size);
  Placement middle = {head, division.size, division.count, false, division.tail, start, number, division.unit};
  if (!add_portion(cut, tasks, turn, middle, statements)) return false;
  PUSH(graph->context, *statements, (Statement){.tensor = counter, .value = size, .accumulates = ADDS});
  return true;
}

// Empty if the portions cannot lie so.
static Statements arrange(Cut *cut, Tasks tasks, Division division) {
  Context *context = cut->graph->context;
  Statements statements = {0};
  int turns = 0;
  FOR_EACH (task, tasks) {
    turns = (int)larger(turns, task->turn + 1);
  }
  for (int turn = 0; turn < turns && turns <= MOST_PASSES && division.count; turn++) {
    Statements after = {0};
    bool has_pass = false;
    FOR_EACH (task, tasks) {
      if (task->turn != turn || task->role == MAKES_ROWS) continue;
      has_pass |= task->role != RUNS_WHOLE;
      task->statement.tensor->stays_stored |= task->role == COPIES_ROWS;
      if (task->role == RUNS_WHOLE) PUSH(context, statements, task->statement);
      if (task->role == SUMS_ROWS || task->role == PICKS_ROWS)
        PUSH(context, statements, start_of_total(cut->graph, task->statement));
      if (task->role == REDUCES_ROWS)
        PUSH(context, after,
             joined_parts(cut, task, (division.head > 0) + division.count + (division.tail > 0)));
    }
    if (has_pass && !add_pass(cut, tasks, turn, division, &statements)) return (Statements){0};
    FOR_EACH (statement, after) {
      PUSH(context, statements, *statement);
    }
  }
  return statements;
}

static double bytes_of_small_tensors(const Cut *cut, Statements statements) {
  double bytes = 0;
  FOR_EACH (statement, statements) {
    const Tensor *tensor = statement->tensor;
    if (tensor->output < 0 && !statement->accumulates && !is_large(cut, tensor)) bytes += stored_bytes(tensor);
  }
  return bytes;
}

Segments cut_into_portions(Program *program, Dtype real, Portioning how, Statements *statements) {
  Tensor *largest = NULL;
  double all = 0;
  FOR_EACH (statement, *statements) {
    Tensor *tensor = statement->tensor;
    if (tensor->output >= 0 || statement->accumulates) continue;
    all += stored_bytes(tensor);
    if (!largest || tensor_bytes(tensor) > tensor_bytes(largest)) largest = tensor;
  }
  if (!largest || how.axis >= largest->rank ||
      fmax(all, stored_bytes(largest) / SHARE_OF_ONE) <= how.limit * how.share)
    return (Segments){0};
  Cut cut = {.program = program, .graph = program->graph, .real = real, .most_bytes = SHARE_OF_ONE * how.limit};
  cut.small_bytes = fmin(cut.most_bytes, tensor_bytes(largest)) / 4;
  while (bytes_of_small_tensors(&cut, *statements) > how.limit / 2) cut.small_bytes /= 2;
  cut_along(&cut, largest, (CutAxis){how.axis, 1});
  follow_the_cut(&cut, *statements);
  Tasks tasks = plan_tasks(&cut, *statements);
  Division division = tasks.count ? even_division(&cut, tasks, how.limit * how.share) : (Division){0};
  if (!division.count) return (Segments){0};
  Statements arranged = arrange(&cut, tasks, division);
  if (!arranged.count) arranged = arrange(&cut, tasks, division = with_ends(division));
  if (!arranged.count) return (Segments){0};
  *statements = arranged;
  return (Segments){.count = division.count};
}
