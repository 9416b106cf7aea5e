// The loop of a reducer, shared with others over the same range. Terms are taken in blocks, each with a state
// of its own that is then merged into the total.
#include "backend/emit/emitter.h"
#include "schedule/fold.h"
#include "schedule/quick_term.h"
#include "schedule/work.h"

enum { MAX_SHARING = 64 };

typedef struct {
  Node *reducer, *term;
  QuickTerm quick;
  FoldState start, block_start;
  bool vector, wide;               // a wide total is a float64 for terms of float32
  const char *block[2], *total[2]; // the variables of the two states
} Fold;

typedef struct {
  Emitter *emitter;
  LIST(Fold) folds;
  Node *index;
  bool has_lanes, has_group, is_single; // whether vector lanes, or GPU threads, share the terms
  const char *first, *count;            // of the block
} Loop;

void await_reducers(Emitter *emitter, Nodes roots) {
  Nodes reducers = outer_reducers(emitter->context, roots);
  FOR_EACH (reducer, reducers) {
    nodes_add(emitter->context, &home_scope(emitter, *reducer)->awaited, *reducer);
  }
}

static bool contains(Context *context, Node *outer, Node *inner) {
  if (outer->depth <= inner->depth) return false;
  Nodes nodes = nodes_under(context, outer);
  return nodes_find(&nodes, inner) >= 0;
}

static Nodes sharing_a_loop(Emitter *emitter, Node *reducer) {
  Nodes group = nodes_with(emitter->context, (Nodes){0}, reducer);
  FOR_EACH (item, emitter->scope->awaited) {
    Node *other = *item;
    bool joins = other != reducer && !op_is_ranked(other->op) && !find_name(emitter, other) &&
                 group.count < MAX_SHARING && other->args[ARG_LOW] == reducer->args[ARG_LOW] &&
                 other->args[ARG_HIGH] == reducer->args[ARG_HIGH];
    FOR_EACH (member, group) {
      joins =
          joins && !contains(emitter->context, other, *member) && !contains(emitter->context, *member, other);
    }
    if (joins) PUSH(emitter->context, group, other);
  }
  // They are under way now, and must not join the loop of a reducer inside them.
  FOR_EACH (member, group) {
    emitter->scope->awaited = nodes_without(emitter->context, emitter->scope->awaited, *member);
  }
  return group;
}

static int part_count(const Fold *fold) { return fold->start.parts[1] ? 2 : 1; }

// Vectors of integers are slow, so within a block an `arg*` notes its step as a real, or -1.
static bool counts_steps(const Fold *fold) { return fold->vector && op_gives_position(fold->reducer->op); }

static FoldState bind_state(Loop *loop, const Fold *fold, const char *const *names) {
  FoldState state = {{NULL}}, like = names == fold->block ? fold->block_start : fold->start;
  for (int i = 0; i < part_count(fold); i++)
    state.parts[i] = bind_variable(loop->emitter, names[i], like.parts[i]->type, fold->vector);
  return state;
}

static Node *position_of_step(Loop *loop, Node *step) {
  Graph *graph = loop->emitter->graph;
  Node *first = make_variable(graph, "first", TYPE_INT);
  if (loop->has_lanes)
    bind_lanes(loop->emitter, first, loop->first, "LANES");
  else
    bind_leaf(loop->emitter, first, loop->first, false);
  Node *position = make_binary(graph, OP_ADD, first, make_unary(graph, OP_INT, step));
  return make_ifelse(graph, make_binary(graph, OP_LT, step, make_real(graph, 0)), make_int(graph, INT64_MAX),
                     position);
}

static void assign_state(Loop *loop, const Fold *fold, const char *const *names, FoldState state,
                         bool declares) {
  const char *values[2] = {"", ""};
  for (int i = 0; i < COUNT_OF(values) && state.parts[i]; i++)
    values[i] = emit_as(loop->emitter, state.parts[i], fold->vector);
  for (int i = 0; i < COUNT_OF(values) && state.parts[i]; i++)
    emit_line(loop->emitter, "%s%s%s = %s;", declares ? type_name(state.parts[i]->type, fold->vector) : "",
              declares ? " " : "", names[i], values[i]);
}

