// The loops that one thread takes in turn, around the stores of a kernel.
#include "backend/emit/emitter.h"
#include "schedule/analysis/work.h"

enum { LISTED_ADDITIONS = 2048 };

// The condition comes first where it is the same for all lanes, since the rest may then be left out.
static void emit_in_lanes(Emitter *emitter, Node *lane, Statement store) {
  Context *context = emitter->context;
  const char *low = emit_value(emitter, lane->low), *high = emit_value(emitter, lane->high),
             *name = fresh_name(emitter, "i");
  bool is_uniform = store.condition && !depends_on(store.condition, lane);
  const char *test = is_uniform ? format_string(context, "if (%s) ", emit_value(emitter, store.condition)) : "";
  if (is_uniform) store.condition = NULL;
  open_scope(emitter);
  emit_line(emitter, "const int lanes = (int)s_min_int(LANES, %s - %s);", high, name);
  if (index_of_far_targets(emitter) == lane) {
    open_scope(emitter);
    emit_element_prefetches(
        emitter, lane, bind_variable(emitter, format_string(context, "(%s + one)", name), TYPE_INT, false));
    const char *request = close_scope(emitter);
    emit_block(emitter, "for (int one = 0; one < LANES; one++)", request);
  }
  bind_lanes(emitter, lane, name, "lanes");
  emit_stores(emitter, (Statements){&store, 1, 1}, "");
  const char *body = close_scope(emitter);
  emit_block(
      emitter,
      format_string(context, "%sfor (whole %s = %s; %s < %s; %s += LANES)", test, name, low, name, high, name),
      body);
}

// A processor cannot guess whether a target is in its share. So it first lists those that are, with no branch.
static void emit_in_share(Emitter *emitter, Node *index, Node *lane) {
  Context *context = emitter->context;
  Statement store = emitter->kernel->stores.items[0];
  const char *low = emit_value(emitter, index->low), *high = emit_value(emitter, index->high);
  open_scope(emitter);
  emit_line(emitter, "if (is_cancelled()) return;");
  emit_line(emitter, "short own[%d], owned = 0;", LISTED_ADDITIONS);
  open_scope(emitter);
  bind_leaf(emitter, index, "(start + at)", false);
  emit_line(emitter, "own[owned] = at, owned += %s;", emit_value(emitter, store.condition));
  const char *body = close_scope(emitter);
  emit_block(
      emitter,
      format_string(context, "for (int at = 0; at < s_min_int(%d, %s - start); at++)", LISTED_ADDITIONS, high),
      body);
  open_scope(emitter);
  bind_leaf(emitter, index, "(start + own[at])", false);
  Node *ahead = bind_variable(
      emitter,
      format_string(context, "(start + own[s_min_int(at + %d, owned - 1)])", additions_ahead(emitter, lane)),
      TYPE_INT, false);
  emit_row_prefetches(emitter, kernel_roots(emitter->graph, emitter->kernel), index, ahead, lane, NULL);
  store.condition = NULL;
  emit_in_lanes(emitter, lane, store);
  body = close_scope(emitter);
  emit_block(emitter, "for (int at = 0; at < owned; at++)", body);
  body = close_scope(emitter);
  emit_block(
      emitter,
      format_string(context, "for (whole start = %s; start < %s; start += %d)", low, high, LISTED_ADDITIONS),
      body);
}

void emit_in_loops(Emitter *emitter, Nodes loops, const char *guard) {
  if (emitter->kernel->kind == KERNEL_ROWS) {
    emit_row(emitter, guard);
    return;
  }
  if (!loops.count) {
    Node *picking = index_of_far_targets(emitter);
    if (picking) emit_element_prefetches(emitter, picking, picking);
    emit_stores(emitter, emitter->kernel->stores, guard);
    return;
  }
  Node *index = loops.items[0];
  if (index == emitter->kernel->scatter.lane) {
    emit_in_lanes(emitter, index, emitter->kernel->stores.items[0]);
    return;
  }
  const Scatter *scatter = &emitter->kernel->scatter;
  bool has_rows = loops.count == 2 && loops.items[1] == scatter->lane;
  Node *condition = emitter->kernel->stores.items[0].condition;
  if (has_rows && scatter->share && !depends_on(condition, scatter->lane)) {
    emit_in_share(emitter, index, scatter->lane);
    return;
  }
  const char *low = emit_value(emitter, index->low), *high = emit_value(emitter, index->high),
             *name = fresh_name(emitter, "i");
  open_scope(emitter);
  bind_leaf(emitter, index, name, false);
  if (has_vectors(emitter) && index == emitter->kernel->serial.items[0])
    emit_line(emitter, "if (RARELY((%s & 255) == 255) && is_cancelled()) return;", name);
  if (has_rows)
    emit_look_ahead(emitter, kernel_roots(emitter->graph, emitter->kernel), index, 1, scatter->lane, condition);
  emit_in_loops(emitter, nodes_without(emitter->context, loops, index), guard);
  const char *body = close_scope(emitter);
  emit_block(emitter,
             format_string(emitter->context, "for (whole %s = %s; %s < %s; %s++)", name, low, name, high, name),
             body);
}
