// Jobs become passes over the segments, and the statements between those.
#include "ir/interval.h"
#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/segments/streams.h"

typedef struct {
  Statements before; // they run once
  Map leading;       // the jobs that it is there for
  bool has_direction, is_reverse;
} Pass;

// The first pass in which a tensor is there, and for one that is stored, the first that may add into it.
typedef struct {
  int ready, defined;
} Turns;

typedef struct {
  Segmenter *segmenter;
  Graph *graph;
  LIST(Pass *) passes;
  Map turns; // by tensor
  // Of the pass at hand.
  Map buffers; // by tensor
  Node *number, *start;
  Statements statements;
} Arranger;

static Pass *pass_at(Arranger *arranger, int number) {
  Context *context = arranger->graph->context;
  while (arranger->passes.count <= number) PUSH(context, arranger->passes, NEW(context, Pass, 1));
  return arranger->passes.items[number];
}

static Turns *turns_of(Arranger *arranger, const Tensor *tensor) {
  Context *context = arranger->graph->context;
  if (!map_get(&arranger->turns, tensor)) map_put(context, &arranger->turns, tensor, NEW(context, Turns, 1));
  return map_get(&arranger->turns, tensor);
}

static Nodes nodes_of(Context *context, const Job *job) {
  Statement all = job->statement;
  all.indices = nodes_joined(context, all.indices, job->summed);
  return statement_nodes(context, &all);
}

// Moves `block`, which starts empty, to the next whole scan or else the next job. False after the last.
static bool next_jobs(Jobs all, Jobs *block) {
  Job *first = block->items ? block->items + block->count : all.items, *end = all.items + all.count;
  if (first == end) return false;
  int number = first->statement.tensor->scan.number, count = 1;
  while (number && first + count < end && first[count].statement.tensor->scan.number == number) count++;
  *block = (Jobs){first, count, count};
  return true;
}

static int64_t shift_of(Graph *graph, const Stream *stream, const Node *read, Node *time) {
  return int_subtract(graph, read->args[stream->axis], time)->value.integer;
}

// A step that its scan has yet to take may lie in the next segment, and so needs the scan's pass to be over.
static bool reads_ahead(const Arranger *arranger, const Job *job, const Node *read) {
  const Stream *stream = stream_of(arranger->segmenter, read, job->statement.tensor);
  int64_t shift = stream ? shift_of(arranger->graph, stream, read, job->time) : 0;
  return read->tensor->scan.is_reverse ? shift < 0 : shift > 0;
}

static int first_turn(Arranger *arranger, Jobs block) {
  int turn = 0;
  FOR_EACH (job, block) {
    Nodes nodes = nodes_of(arranger->graph->context, job);
    turn = (int)larger(turn, turns_of(arranger, job->statement.tensor)->defined);
    FOR_EACH (read, nodes) {
      if ((*read)->op == OP_LOAD)
        turn =
            (int)larger(turn, turns_of(arranger, (*read)->tensor)->ready + reads_ahead(arranger, job, *read));
    }
  }
  return turn;
}

static void add_zeros(Arranger *arranger, Pass *pass, Tensor *tensor) {
  Nodes indices = indices_of_axes(arranger->graph, tensor);
  PUSH(arranger->graph->context, pass->before,
       (Statement){tensor, indices, indices, make_int(arranger->graph, 0), DEFINES, NULL});
  tensor->is_accumulated = true;
}

// A dense tensor like the stream's, but for the number of its steps.
static Tensor *add_steps_of(const Arranger *arranger, const Stream *stream, int64_t steps) {
  const Tensor *model = stream->tensor;
  Tensor *tensor = program_add_tensor(arranger->segmenter->program, model->name, model->type, model->rank);
  for (int axis = 0; axis < model->rank; axis++)
    tensor->extents[axis] =
        axis == stream->axis ? make_parameter(arranger->graph, steps) : model->extents[axis];
  tensor->padded_axes = model->padded_axes | 1U << stream->axis;
  tensor_lay_out(tensor, arranger->segmenter->real);
  return tensor;
}

// The first pass from `turn` on that can go the scan's way.
static int turn_of_scan(Arranger *arranger, int turn, bool is_reverse) {
  while (pass_at(arranger, turn)->has_direction && pass_at(arranger, turn)->is_reverse != is_reverse) turn++;
  pass_at(arranger, turn)->has_direction = true;
  pass_at(arranger, turn)->is_reverse = is_reverse;
  return turn;
}

