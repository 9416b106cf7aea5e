// The tasks are first taken backwards. Each loop along the cut is counted from the start of the portion, and
// each read widens the span of rows that its tensor has to hold. Then they are taken forwards, and the spans
// become tensors.
#include "transform/portions/portion.h"

#include <math.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/lower.h"

// The rows from `scale * start + least` to `scale * start + most`.
typedef struct {
  int64_t scale, least, most;
  Tensor *part;
} Span;

typedef struct {
  Cut *cut;
  Graph *graph;
  Placement placement;
  Node *start; // an index over the starts of the placement
  Map spans;   // by the place of the stride of the axis
  Nodes sizes; // so that equal ones are one node
  Statements *statements;
  bool has_failed;
} Portion;

static int64_t whole_scale(const Portion *portion, double scale) {
  return llround(scale / portion->placement.unit);
}

static Node *size_of(Portion *portion, Span span) {
  FOR_EACH (size, portion->sizes) {
    if ((*size)->value.integer == span.most - span.least + 1) return *size;
  }
  Node *size = make_parameter(portion->graph, span.most - span.least + 1);
  PUSH(portion->graph->context, portion->sizes, size);
  return size;
}

static Node *first_row(const Portion *portion, Span span) {
  return int_combine(portion->graph, make_int(portion->graph, span.least), span.scale, portion->start);
}

// False if the node has no bounds.
static bool find_span(const Portion *portion, Node *node, int64_t scale, Span *span) {
  Interval rows = interval_of(portion->graph, int_combine(portion->graph, node, -scale, portion->start));
  if (!isfinite(rows.most - rows.least)) return false;
  *span = (Span){scale, (int64_t)rows.least, (int64_t)rows.most, NULL};
  return true;
}

// The part of the span that lies within the axis for every start.
static Span within_axis(const Portion *portion, Span span, int64_t extent) {
  span.least = larger(span.least, -span.scale * portion->start->low->value.integer);
  span.most = smaller(span.most, extent - 1 - span.scale * (portion->start->high->value.integer - 1));
  return span;
}

static bool covers(Span outer, Span inner) {
  return outer.scale == inner.scale && outer.least <= inner.least && inner.most <= outer.most;
}

// Only a single portion may meet an end of the axis.
static Span clipped(Portion *portion, Span span, int64_t extent) {
  Span kept = within_axis(portion, span, extent);
  portion->has_failed |= kept.most < kept.least || (portion->placement.count > 1 && !covers(kept, span));
  return kept;
}

// The rows that no other portion has.
static Span own_span(Portion *portion, double scale, int64_t extent) {
  const Placement *placement = &portion->placement;
  int64_t steps = whole_scale(portion, scale), end = placement->first + placement->count * placement->size;
  Span span = {steps, 0, (placement->is_last ? extent - steps * placement->first : steps * placement->size) - 1,
               NULL};
  portion->has_failed |= span.most < 0 || (!placement->is_last &&
                                           (placement->tail ? steps * end > extent : steps * end != extent));
  return span;
}

static Span *span_of(const Portion *portion, const Tensor *tensor, int axis) {
  return map_get(&portion->spans, &tensor->strides[axis]);
}

static void widen(Portion *portion, const Tensor *tensor, int axis, Span needed) {
  Span *span = span_of(portion, tensor, axis);
  if (!span) {
    *(span = NEW(portion->graph->context, Span, 1)) = needed;
    map_put(portion->graph->context, &portion->spans, &tensor->strides[axis], span);
  }
  if (span->scale != needed.scale) return;
  span->least = smaller(span->least, needed.least);
  span->most = larger(span->most, needed.most);
}

static int64_t factor_of(Graph *graph, Node *node, const Node *index) {
  Linear sum = linear_of(graph, node);
  FOR_EACH (term, sum.terms) {
    if (term->atom == index) return term->factor;
  }
  return 0;
}

// A tensor that is not cut has the rows copied that lie near the portion. Others are read in place.
static bool is_near(const Portion *portion, const Tensor *tensor, int axis, Node *subscript, Span *span) {
  int64_t scale = factor_of(portion->graph, subscript, portion->start), reach = scale * portion->placement.size;
  return scale > 0 && find_span(portion, subscript, scale, span) &&
         covers(within_axis(portion, (Span){scale, -reach, 2 * reach, NULL}, tensor->shape[axis]), *span);
}

