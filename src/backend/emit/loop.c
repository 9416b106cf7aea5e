// One block of terms: first in their quick form and, if that fails, again as written.
#include "backend/emit/loop.h"

#include "ir/linear.h"
#include "schedule/analysis/work.h"

// A batch of terms is taken in two passes. Its held values stay in a GPU's registers, or in a CPU's first
// cache.
enum { GPU_BATCH_TERMS = 16, CPU_BATCH_TERMS = 32, MAX_HELD = 8 };

// Of a GPU's unrolled loop: what its instruction cache holds, and its registers. Measured on an H100.
enum { CACHED_WORK = 3000, MOST_PENDING_READS = 96 };

// A lighter term takes less time than its sum waits for the last one. So a few are joined among themselves.
enum { MOST_LIGHT_WORK = 6, JOINED_VECTORS = 4 };

// What the first pass over a batch leaves for the second.
typedef struct {
  Nodes held;
  const char *arrays[MAX_HELD];
  const char *step, *within;
} Batch;

FoldState bind_state(Loop *loop, const Fold *fold, const char *const *names) {
  FoldState state = {{NULL}}, like = names == fold->block ? fold->block_start : fold->start;
  for (int i = 0; i < part_count(fold); i++)
    state.parts[i] = bind_variable(loop->emitter, names[i], like.parts[i]->type, fold->vector);
  return state;
}

void assign_state(Loop *loop, const Fold *fold, const char *const *names, FoldState state, bool declares) {
  const char *values[2] = {"", ""};
  for (int i = 0; i < COUNT_OF(values) && state.parts[i]; i++)
    values[i] = emit_as(loop->emitter, state.parts[i], fold->vector);
  for (int i = 0; i < COUNT_OF(values) && state.parts[i]; i++)
    emit_line(loop->emitter, "%s%s%s = %s;", declares ? type_name(state.parts[i]->type, fold->vector) : "",
              declares ? " " : "", names[i], values[i]);
}

Nodes quick_terms(const Loop *loop) {
  Nodes terms = {0};
  FOR_EACH (fold, loop->folds) {
    PUSH(loop->emitter->context, terms, fold->quick.term);
  }
  return terms;
}

void open_step(Loop *loop, const char *step, const char *lane_count) {
  Emitter *emitter = loop->emitter;
  const char *position = format_string(emitter->context, "(%s + %s)", loop->first, step);
  open_scope(emitter);
  emitter->scope->in_reducer = true;
  if (loop->has_lanes)
    bind_lanes(emitter, loop->index, position, lane_count);
  else
    bind_leaf(emitter, loop->index, position, false);
  for (int i = 0; i < loop->staged.count; i++) {
    if (i % 4 == 0) emit_line(emitter, "const Four four%d = staged[%d][%s];", i / 4, i / 4, step);
    give_name(emitter, loop->staged.items[i],
              format_string(emitter->context, "four%d.values[%d]", i / 4, i % 4));
  }
}

// Each thread of a block prepares one term for all of them. A read of global memory would cost five operations.
static void stage_terms(Loop *loop) {
  Emitter *emitter = loop->emitter;
  const Node *row = emitter->kernel->indices.items[emitter->kernel->indices.count - 1];
  Nodes staged = shared_operands(emitter->context, quick_terms(loop), loop->index, row, MAX_SHARED_OPERANDS);
  if (!staged.count || depends_on(loop->index->low, row) || depends_on(loop->index->high, row)) return;
  open_step(loop, "threadIdx.x", NULL);
  for (int i = 0; i < staged.count; i++)
    emit_line(emitter, "staged[%d][threadIdx.x].values[%d] = %s;", i / 4, i % 4,
              emit_value(emitter, staged.items[i]));
  const char *body = close_scope(emitter);
  emit_line(emitter, "__syncthreads();");
  emit_block(emitter, format_string(emitter->context, "if (threadIdx.x < %s)", loop->count), body);
  emit_line(emitter, "__syncthreads();");
  loop->staged = staged;
}