static const char *steps_code(Loop *loop, bool quick, const char *step, const char *lane_count) {
  Emitter *emitter = loop->emitter;
  const char *position = format_string(emitter->context, "(%s + %s)", loop->first, step);
  open_scope(emitter);
  emitter->scope->in_reducer = true;
  if (loop->has_lanes)
    bind_lanes(emitter, loop->index, position, lane_count);
  else
    bind_leaf(emitter, loop->index, position, false);
  Nodes terms = {0};
  FOR_EACH (fold, loop->folds) {
    PUSH(emitter->context, terms, quick ? fold->quick.term : fold->term);
  }
  await_reducers(emitter, terms);
  FOR_EACH (fold, loop->folds) {
    Op op = fold->reducer->op;
    Node *term = quick ? fold->quick.term : fold->term, *padding = fold_padding(emitter->graph, op, term->type);
    if (loop->has_lanes && padding) {
      const char *values = emit_as(emitter, term, true), *name = fresh_name(emitter, "term");
      emit_line(emitter, "const %s %s = v_pad(%s, %s, %s);", type_name(term->type, true), name, values,
                lane_count, emit_value(emitter, padding));
      term = bind_variable(emitter, name, term->type, true);
    }
    FoldState state = bind_state(loop, fold, fold->block);
    Node *mark = counts_steps(fold) ? bind_variable(emitter, format_string(emitter->context, "(real)%s", step),
                                                    TYPE_REAL, false)
                                    : loop->index;
    assign_state(loop, fold, fold->block, fold_step(emitter->graph, op, state, term, mark, loop->is_single),
                 false);
  }
  return close_scope(emitter);
}

static void emit_steps(Loop *loop, bool quick, bool is_hot) {
  Emitter *emitter = loop->emitter;
  Context *context = emitter->context;
  const char *step = fresh_name(emitter, "t"), *lanes = fresh_name(emitter, "lanes"),
             *body = steps_code(loop, quick, step, lanes);
  if (!loop->has_lanes) {
    emit_block(emitter,
               format_string(context, "%s for (whole %s = 0; %s < %s; %s += %d)",
                             is_hot ? "HOT_LOOP" : "COLD_LOOP", step, step, loop->count, step,
                             loop->has_group ? emitter->kernel->group : 1),
               body);
    return;
  }
  emit_line(emitter, "int %s = 0;", step);
  if (is_hot)
    emit_block(emitter,
               format_string(context, "for (const int %s = LANES; %s + LANES <= %s; %s += LANES)", lanes, step,
                             loop->count, step),
               body);
  emit_block(emitter,
             format_string(context, "for (int %s; %s = s_min_int(LANES, %s - %s), %s > 0; %s += LANES)", lanes,
                           lanes, loop->count, step, lanes, step),
             body);
}

static void emit_block_of_terms(Loop *loop) {
  Emitter *emitter = loop->emitter;
  Text failed = {.context = emitter->context};
  FOR_EACH (fold, loop->folds) {
    assign_state(loop, fold, fold->block, fold->block_start, true);
  }
  emit_steps(loop, true, true);
  FOR_EACH (fold, loop->folds) {
    if (fold->quick.factor)
      emit_line(emitter, "%s *= %s;", fold->block[0], emit_as(emitter, fold->quick.factor, fold->vector));
    if (fold->quick.term != fold->term)
      text_add(&failed, "%s!%c_is_finite(%s)", failed.length ? " || " : "", fold->vector ? 'v' : 's',
               fold->block[0]);
  }
  if (!failed.length) return;
  open_scope(emitter);
  FOR_EACH (fold, loop->folds) {
    assign_state(loop, fold, fold->block, fold->block_start, false);
  }
  emit_steps(loop, false, false);
  const char *again = close_scope(emitter);
  emit_block(emitter, format_string(emitter->context, "if (RARELY(%s))", text_string(&failed)), again);
}

static void merge_into_total(Loop *loop, const Fold *fold, const char *const *other) {
  Emitter *emitter = loop->emitter;
  if (fold->wide) {
    emit_line(emitter, "%s += %c_widen(%s);", fold->total[0], fold->vector ? 'v' : 's', other[0]);
    return;
  }
  FoldState total = bind_state(loop, fold, fold->total), added = bind_state(loop, fold, other);
  if (other == fold->block && counts_steps(fold)) added.parts[1] = position_of_step(loop, added.parts[1]);
  assign_state(loop, fold, fold->total, fold_merge(emitter->graph, fold->reducer->op, total, added), false);
}

// Afterwards every lane, or thread of the group, holds the state of all.
static void merge_across(Loop *loop, const Fold *fold) {
  Emitter *emitter = loop->emitter;
  const char *other[2] = {"", ""};
  open_scope(emitter);
  for (int i = 0; i < part_count(fold); i++) {
    other[i] = fresh_name(emitter, "other");
    emit_line(emitter, "const %s %s = exchange(%s, apart);",
              type_name(fold->start.parts[i]->type, fold->vector), other[i], fold->total[i]);
  }
  merge_into_total(loop, fold, other);
  const char *body = close_scope(emitter);
  const char *width = loop->has_lanes ? "LANES" : format_string(emitter->context, "%d", emitter->kernel->group);
  emit_block(emitter,
             format_string(emitter->context, "UNROLLED for (int apart = %s / 2; apart > 0; apart /= 2)", width),
             body);
}