static void note_access(Portion *portion, Tensor *tensor, Node *const *subscripts) {
  const CutAxis *along = cut_axis(portion->cut, tensor);
  Span span;
  for (int axis = 0; !along && axis < tensor->rank; axis++)
    if (is_near(portion, tensor, axis, subscripts[axis], &span)) widen(portion, tensor, axis, span);
  if (!along) return;
  if (find_span(portion, without_safety(subscripts[along->axis]), whole_scale(portion, along->scale), &span))
    widen(portion, tensor, along->axis, clipped(portion, span, tensor->shape[along->axis]));
  else
    portion->has_failed = true;
}

// An index like that one. If its range moves with the start, it is counted from there.
static Node *shifted_index(Rewriter *rewriter, Node *index) {
  Portion *portion = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *low = rewrite(rewriter, index->low), *high = rewrite(rewriter, index->high);
  int64_t scale = factor_of(graph, low, portion->start);
  Span span;
  bool moves =
      scale && scale == factor_of(graph, high, portion->start) && find_span(portion, low, scale, &span);
  Node *base = moves ? first_row(portion, span) : NULL;
  Node *own =
      base ? make_index(graph, index->name, int_subtract(graph, low, base), int_subtract(graph, high, base))
           : make_index(graph, index->name, low, high);
  map_put(graph->context, &rewriter->done, index, base ? int_combine(graph, base, 1, own) : own);
  return own;
}

static Node *index_over(Rewriter *rewriter, Node *row, Span span) {
  Graph *graph = rewriter->graph;
  Node *own = make_index(graph, row->name, make_int(graph, 0), size_of(rewriter->state, span));
  map_put(graph->context, &rewriter->done, row, int_combine(graph, first_row(rewriter->state, span), 1, own));
  return own;
}

// The reducer over `own`, which stands for `index`. A position still counts from the start of the axis.
static Node *reduced_over(Rewriter *rewriter, Op op, Node *index, Node *own, Node *term, Node *rank) {
  Graph *graph = rewriter->graph;
  Node *result = make_reducer(graph, op, own, rewrite(rewriter, term), rewrite(rewriter, rank));
  return op_gives_position(op) ? substitute_one(graph, rewrite(rewriter, index), own, result) : result;
}

static Node *shifted(Rewriter *rewriter, Node *original) {
  Portion *portion = rewriter->state;
  Node *index;
  if (op_is_reducer(original->op)) {
    Node *term = open_reducer(rewriter->graph, original, &index);
    return reduced_over(rewriter, original->op, index, shifted_index(rewriter, index), term,
                        reducer_rank(original));
  }
  Node *node = rewrite_arguments(rewriter, original);
  if (node->op == OP_LOAD) note_access(portion, node->tensor, node->args);
  // Away from the ends, the tests for those fall away.
  bool is_place = node->type != TYPE_REAL && !node->has_load && depends_on(node, portion->start);
  return is_place ? within_ranges(rewriter->graph, node) : node;
}

// The statement for a span of its loop along the cut, which may be NULL.
static Statement shifted_statement(Portion *portion, const Statement *statement, Node *row, Span span) {
  Context *context = portion->graph->context;
  Rewriter rewriter = {portion->graph, shifted, portion, {0}};
  Statement result = {.tensor = statement->tensor, .accumulates = statement->accumulates};
  FOR_EACH (index, statement->indices) {
    PUSH(context, result.indices,
         row && *index == row ? index_over(&rewriter, row, span) : shifted_index(&rewriter, *index));
  }
  FOR_EACH (subscript, statement->subscripts) {
    PUSH(context, result.subscripts, rewrite(&rewriter, *subscript));
  }
  result.value = rewrite(&rewriter, statement->value);
  result.condition = rewrite(&rewriter, statement->condition);
  return result;
}

// Makes the statement count only where the place lies in the span, and returns a safe subscript for that.
static Node *only_within(Portion *portion, Statement *statement, Node *place, Span span) {
  Graph *graph = portion->graph;
  Node *low = first_row(portion, span), *high = int_combine(graph, low, 1, size_of(portion, span));
  Node *inside = BINARY(BINARY(low, LE, place), AND, BINARY(place, LT, high));
  statement->condition = statement->condition ? BINARY(statement->condition, AND, inside) : inside;
  return safe_subscript(graph, place, high);
}