void take_term(Loop *loop, const Fold *fold, Node *term, const char *step, const char *lane_count) {
  Emitter *emitter = loop->emitter;
  Op op = fold->reducer->op;
  Node *padding = fold_padding(emitter->graph, op, term->type);
  if (loop->has_lanes && padding) {
    const char *values = emit_as(emitter, term, true), *name = fresh_name(emitter, "term");
    const char *filler = emit_value(emitter, padding);
    if (term->type == TYPE_REAL)
      emit_line(emitter, "const vreal %s = v_select(LANE_NUMBERS < %s, %s, v_splat(%s));", name, lane_count,
                values, filler);
    else
      emit_line(emitter, "const %s %s = v_pad(%s, %s, %s);", type_name(term->type, true), name, values,
                lane_count, filler);
    term = bind_variable(emitter, name, term->type, true);
  }
  FoldState state = bind_state(loop, fold, fold->block);
  Node *mark = counts_steps(fold)
                   ? bind_variable(emitter, format_string(emitter->context, "(real)%s", step), TYPE_REAL, false)
                   : loop->index;
  assign_state(loop, fold, fold->block, fold_step(emitter->graph, op, state, term, mark), false);
}

static bool waits_for_its_folds(const Loop *loop) {
  Emitter *emitter = loop->emitter;
  double work = 0;
  FOR_EACH (fold, loop->folds) {
    if (part_count(fold) > 1 || fold->term->type != TYPE_REAL || fold->term->nesting) return false;
    work += expression_work(emitter->graph, fold->quick.term);
  }
  return work <= MOST_LIGHT_WORK && index_size(emitter->graph, loop->index) >= BLOCK_TERMS;
}

// The fold's quick terms in so many vectors, a power of two, from the `first` on.
static Node *joined_terms(const Loop *loop, const Fold *fold, int first, int vectors) {
  Graph *graph = loop->emitter->graph;
  const Schedule *schedule = loop->emitter->schedule;
  int64_t offset = first * (int64_t)target_lanes(&schedule->target, schedule->real);
  if (vectors == 1)
    return first ? substitute_one(graph, fold->quick.term, loop->index, int_offset(graph, loop->index, offset))
                 : fold->quick.term;
  FoldState halves[2] = {0};
  for (int half = 0; half < 2; half++)
    halves[half].parts[0] = joined_terms(loop, fold, first + half * vectors / 2, vectors / 2);
  return fold_merge(graph, fold->reducer->op, halves[0], halves[1]).parts[0];
}

static const char *steps_code(Loop *loop, bool quick, const char *step, const char *lane_count, int vectors) {
  open_step(loop, step, lane_count);
  Nodes terms = {0};
  FOR_EACH (fold, loop->folds) {
    PUSH(loop->emitter->context, terms, quick ? joined_terms(loop, fold, 0, vectors) : fold->term);
  }
  if (quick) look_ahead_of_terms(loop->emitter, terms, loop->index, loop->has_lanes);
  if (quick && takes_held_row(loop)) name_held_reads(loop->emitter, terms, loop->index);
  await_reducers(loop->emitter, terms);
  for (int i = 0; i < terms.count; i++)
    take_term(loop, &loop->folds.items[i], terms.items[i], step, lane_count);
  return close_scope(loop->emitter);
}

// A logsumexp holds its terms, so that it finds their peak first. A CPU also holds exponents and reduced
// angles: it cannot look far enough ahead to overlap whole terms.
static Nodes values_to_hold(const Loop *loop) {
  Emitter *emitter = loop->emitter;
  Nodes held = {0};
  FOR_EACH (fold, loop->folds) {
    Node *term = fold->quick.term;
    if (loop->has_lanes || loop->has_group || term->nesting || !depends_on(term, loop->index))
      return (Nodes){0};
    Nodes own = fold->reducer->op == OP_LOGSUMEXP ? (Nodes){&term, 1, 1}
                : fold->vector ? exponents_in(emitter->context, (Nodes){&term, 1, 1}, loop->index)
                               : (Nodes){0};
    FOR_EACH (node, own) {
      nodes_add(emitter->context, &held, *node);
    }
    Nodes parts = outer_nodes(emitter->context, (Nodes){&term, 1, 1});
    FOR_EACH (part, parts) {
      if (fold->vector && ((*part)->op == OP_QUARTER_TURNS || (*part)->op == OP_REST_OF_ANGLE))
        nodes_add(emitter->context, &held, *part);
    }
  }
  bool is_long = index_size(emitter->graph, loop->index) >= 2 * CPU_BATCH_TERMS;
  return is_long && held.count <= MAX_HELD ? held : (Nodes){0};
}

