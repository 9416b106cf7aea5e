// Reducers: which of them share a loop, their totals, and their results.
#include <math.h>

#include "backend/emit/loop.h"
#include "ir/linear.h"
#include "schedule/analysis/work.h"

enum { MAX_SHARING = 64 };
// A shorter reducer ends before anyone could tell that it went on.
enum { LEAST_WATCHED_WORK = 1 << 26 };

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

static Node *real_position_of_step(Loop *loop, Node *step) {
  Emitter *emitter = loop->emitter;
  Graph *graph = emitter->graph;
  const char *first =
      format_string(emitter->context, "((real)(%s - %s) + __builtin_convertvector(LANE_NUMBERS, vreal))",
                    loop->first, emit_value(emitter, loop->index->low));
  return make_ifelse(graph, BINARY(step, LT, make_real(graph, 0)), make_real(graph, INFINITY),
                     BINARY(bind_variable(emitter, first, TYPE_REAL, true), ADD, step));
}

static Node *position_of_step(Loop *loop, Node *step) {
  Graph *graph = loop->emitter->graph;
  Node *first = make_variable(graph, "first", TYPE_INT);
  if (loop->has_lanes)
    bind_lanes(loop->emitter, first, loop->first, "LANES");
  else
    bind_leaf(loop->emitter, first, loop->first, false);
  Node *position = make_binary(graph, OP_ADD, first, make_unary(graph, OP_INT, step));
  return make_ifelse(graph, make_binary(graph, OP_LT, step, make_real(graph, 0)), NO_POSITION, position);
}

static void merge_into_total(Loop *loop, const Fold *fold, const char *const *other) {
  Emitter *emitter = loop->emitter;
  if (fold->wide) {
    emit_line(emitter, "%s = %c_add_wide(%s, %s);", fold->total[0], fold->vector ? 'v' : 's', fold->total[0],
              other[0]);
    return;
  }
  FoldState total = bind_state(loop, fold, fold->total), added = bind_state(loop, fold, other);
  if (other == fold->block && counts_steps(fold))
    added.parts[1] = (fold->has_real_position ? real_position_of_step : position_of_step)(loop, added.parts[1]);
  assign_state(loop, fold, fold->total, fold_merge(emitter->graph, fold->reducer->op, total, added), false);
}

// Afterwards every lane, or thread of the group, holds the state of all.
static void merge_across(Loop *loop, const Fold *fold) {
  Emitter *emitter = loop->emitter;
  const char *other[2] = {"", ""};
  const Kernel *kernel = emitter->kernel;
  int step = member_step(kernel), width = step * kernel->group;
  bool spans_warps = width > 32;
  open_scope(emitter);
  for (int i = 0; i < part_count(fold); i++) {
    bool is_shuffle = loop->has_lanes && !fold->wide && fold->start.parts[i]->type == TYPE_REAL;
    other[i] = fresh_name(emitter, "other");
    emit_line(emitter, "const %s %s = %s(%s, apart);", type_name(fold->start.parts[i]->type, fold->vector),
              other[i],
              spans_warps  ? format_string(emitter->context, "exchange_in_block<%d>", threads_in_block(kernel))
              : is_shuffle ? "v_exchange"
                           : "exchange",
              fold->total[i]);
  }
  merge_into_total(loop, fold, other);
  const char *body = close_scope(emitter);
  const char *steps =
      loop->has_lanes ? "apart = LANES / 2; apart > 0; apart /= 2"
      : spans_warps   ? format_string(emitter->context, "apart = %d; apart < %d; apart *= 2", step, width)
                      : format_string(emitter->context, "apart = %d; apart >= %d; apart /= 2", width / 2, step);
  emit_block(emitter, format_string(emitter->context, "UNROLLED for (int %s)", steps), body);
}

// Lanes can overflow or underflow apart where the product as written does not. So unless it is a normal number,
// it is taken again, term by term.
static void guard_product(Loop *loop, const Fold *fold) {
  Emitter *emitter = loop->emitter;
  const char *name = fresh_name(emitter, "i"), *wide = fresh_name(emitter, "product");
  const char *low = emit_value(emitter, loop->index->low), *high = emit_value(emitter, loop->index->high);
  open_scope(emitter);
  emit_line(emitter, "double %s = 1;", wide);
  open_scope(emitter);
  emitter->scope->in_reducer = true;
  bind_leaf(emitter, loop->index, name, false);
  emit_line(emitter, "%s *= %s;", wide, emit_value(emitter, fold->term));
  const char *body = close_scope(emitter);
  emit_block(emitter,
             format_string(emitter->context, "COLD_LOOP for (whole %s = %s; %s < %s; %s++)", name, low, name,
                           high, name),
             body);
  emit_line(emitter, "%s = (real)%s;", fold->total[0], wide);
  body = close_scope(emitter);
  emit_block(emitter, format_string(emitter->context, "if (RARELY(!s_is_normal(%s)))", fold->total[0]), body);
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
  bool is_guarded =
      (loop->has_lanes || loop->has_group) && fold->reducer->op == OP_PROD && fold->term->type == TYPE_REAL;
  if (loop->has_lanes || loop->has_group) merge_across(loop, fold);
  for (int i = 0; loop->has_lanes && i < part_count(fold); i++)
    fold->total[i] = format_string(emitter->context, "%s[0]", fold->total[i]);
  fold->vector &= !loop->has_lanes;
  if (is_guarded) guard_product(loop, fold);
  Graph *graph = emitter->graph;
  FoldState state = bind_state(loop, fold, fold->total);
  if (fold->has_real_position)
    state.parts[1] = make_ifelse(graph, BINARY(state.parts[1], LT, fold->start.parts[1]),
                                 BINARY(loop->index->low, ADD, make_unary(graph, OP_INT, state.parts[1])),
                                 make_int(graph, INT64_MAX));
  Node *result = fold_result(graph, fold->reducer->op, state, loop->index->low, loop->index->high);
  give_name(emitter, fold->reducer, emit_value(emitter, result));
}