// The steps of the loop whose targets may lie in the span.
static Span sources_of(Portion *portion, Node *target, Node *row, Span targets) {
  int64_t factor = factor_of(portion->graph, target, row);
  Span rest;
  if (factor <= 0 || targets.scale % factor ||
      !find_span(portion, int_combine(portion->graph, target, -factor, row), 0, &rest)) {
    portion->has_failed = true;
    return targets;
  }
  Span span = {targets.scale / factor, (int64_t)ceil((double)(targets.least - rest.most) / (double)factor),
               (int64_t)floor((double)(targets.most - rest.least) / (double)factor), NULL};
  return clipped(portion, span, known_size(row));
}

static Statement rows_needed(Portion *portion, const Statement *statement, int axis, Span needed) {
  Node *row = loop_of_statement(portion->cut, statement).index;
  Span span =
      row ? sources_of(portion, without_safety(statement->subscripts.items[axis]), row, needed) : needed;
  Statement result = shifted_statement(portion, statement, row, span);
  Node **targets = result.subscripts.items;
  if (row)
    note_access(portion, result.tensor, targets);
  else if (targets)
    targets[axis] = only_within(portion, &result, targets[axis], needed);
  return result;
}

static Statement picked_rows(Portion *portion, Statement pick) {
  Node *read = pick.value;
  const CutAxis *along = cut_axis(portion->cut, read->tensor);
  Span span = own_span(portion, along->scale, read->tensor->shape[along->axis]);
  Nodes subscripts = nodes_without(portion->graph->context, (Nodes){read->args, read->count, 0}, NULL);
  subscripts.items[along->axis] = only_within(portion, &pick, subscripts.items[along->axis], span);
  pick.value = load_at(portion->graph, read->tensor, subscripts);
  pick.accumulates = ADDS;
  widen(portion, read->tensor, along->axis, span);
  return pick;
}

// The task's reducer over the rows of the portion, as one of that kind.
static Node *share_of(Portion *portion, const Task *task, Node *reducer, Op op) {
  Graph *graph = portion->graph;
  Context *context = graph->context;
  Node *index, *term = open_reducer(graph, reducer, &index);
  if (!loop_among(portion->cut, just(context, index), cut_reads(portion->cut, just(context, term))).index)
    return make_reducer(graph, op, index, share_of(portion, task, term, op), NULL);
  Rewriter rewriter = {graph, shifted, portion, {0}};
  Node *own = index_over(&rewriter, index, own_span(portion, task->scale, known_size(index)));
  return reduced_over(&rewriter, op, index, own, term, NULL);
}

// Adds the task's statements, the last one first.
static void shift_task(Portion *portion, const Task *task, Tasks *tasks) {
  Graph *graph = portion->graph;
  Task result = *task;
  const Statement *statement = &task->statement;
  if (task->role == MAKES_ROWS) {
    int axis = cut_axis(portion->cut, statement->tensor)->axis;
    const Span *needed = span_of(portion, statement->tensor, axis);
    if (!needed) return;
    result.statement = rows_needed(portion, statement, axis, *needed);
  } else if (task->role == PICKS_ROWS) {
    result.statement = picked_rows(portion, *statement);
  } else if (task->role == SUMS_ROWS) {
    Algebra algebra = {portion->cut->program, graph, portion->cut->real, .statements = {0}};
    result.statement.value =
        define_over(&algebra, "share", statement->indices, share_of(portion, task, statement->value, OP_SUM));
    result.statement.accumulates = ADDS;
    PUSH(graph->context, *tasks, result);
    result.statement = algebra.statements.items[0];
  } else if (task->role == REDUCES_ROWS) {
    Op op = statement->value->op;
    result.statement.subscripts =
        nodes_joined(graph->context, just(graph->context, portion->placement.number), statement->indices);
    FOR_EACH (part, task->parts) {
      result.statement.tensor = *part;
      result.statement.value = share_of(portion, task, statement->value, op);
      PUSH(graph->context, *tasks, result);
      op = op == OP_ARGMIN ? OP_MINIMUM : OP_MAXIMUM;
    }
    return;
  } else {
    Node *row = loop_of_statement(portion->cut, statement).index;
    portion->has_failed |= !row;
    if (row)
      result.statement =
          shifted_statement(portion, statement, row, own_span(portion, task->scale, known_size(row)));
  }
  PUSH(graph->context, *tasks, result);
}