static void place(Arranger *arranger, Jobs block) {
  const Segmenter *segmenter = arranger->segmenter;
  const ScanPlace *scan = &block.items->statement.tensor->scan;
  int turn = first_turn(arranger, block);
  if (scan->number && block.items->time) turn = turn_of_scan(arranger, turn, scan->is_reverse);
  Pass *pass = pass_at(arranger, turn);
  FOR_EACH (job, block) {
    Tensor *tensor = job->statement.tensor;
    Stream *stream = map_get(&segmenter->streams, tensor);
    bool is_stored = job->time && (!stream || stream->is_whole);
    Turns *turns = turns_of(arranger, tensor);
    turns->ready = (int)larger(turns->ready, turn + is_stored);
    if (!job->time) PUSH(arranger->graph->context, pass->before, job->statement);
    if (is_stored || (job->time && scan->number)) map_visit(arranger->graph->context, &pass->leading, job);
    if (job->statement.accumulates) continue;
    turns->defined = turn;
    if (is_stored) add_zeros(arranger, pass, tensor);
    for (int side = 0; stream && side < 2; side++) {
      Ends *ends = &stream->ends[side];
      if (!ends->reach) continue;
      ends->tensor = add_steps_of(arranger, stream, ends->reach * segmenter->count);
      add_zeros(arranger, pass, ends->tensor);
    }
  }
}

// A job in the segment at hand.
typedef struct {
  const Arranger *arranger;
  const Tensor *reader;
  Node *time; // the job's own
} Visit;

// `exists`: the read is known to be in bounds wherever it counts.
static Node *read_of_segment(Rewriter *rewriter, const Stream *stream, Node *read, bool exists) {
  const Visit *visit = rewriter->state;
  const Arranger *arranger = visit->arranger;
  Graph *graph = rewriter->graph;
  Nodes subscripts = {NEW(graph->context, Node *, read->count), read->count, read->count};
  for (int axis = 0; axis < read->count; axis++) subscripts.items[axis] = rewrite(rewriter, read->args[axis]);
  Node **place = &subscripts.items[stream->axis], *time = *place, *zero = make_int(graph, 0);
  Node *steps = tensor_extent_at(graph, read->tensor, stream->axis, subscripts.items);
  Tensor *buffer = map_get(&arranger->buffers, read->tensor);
  Node *within = *place = int_subtract(graph, time, arranger->start), *length = buffer->extents[stream->axis];
  Node *own = load_at(graph, buffer, subscripts);
  int64_t shift = shift_of(graph, stream, read, visit->time);
  if (!shift) return own;
  const Ends *ends = &stream->ends[shift > 0];
  Node *is_own =
      shift > 0 ? make_binary(graph, OP_LT, within, length) : make_binary(graph, OP_LE, zero, within);
  *place = int_combine(graph, within, ends->reach, arranger->number);
  if (shift > 0) *place = int_offset(graph, int_subtract(graph, *place, length), ends->reach);
  if (!exists) {
    Node *is_inside =
        shift > 0 ? make_binary(graph, OP_LT, time, steps) : make_binary(graph, OP_LE, zero, time);
    is_own = make_binary(graph, OP_AND, is_own, is_inside);
    *place = make_ifelse(graph, is_inside, *place, make_int(graph, -1));
  }
  return make_ifelse(graph, is_own, own, load_at(graph, ends->tensor, subscripts));
}

static Node *in_segment(Rewriter *rewriter, Node *node) {
  const Visit *visit = rewriter->state;
  Node *earlier = earlier_step_in(rewriter->graph, node), *read = earlier ? earlier : node;
  const Stream *stream = stream_of(visit->arranger->segmenter, read, visit->reader);
  if (!stream) return rewrite_arguments(rewriter, node);
  Node *value = read_of_segment(rewriter, stream, read,
                                earlier || reads_state(read, visit->reader) ||
                                    is_padded_axis(read->tensor, stream->axis));
  return earlier ? make_ifelse(rewriter->graph, rewrite(rewriter, node->args[0]), value,
                               rewrite(rewriter, node->args[2]))
                 : value;
}

// The index of the steps in the segment, in place of the time. `inside` tells which of them the job has.
static Node *enter_segment(Rewriter *rewriter, Node *length, bool is_narrowed, Node **inside) {
  const Visit *visit = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *start = visit->arranger->start, *zero = make_int(graph, 0);
  Node *low = rewrite(rewriter, visit->time->low), *high = rewrite(rewriter, visit->time->high);
  Node *step = is_narrowed ? make_index(graph, visit->time->name,
                                        int_extreme(graph, OP_MAX, zero, int_subtract(graph, low, start)),
                                        int_extreme(graph, OP_MIN, length, int_subtract(graph, high, start)))
                           : make_index(graph, visit->time->name, zero, length);
  Node *time = int_combine(graph, step, 1, start);
  map_put(graph->context, &rewriter->done, visit->time, time);
  *inside =
      make_binary(graph, OP_AND, make_binary(graph, OP_LE, low, time), make_binary(graph, OP_LT, time, high));
  return step;
}