static bool has_scalar_angles(const Loop *loop) { return loop->is_single && !has_vectors(loop->emitter); }

// Sines and cosines in two steps, so that they share the first and need no branch. A huge angle
// gives NaN, so this goes only where that is sure to reach the term.
static Node *with_reduced_angles(Rewriter *rewriter, Node *node) {
  const Loop *loop = rewriter->state;
  Graph *graph = rewriter->graph;
  Op op = node->op;
  if (node->type != TYPE_REAL || !depends_on(node, loop->index) ||
      !(loop->has_lanes || is_vector(loop->emitter, node) || has_scalar_angles(loop)))
    return node;
  if (op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_DIV || op == OP_NEG || op == OP_IFELSE)
    return rewrite_arguments(rewriter, node);
  if (op != OP_SIN && op != OP_COS) return node;
  Node *turns = make_unary(graph, OP_QUARTER_TURNS, node->args[0]);
  return make_binary(graph, op == OP_SIN ? OP_QUICK_SIN : OP_QUICK_COS,
                     make_binary(graph, OP_REST_OF_ANGLE, node->args[0], turns), turns);
}

static Fold begin_fold(Loop *loop, Node *reducer) {
  Emitter *emitter = loop->emitter;
  Op op = reducer->op;
  Node *term = reducer_body_at(emitter->graph, reducer, loop->index);
  Fold fold = {.reducer = reducer,
               .term = term,
               .quick = {.term = term},
               .vector = loop->has_lanes || is_vector(emitter, reducer)};
  Node *length = int_subtract(emitter->graph, loop->index->high, loop->index->low);
  bool is_one_block =
      (length->known && !length->is_capacity && length->value.integer <= BLOCK_TERMS) || takes_held_row(loop);
  fold.wide = op == OP_SUM && term->type == TYPE_REAL && loop->is_single && !is_one_block;
  fold.block_start = fold.start = fold_start(emitter->graph, op, term->type, loop->is_single);
  if (counts_steps(&fold)) fold.block_start.parts[1] = make_real(emitter->graph, -1);
  fold.has_real_position =
      counts_steps(&fold) && loop->has_lanes && interval_of(emitter->graph, length).most < 0x1p23;
  if (fold.has_real_position) fold.start.parts[1] = make_real(emitter->graph, INFINITY);
  if ((op == OP_SUM || op == OP_LOGSUMEXP) && !term->nesting)
    fold.quick = quick_loop_term(emitter->graph, term, just(emitter->context, loop->index), op == OP_SUM);
  if (op == OP_SUM && !term->nesting && (fold.vector || has_scalar_angles(loop)))
    fold.quick.term = rewrite_with(emitter->graph, fold.quick.term, with_reduced_angles, loop);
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
    give_name(emitter, reducer, emit_order_statistic(emitter, reducer));
    return;
  }
  const char *low = emit_value(emitter, reducer->args[ARG_LOW]),
             *high = emit_value(emitter, reducer->args[ARG_HIGH]);
  bool shared = shares_terms(emitter->kernel) && !emitter->scope->in_reducer,
       is_gpu = emitter->schedule->target.is_gpu;
  const Tensor *starts = emitter->kernel->kind == KERNEL_CELLS ? emitter->kernel->cell_starts : NULL;
  shared |= !is_gpu && starts && reducer->args[ARG_LOW]->tensor == starts;
  Loop loop = {.emitter = emitter,
               .index =
                   make_index(emitter->graph, reducer->name, reducer->args[ARG_LOW], reducer->args[ARG_HIGH]),
               .has_lanes = shared && !is_gpu,
               .has_group = shared && is_gpu,
               .is_single = emitter->schedule->real == DTYPE_F32,
               .first = fresh_name(emitter, "first"),
               .count = fresh_name(emitter, "terms")};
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
  if (!is_gpu && !emitter->scope->in_reducer && expression_work(emitter->graph, reducer) > LEAST_WATCHED_WORK)
    emit_line(emitter, "if (is_cancelled()) break;");
  emit_block_of_terms(&loop);
  FOR_EACH (fold, loop.folds) {
    merge_into_total(&loop, fold, fold->block);
  }
  const char *body = close_scope(emitter);
  emit_block(emitter,
             takes_held_row(&loop)
                 ? format_string(context, "if (const whole %s = member; true)", loop.first)
                 : format_string(context, "for (whole %s = %s%s; %s < %s; %s += %d)", loop.first, low,
                                 loop.has_group ? " + member" : "", loop.first, high, loop.first, span),
             body);
  FOR_EACH (fold, loop.folds) {
    emit_result(&loop, fold);
  }
}