static void add_statement(Portion *portion, Statement statement) {
  Graph *graph = portion->graph;
  Rewriter placer = {.graph = graph};
  map_put(graph->context, &placer.done, portion->start, portion->placement.start);
  statement = rewrite_statement(&placer, &statement);
  statement.value = simplify(graph, statement.value);
  PUSH(graph->context, *portion->statements, statement);
}

// A tensor that is not made in portions is copied, when it is first asked for.
static Tensor *part_of(Portion *portion, Tensor *whole, int axis, Span *span) {
  Graph *graph = portion->graph;
  if (span->part) return span->part;
  Nodes extents = {0};
  for (int own = 0; own < whole->rank; own++)
    PUSH(graph->context, extents, own == axis ? size_of(portion, *span) : tensor_extent(graph, whole, own));
  Tensor *part = span->part =
      add_laid_out_tensor(portion->cut->program, whole->name, whole->type, extents, portion->cut->real);
  part->is_logsumexp = whole->is_logsumexp;
  if (cut_axis(portion->cut, whole)) {
    part->is_accumulated = whole->is_accumulated;
    part->stays_stored = whole->stays_stored;
    part->prefers_storage = whole->prefers_storage;
    return part;
  }
  Nodes indices = indices_of_axes(graph, part), places = nodes_without(graph->context, indices, NULL);
  places.items[axis] = int_combine(graph, first_row(portion, *span), 1, indices.items[axis]);
  part->stays_stored = true;
  add_statement(portion, (Statement){part, indices, indices, load_at(graph, whole, places), DEFINES, NULL});
  return part;
}

// The same element in the span that holds it, if one does.
static Node *in_its_span(Portion *portion, Node *access) {
  Graph *graph = portion->graph;
  Tensor *whole = access->tensor;
  for (int axis = 0; axis < whole->rank; axis++) {
    Span *span = span_of(portion, whole, axis), own;
    Node *subscript = access->args[axis];
    if (!span || (!cut_axis(portion->cut, whole) &&
                  !(is_near(portion, whole, axis, subscript, &own) && covers(*span, own))))
      continue;
    Node *row = int_subtract(graph, without_safety(subscript), first_row(portion, *span));
    Nodes subscripts = nodes_without(graph->context, (Nodes){access->args, access->count, 0}, NULL);
    subscripts.items[axis] =
        without_safety(subscript) == subscript ? row : safe_subscript(graph, row, size_of(portion, *span));
    return load_at(graph, part_of(portion, whole, axis, span), subscripts);
  }
  return access;
}

static Node *relocated(Rewriter *rewriter, Node *original) {
  Node *node = rewrite_arguments(rewriter, original);
  return node->op == OP_LOAD ? in_its_span(rewriter->state, node) : node;
}

bool add_portion(Cut *cut, Tasks tasks, int turn, Placement placement, Statements *statements) {
  Graph *graph = cut->graph;
  Portion portion = {.cut = cut, .graph = graph, .placement = placement, .statements = statements};
  portion.start = make_index(graph, "start", make_int(graph, placement.first),
                             make_int(graph, placement.first + (placement.count - 1) * placement.size + 1));
  Tasks backwards = {0};
  for (const Task *task = tasks.items + tasks.count; task-- > tasks.items && !portion.has_failed;)
    if (task->role == MAKES_ROWS || (task->role != RUNS_WHOLE && task->turn == turn))
      shift_task(&portion, task, &backwards);
  for (const Task *task = backwards.items + backwards.count; task-- > backwards.items && !portion.has_failed;) {
    Statement statement = rewrite_statement(&(Rewriter){graph, relocated, &portion, {0}}, &task->statement);
    if (task->role == MAKES_ROWS) {
      Node *target = in_its_span(&portion, load_at(graph, statement.tensor, statement.subscripts));
      statement.tensor = target->tensor;
      statement.subscripts = nodes_without(graph->context, (Nodes){target->args, target->count, 0}, NULL);
    }
    add_statement(&portion, statement);
  }
  return !portion.has_failed;
}