// An index whose range depends on the time has none outside the job's steps.
static Node *index_within(Rewriter *rewriter, Node *old, Node *inside) {
  const Visit *visit = rewriter->state;
  Graph *graph = rewriter->graph;
  Nodes needed = indices_needed(graph->context, just(graph->context, old));
  if (nodes_find(&needed, visit->time) < 0) return rewrite_index(rewriter, old);
  Node *zero = make_int(graph, 0);
  Node *index = make_index(graph, old->name, make_ifelse(graph, inside, rewrite(rewriter, old->low), zero),
                           make_ifelse(graph, inside, rewrite(rewriter, old->high), zero));
  map_put(graph->context, &rewriter->done, old, index);
  return index;
}

// A sum that is stored before it is added can take any strategy.
static Node *stored_first(Arranger *arranger, const Statement *addition) {
  Graph *graph = arranger->graph;
  Node *value = addition->condition
                    ? make_ifelse(graph, addition->condition, addition->value, make_int(graph, 0))
                    : addition->value;
  Statement part = make_definition(arranger->segmenter->program, "part", addition->indices, value);
  tensor_lay_out(part.tensor, arranger->segmenter->real);
  part.tensor->stays_stored = true;
  PUSH(graph->context, arranger->statements, part);
  return load_at(graph, part.tensor, addition->indices);
}

static void add_job(Arranger *arranger, const Job *job, Tensor *buffer, int time_axis) {
  Graph *graph = arranger->graph;
  const Statement *original = &job->statement;
  Rewriter rewriter = {graph, in_segment, &(Visit){arranger, original->tensor, job->time}, {0}};
  Nodes old = nodes_joined(graph->context, original->indices, job->summed), indices = {0};
  Node *length = buffer ? buffer->extents[time_axis] : make_parameter(graph, arranger->segmenter->length);
  Node *inside = NULL, *step = NULL;
  bool is_short =
      !is_constant(job->time->low, 0) || 2 * index_size(graph, job->time) < (double)arranger->segmenter->length;
  FOR_EACH (index, old) {
    if (*index == job->time) step = enter_segment(&rewriter, length, !buffer && is_short, &inside);
    PUSH(graph->context, indices, *index == job->time ? step : index_within(&rewriter, *index, inside));
  }
  Statement statement = *original;
  statement.indices = (Nodes){0};
  statement = rewrite_statement(&rewriter, &statement);
  if (!buffer && !statement.accumulates) statement.accumulates = ADDS;
  if (buffer) {
    statement.tensor = buffer;
    statement.subscripts.items[time_axis] = step;
  }
  if (job->summed.count || !statement.accumulates)
    statement.value = make_ifelse(graph, inside, statement.value, make_int(graph, 0));
  else
    statement.condition =
        statement.condition ? make_binary(graph, OP_AND, inside, statement.condition) : inside;
  for (; indices.items && indices.count > original->indices.count; indices.count--)
    statement.value = make_reducer(graph, OP_SUM, indices.items[indices.count - 1], statement.value, NULL);
  statement.indices = indices;
  if (job->summed.count) statement.value = stored_first(arranger, &statement);
  PUSH(graph->context, arranger->statements, statement);
}

// `are_first`: they are the first steps of each segment, and not the last.
static void keep_ends(Arranger *arranger, const Stream *stream, bool are_first) {
  Graph *graph = arranger->graph;
  const Ends *ends = &stream->ends[are_first];
  Tensor *buffer = map_get(&arranger->buffers, stream->tensor);
  Nodes from = indices_of_axes(graph, buffer), to = nodes_without(graph->context, from, NULL);
  Nodes indices = nodes_without(graph->context, from, from.items[stream->axis]);
  Node *step = make_int(graph, 0);
  if (ends->reach > 1) {
    step = make_index(graph, "t", step, make_int(graph, ends->reach));
    PUSH(graph->context, indices, step);
  }
  to.items[stream->axis] = int_combine(graph, step, ends->reach, arranger->number);
  from.items[stream->axis] =
      are_first ? step
                : int_combine(graph, int_offset(graph, step, -ends->reach), 1, buffer->extents[stream->axis]);
  PUSH(graph->context, arranger->statements,
       (Statement){ends->tensor, indices, to, load_at(graph, buffer, from), ADDS, NULL});
}

