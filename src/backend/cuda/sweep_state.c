#include "backend/cuda/sweep_state.h"

#include "backend/emit/holes.h"
#include "schedule/analysis/fold.h"

static FoldState start_of(Emitter *emitter, const Member *member) {
  return fold_start(emitter->graph, member->op, TYPE_REAL, true);
}

static const char *field(Emitter *emitter, const Member *member, int part) {
  return format_string(emitter->context, "m%d_%d", (int)(member - emitter->kernel->sweep.plain.items), part);
}

static FoldState bind_fields(Emitter *emitter, const Member *member, const char *state) {
  FoldState fields = start_of(emitter, member);
  for (int i = 0; i < COUNT_OF(fields.parts) && fields.parts[i]; i++)
    fields.parts[i] =
        bind_variable(emitter, format_string(emitter->context, "%s.%s", state, field(emitter, member, i)),
                      fields.parts[i]->type, false);
  return fields;
}

static void assign_fields(Emitter *emitter, const Member *member, const char *prefix, FoldState state) {
  const char *values[2] = {"", ""};
  for (int i = 0; i < COUNT_OF(values) && state.parts[i]; i++) values[i] = emit_value(emitter, state.parts[i]);
  for (int i = 0; i < COUNT_OF(values) && state.parts[i]; i++)
    emit_line(emitter, "%s%s = %s;", prefix, field(emitter, member, i), values[i]);
}

static void emit_fields(Emitter *emitter, const Member *member) {
  FoldState start = start_of(emitter, member);
  for (int i = 0; i < COUNT_OF(start.parts) && start.parts[i]; i++)
    emit_line(emitter, "%s %s;", member->op == OP_SUM ? "Sum" : type_name(start.parts[i]->type, false),
              field(emitter, member, i));
}

static void emit_start(Emitter *emitter, const Member *member) {
  assign_fields(emitter, member, "", start_of(emitter, member));
}

static void emit_step(Emitter *emitter, const Member *member) {
  const char *value =
      format_string(emitter->context, "values[%d]", (int)(member - emitter->kernel->sweep.plain.items));
  Node *term = bind_variable(emitter, value, TYPE_REAL, false),
       *column = bind_variable(emitter, "column", TYPE_INT, false);
  assign_fields(emitter, member, "state.",
                fold_step(emitter->graph, member->op, bind_fields(emitter, member, "state"), term, column));
}

static void emit_merge(Emitter *emitter, const Member *member) {
  if (member->op == OP_SUM) {
    emit_line(emitter, "state.%s += other.%s;", field(emitter, member, 0), field(emitter, member, 0));
    return;
  }
  FoldState state = bind_fields(emitter, member, "state");
  assign_fields(emitter, member, "state.",
                fold_merge(emitter->graph, member->op, state, bind_fields(emitter, member, "other")));
}

static void emit_conclusion(Emitter *emitter, const Member *member) {
  const char *first = field(emitter, member, 0);
  if (member->quick.factor)
    emit_line(emitter, "state.%s *= %s;", first, emit_value(emitter, member->quick.factor));
  if (member->quick.term != member->term)
    emit_line(emitter, "if (!s_is_finite((real)state.%s)) return false;", first);
}

static void emit_store(Emitter *emitter, const Member *member) {
  Node *low = bind_variable(emitter, "low", TYPE_INT, false),
       *high = bind_variable(emitter, "high", TYPE_INT, false);
  Statement store = {
      .tensor = member->place->tensor,
      .subscripts = {member->place->args, member->place->count, 0},
      .value = fold_result(emitter->graph, member->op, bind_fields(emitter, member, "state"), low, high)};
  emit_stores(emitter, (Statements){&store, 1, 1}, "");
}

void fill_state(Emitter *emitter, Holes *holes) {
  static const struct {
    const char *hole, *ending;
    void (*emit)(Emitter *, const Member *);
  } parts[] = {{"state_fields", NULL, emit_fields}, {"state_start", NULL, emit_start},
               {"state_step", NULL, emit_step},     {"state_merge", NULL, emit_merge},
               {"state_store", NULL, emit_store},   {"state_conclude", "return true;", emit_conclusion}};
  const Sweep *sweep = &emitter->kernel->sweep;
  for (int i = 0; i < COUNT_OF(parts); i++) {
    open_pair_function(emitter);
    bind_leaf(emitter, sweep->part, "part", false);
    bind_leaf(emitter, sweep->row, "row", false);
    FOR_EACH (member, sweep->plain) {
      parts[i].emit(emitter, member);
    }
    if (parts[i].ending) emit_line(emitter, "%s", parts[i].ending);
    fill(emitter, holes, parts[i].hole, "%s", close_scope(emitter));
  }
}