static void open_pass(Loop *loop, const Batch *batch) {
  open_step(loop, format_string(loop->emitter->context, "%s + %s", batch->step, batch->within), NULL);
}

static void close_pass(Loop *loop, const Batch *batch, int size) {
  const char *body = close_scope(loop->emitter), *name = batch->within;
  emit_block(loop->emitter,
             format_string(loop->emitter->context, "BATCH_LOOP for (int %s = 0; %s < %d; %s++)", name, name,
                           size, name),
             body);
}

static void emit_first_pass(Loop *loop, Batch *batch, int size) {
  Emitter *emitter = loop->emitter;
  for (int i = 0; i < batch->held.count; i++) {
    batch->arrays[i] = fresh_name(emitter, "held");
    emit_line(emitter, "%s %s[%d];", type_name(TYPE_REAL, is_vector(emitter, batch->held.items[i])),
              batch->arrays[i], size);
  }
  FOR_EACH (fold, loop->folds) {
    if (fold->reducer->op != OP_LOGSUMEXP) continue;
    fold->peak = fresh_name(emitter, "peak");
    emit_line(emitter, "%s %s = %s;", type_name(TYPE_REAL, fold->vector), fold->peak, fold->block[0]);
  }
  open_pass(loop, batch);
  for (int i = 0; i < batch->held.count; i++)
    emit_line(emitter, "%s[%s] = %s;", batch->arrays[i], batch->within,
              emit_value(emitter, batch->held.items[i]));
  FOR_EACH (fold, loop->folds) {
    if (fold->peak)
      emit_line(emitter, "%s = %c_greater(%s, %s);", fold->peak, fold->vector ? 'v' : 's',
                emit_as(emitter, fold->quick.term, fold->vector), fold->peak);
  }
  close_pass(loop, batch, size);
}

static void emit_second_pass(Loop *loop, const Batch *batch, int size) {
  Emitter *emitter = loop->emitter;
  FOR_EACH (fold, loop->folds) {
    if (!fold->peak) continue;
    Node *peak = bind_variable(emitter, fold->peak, TYPE_REAL, fold->vector);
    assign_state(loop, fold, fold->block,
                 fold_raise_peak(emitter->graph, bind_state(loop, fold, fold->block), peak), false);
  }
  open_pass(loop, batch);
  for (int i = 0; i < batch->held.count; i++)
    give_name(emitter, batch->held.items[i],
              format_string(emitter->context, "%s[%s]", batch->arrays[i], batch->within));
  FOR_EACH (fold, loop->folds) {
    if (fold->peak)
      assign_state(loop, fold, fold->block,
                   fold_below_peak(emitter->graph, bind_state(loop, fold, fold->block), fold->quick.term),
                   false);
    else
      take_term(loop, fold, fold->quick.term,
                format_string(emitter->context, "(%s + %s)", batch->step, batch->within), NULL);
  }
  close_pass(loop, batch, size);
}

static void emit_batches(Loop *loop, Nodes held, const char *step) {
  Emitter *emitter = loop->emitter;
  int size = emitter->schedule->target.is_gpu ? GPU_BATCH_TERMS : CPU_BATCH_TERMS;
  Batch batch = {.held = held, .step = step, .within = fresh_name(emitter, "u")};
  open_scope(emitter);
  emit_first_pass(loop, &batch, size);
  emit_second_pass(loop, &batch, size);
  const char *body = close_scope(emitter);
  emit_block(emitter,
             format_string(emitter->context, "COLD_LOOP for (; %s + %d <= %s; %s += %d)", step, size,
                           loop->count, step, size),
             body);
}

// To unroll each loop of a nest would multiply its code, and the time to compile it.
static bool has_inner_loops(const Loop *loop) {
  Nodes inner = outer_reducers(loop->emitter->context, quick_terms(loop));
  FOR_EACH (reducer, inner) {
    if (depends_on(*reducer, loop->index)) return true;
  }
  return false;
}