static void emit_result(Loop *loop, Fold *fold) {
  Emitter *emitter = loop->emitter;
  if (fold->wide) {
    const char *narrow = fresh_name(emitter, "total");
    emit_line(emitter, "%s %s = %c_narrow(%s);", type_name(TYPE_REAL, fold->vector), narrow,
              fold->vector ? 'v' : 's', fold->total[0]);
    fold->total[0] = narrow;
    fold->wide = false;
  }
  if (loop->has_lanes || loop->has_group) merge_across(loop, fold);
  for (int i = 0; loop->has_lanes && i < part_count(fold); i++)
    fold->total[i] = format_string(emitter->context, "%s[0]", fold->total[i]);
  fold->vector &= !loop->has_lanes;
  Node *result = fold_result(emitter->graph, fold->reducer->op, bind_state(loop, fold, fold->total),
                             loop->index->low, loop->index->high);
  const char *name = emit_value(emitter, result);
  map_put(emitter->context, &emitter->scope->names, fold->reducer, (void *)name);
}

static Fold begin_fold(Loop *loop, Node *reducer) {
  Emitter *emitter = loop->emitter;
  Op op = reducer->op;
  Node *term = reducer_body_at(emitter->graph, reducer, loop->index);
  Fold fold = {.reducer = reducer,
               .term = term,
               .quick = {.term = term},
               .vector = loop->has_lanes || is_vector(emitter, reducer)};
  fold.wide = op == OP_SUM && term->type == TYPE_REAL && loop->is_single;
  fold.block_start = fold.start = fold_start(emitter->graph, op, term->type, loop->is_single);
  if (counts_steps(&fold)) fold.block_start.parts[1] = make_real(emitter->graph, -1);
  if ((op == OP_SUM || op == OP_LOGSUMEXP) && !term->nesting)
    fold.quick = quick_loop_term(emitter->graph, term, loop->index, emitter->schedule->real, op == OP_SUM);
  for (int i = 0; i < part_count(&fold); i++) {
    fold.block[i] = fresh_name(emitter, "part");
    fold.total[i] = fresh_name(emitter, "total");
  }
  if (fold.wide)
    emit_line(emitter, "%s %s = {0};", fold.vector ? "vwide" : "double", fold.total[0]);
  else
    assign_state(loop, &fold, fold.total, fold.start, true);
  return fold;
}

void emit_reducer(Emitter *emitter, Node *reducer) {
  Context *context = emitter->context;
  if (op_is_ranked(reducer->op)) {
    const char *name = emit_order_statistic(emitter, reducer);
    map_put(context, &emitter->scope->names, reducer, (void *)name);
    return;
  }
  const char *low = emit_value(emitter, reducer->args[ARG_LOW]),
             *high = emit_value(emitter, reducer->args[ARG_HIGH]);
  bool shared = emitter->kernel->kind == KERNEL_REDUCE && !emitter->scope->in_reducer,
       is_gpu = emitter->schedule->target.is_gpu;
  Loop loop = {emitter,
               {0},
               make_index(emitter->graph, reducer->name, reducer->args[ARG_LOW], reducer->args[ARG_HIGH]),
               shared && !is_gpu,
               shared && is_gpu,
               emitter->schedule->real == DTYPE_F32,
               fresh_name(emitter, "first"),
               fresh_name(emitter, "terms")};
  Nodes group = sharing_a_loop(emitter, reducer);
  FOR_EACH (member, group) {
    loop.has_lanes = loop.has_lanes &&
                     allows_lanes(context, reducer_body_at(emitter->graph, *member, loop.index), loop.index);
  }
  FOR_EACH (member, group) {
    PUSH(context, loop.folds, begin_fold(&loop, *member));
  }

  int span = BLOCK_TERMS * (loop.has_lanes   ? target_lanes(&emitter->schedule->target, emitter->schedule->real)
                            : loop.has_group ? emitter->kernel->group
                                             : 1);
  open_scope(emitter);
  emit_line(emitter, "const int %s = (int)s_min_int(%d, %s - %s);", loop.count, span, high, loop.first);
  emit_block_of_terms(&loop);
  FOR_EACH (fold, loop.folds) {
    merge_into_total(&loop, fold, fold->block);
  }
  const char *body = close_scope(emitter);
  emit_block(emitter,
             format_string(context, "for (whole %s = %s%s; %s < %s; %s += %d)", loop.first, low,
                           loop.has_group ? " + member" : "", loop.first, high, loop.first, span),
             body);
  FOR_EACH (fold, loop.folds) {
    emit_result(&loop, fold);
  }
}
