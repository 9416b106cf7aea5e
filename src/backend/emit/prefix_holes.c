#include "backend/emit/holes.h"

static void emit_state(Emitter *emitter, const char *name, FoldState state) {
  Names values = {0};
  for (int i = 0; i < MAX_STATE_PARTS && state.parts[i]; i++)
    PUSH(emitter->context, values, emit_as(emitter, state.parts[i], has_vectors(emitter)));
  emit_line(emitter, "%s = STATE(%s);", name, names_join(emitter->context, &values));
}

// With `lane`, each part is that of one lane.
static void bind_state(Emitter *emitter, const char *name, FoldState state, const char *lane) {
  for (int i = 0; i < MAX_STATE_PARTS && state.parts[i]; i++)
    bind_leaf(emitter, state.parts[i],
              format_string(emitter->context, "%s.part%d%s", name, i, lane ? lane : ""),
              has_vectors(emitter) && !lane);
}

// The body of a macro that applies DO to the type and the name of each part.
static const char *each_part(Emitter *emitter, FoldState state) {
  Text text = {.context = emitter->context};
  for (int i = 0; i < MAX_STATE_PARTS && state.parts[i]; i++)
    text_add(&text, "DO(%s, part%d, __VA_ARGS__) ", type_name(state.parts[i]->type, has_vectors(emitter)), i);
  return text_string(&text);
}

static void open_step(Emitter *emitter) {
  const Kernel *kernel = emitter->kernel;
  open_scope(emitter);
  if (has_vectors(emitter) && !kernel->has_lanes)
    bind_lanes(emitter, kernel->prefix.index, "step", "steps");
  else
    bind_leaf(emitter, kernel->prefix.index, "step", false);
}

void fill_prefix(Emitter *emitter, Holes *holes) {
  const Kernel *kernel = emitter->kernel;
  const Prefix *prefix = &kernel->prefix;
  fill(emitter, holes, "each_part", "%s", each_part(emitter, prefix->start));
  fill(emitter, holes, "lanes_take_steps", "%d", !kernel->has_lanes);
  fill(emitter, holes, "stores_last", "%d", prefix->stores_last);
  fill(emitter, holes, "run_steps", "%d", prefix->is_serial ? 1 : PREFIX_RUN);
  fill(emitter, holes, "low", "%s", emit_value(emitter, prefix->index->low));
  fill(emitter, holes, "high", "%s", emit_value(emitter, prefix->index->high));
  fill(emitter, holes, "skips", "%s", prefix->skips ? emit_value(emitter, prefix->skips) : "0");
  open_scope(emitter);
  emit_state(emitter, "start", prefix->start);
  emit_state(emitter, "total", prefix->carry);
  fill(emitter, holes, "begin", "%s", close_scope(emitter));
  fill(emitter, holes, "carried_parts", "%s",
       prefix->other_part ? emit_value(emitter, prefix->other_part->high) : "0");
  open_scope(emitter);
  if (prefix->other_part) bind_leaf(emitter, prefix->other_part, "part", false);
  if (prefix->other_part) emit_state(emitter, "state", prefix->of_other_part);
  fill(emitter, holes, "carried_state", "%s", close_scope(emitter));
  open_scope(emitter);
  bind_state(emitter, "earlier", prefix->earlier, NULL);
  bind_state(emitter, "later", prefix->later, NULL);
  emit_state(emitter, "later", prefix->joined);
  fill(emitter, holes, "join", "%s", close_scope(emitter));
  open_step(emitter);
  emit_state(emitter, "state", prefix->term);
  fill(emitter, holes, "term", "%s", close_scope(emitter));
  open_step(emitter);
  bind_state(emitter, "state", prefix->earlier,
             prefix->stores_last && has_vectors(emitter) && !kernel->has_lanes ? "[0]" : NULL);
  emit_stores(emitter, kernel->stores, "");
  fill(emitter, holes, "finish", "%s", close_scope(emitter));
}