// The hint with which a GPU unrolls the loop. Functions in float64 are several times as long.
static const char *hot_loop(const Loop *loop) {
  Emitter *emitter = loop->emitter;
  Nodes nodes = outer_nodes(emitter->context, quick_terms(loop));
  int work = 0, reads = 0;
  FOR_EACH (node, nodes) {
    if (!depends_on(*node, loop->index)) continue;
    work += operations[(*node)->op].cost * (loop->is_single ? 1 : 3);
    reads += (*node)->op == OP_LOAD && !loop->staged.count;
  }
  int copies = !loop->staged.count ? 8 : loop->is_single ? 16 : 4;
  while (copies > 1 && (copies * work > CACHED_WORK || copies * reads > MOST_PENDING_READS)) copies /= 2;
  return format_string(emitter->context, "HOT_LOOP(%d)", copies);
}

// With values to hold, whole batches come first.
static void emit_steps(Loop *loop, bool quick, Nodes held) {
  Emitter *emitter = loop->emitter;
  Context *context = emitter->context;
  if (quick && takes_held_row(loop)) {
    const char *step = format_string(context, "n * %d", emitter->kernel->group);
    emit_over_held_row(emitter, steps_code(loop, true, step, NULL, 1));
    return;
  }
  if (quick && !held.count && !has_inner_loops(loop) && emit_with_early_reads(loop)) return;
  const char *step = fresh_name(emitter, "t"), *lanes = fresh_name(emitter, "lanes"),
             *body = steps_code(loop, quick, step, lanes, 1);
  emit_line(emitter, "%s %s = 0;", loop->has_lanes || loop->staged.count ? "int" : "whole", step);
  if (held.count) emit_batches(loop, held, step);
  if (!loop->has_lanes) {
    const char *hint = !quick || held.count || has_inner_loops(loop) ? "COLD_LOOP" : hot_loop(loop);
    emit_block(emitter,
               format_string(context, "%s for (; %s < %s; %s += %d)", hint, step, loop->count, step,
                             loop->has_group ? emitter->kernel->group : 1),
               body);
    return;
  }
  if (quick && waits_for_its_folds(loop))
    emit_block(emitter,
               format_string(context, "for (; %s + %d * LANES <= %s; %s += %d * LANES)", step, JOINED_VECTORS,
                             loop->count, step, JOINED_VECTORS),
               steps_code(loop, true, step, "LANES", JOINED_VECTORS));
  if (quick)
    emit_block(emitter,
               format_string(context, "for (const int %s = LANES; %s + LANES <= %s; %s += LANES)", lanes, step,
                             loop->count, step),
               body);
  emit_block(emitter,
             format_string(context, "for (int %s; %s = s_min_int(LANES, %s - %s), %s > 0; %s += LANES)", lanes,
                           lanes, loop->count, step, lanes, step),
             body);
}

void emit_block_of_terms(Loop *loop) {
  Emitter *emitter = loop->emitter;
  Text failed = {.context = emitter->context};
  FOR_EACH (fold, loop->folds) {
    assign_state(loop, fold, fold->block, fold->block_start, true);
  }
  if (emitter->kernel->stages_terms && !emitter->scope->in_reducer) stage_terms(loop);
  Nodes held = values_to_hold(loop);
  emit_steps(loop, true, held);
  FOR_EACH (fold, loop->folds) {
    if (fold->quick.factor)
      emit_line(emitter, "%s *= %s;", fold->block[0], emit_as(emitter, fold->quick.factor, fold->vector));
    bool may_fail = fold->quick.term != fold->term || fold->peak;
    for (int i = 0; may_fail && i < part_count(fold); i++)
      text_add(&failed, "%s!%c_is_finite(%s)", failed.length ? " || " : "", fold->vector ? 'v' : 's',
               fold->block[i]);
  }
  if (!failed.length) return;
  open_scope(emitter);
  FOR_EACH (fold, loop->folds) {
    assign_state(loop, fold, fold->block, fold->block_start, false);
  }
  emit_steps(loop, false, (Nodes){0});
  const char *again = close_scope(emitter);
  emit_block(emitter, format_string(emitter->context, "if (RARELY(%s))", text_string(&failed)), again);
}