// What outlives the segment.
static void add_copies(Arranger *arranger, const Stream *stream) {
  for (int side = 0; side < 2; side++)
    if (stream->ends[side].reach) keep_ends(arranger, stream, side);
  if (!stream->is_whole) return;
  Nodes indices = indices_of_axes(arranger->graph, stream->tensor);
  Statement copy = {stream->tensor, indices, indices, load_at(arranger->graph, stream->tensor, indices),
                    false,          NULL};
  add_job(arranger, &(Job){.statement = copy, .time = indices.items[stream->axis]}, NULL, 0);
}

// The streams that the pass computes, as a set.
static Map find_needed(const Arranger *arranger, const Pass *pass) {
  const Segmenter *segmenter = arranger->segmenter;
  Context *context = arranger->graph->context;
  Map needed = {0};
  // In a scan, a statement also reads those below it.
  for (size_t known = SIZE_MAX; known != needed.count;) {
    known = needed.count;
    for (int i = segmenter->jobs.count - 1; i >= 0; i--) {
      const Job *job = &segmenter->jobs.items[i];
      const Tensor *tensor = job->statement.tensor;
      if (map_get(&pass->leading, job) && map_get(&segmenter->streams, tensor))
        map_visit(context, &needed, tensor);
      Nodes nodes =
          map_get(&pass->leading, job) || map_get(&needed, tensor) ? nodes_of(context, job) : (Nodes){0};
      FOR_EACH (read, nodes) {
        if (stream_of(segmenter, *read, tensor)) map_visit(context, &needed, (*read)->tensor);
      }
    }
  }
  return needed;
}

static void add_buffers(Arranger *arranger, Jobs block, const Map *needed) {
  Program *program = arranger->segmenter->program;
  int number = 0;
  FOR_EACH (job, block) {
    const Tensor *tensor = job->statement.tensor;
    if (!map_get(needed, tensor)) continue;
    Tensor *buffer = map_get(&arranger->buffers, tensor);
    const Stream *stream = map_get(&arranger->segmenter->streams, tensor);
    if (!buffer) buffer = add_steps_of(arranger, stream, arranger->segmenter->length);
    if (tensor->scan.number && !number) number = ++program->scan_count;
    buffer->scan = tensor->scan;
    buffer->scan.number = number;
    buffer->is_accumulated |= job->statement.accumulates != DEFINES;
    buffer->stays_stored = stream->is_whole && job->statement.value->nesting;
    map_put(arranger->graph->context, &arranger->buffers, tensor, buffer);
  }
}

static void add_pass(Arranger *arranger, const Pass *pass) {
  Segmenter *segmenter = arranger->segmenter;
  Graph *graph = arranger->graph;
  Node *first = make_parameter(graph, pass->is_reverse ? segmenter->count - 1 : 0);
  Statement counting = make_definition(segmenter->program, "segment", (Nodes){0}, first);
  tensor_lay_out(counting.tensor, segmenter->real);
  counting.tensor->is_accumulated = counting.tensor->is_counter = true;
  PUSH(graph->context, arranger->statements, counting);
  arranger->number = load_at(graph, counting.tensor, (Nodes){0});
  arranger->start = make_binary(graph, OP_MUL, arranger->number, make_parameter(graph, segmenter->length));
  arranger->buffers = (Map){0};
  Map needed = find_needed(arranger, pass);
  for (Jobs block = {0}; next_jobs(segmenter->jobs, &block);) {
    add_buffers(arranger, block, &needed);
    FOR_EACH (job, block) {
      const Stream *stream = map_get(&segmenter->streams, job->statement.tensor);
      Tensor *buffer = map_get(&arranger->buffers, job->statement.tensor);
      if (buffer || map_get(&pass->leading, job)) add_job(arranger, job, buffer, stream ? stream->axis : 0);
    }
    FOR_EACH (job, block) {
      const Stream *stream = map_get(&segmenter->streams, job->statement.tensor);
      if (stream && map_get(&pass->leading, job) && !job->statement.accumulates) add_copies(arranger, stream);
    }
  }
  counting.accumulates = ADDS;
  counting.value = make_int(graph, pass->is_reverse ? -1 : 1);
  PUSH(graph->context, arranger->statements, counting);
}

Statements arrange_passes(Segmenter *segmenter) {
  Arranger arranger = {.segmenter = segmenter, .graph = segmenter->graph};
  for (Jobs block = {0}; next_jobs(segmenter->jobs, &block);) place(&arranger, block);
  FOR_EACH (pass, arranger.passes) {
    FOR_EACH (statement, (*pass)->before) {
      PUSH(arranger.graph->context, arranger.statements, *statement);
    }
    if ((*pass)->leading.count) add_pass(&arranger, *pass);
  }
  FOR_EACH (job, segmenter->jobs) {
    if (job->time) job->statement.tensor->scan = (ScanPlace){0};
  }
  return arranger.statements;
}
