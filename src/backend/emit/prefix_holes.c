#include "backend/emit/holes.h"

static void emit_state(Emitter *emitter, const char *name, FoldState state) {
  const char *values[2] = {"", ""};
  for (int i = 0; i < 2 && state.parts[i]; i++)
    values[i] = emit_as(emitter, state.parts[i], has_vectors(emitter));
  emit_line(emitter, "%s = STATE(%s, %s);", name, values[0], values[state.parts[1] != NULL]);
}

static void bind_state(Emitter *emitter, const char *name, FoldState state) {
  for (int i = 0; i < 2 && state.parts[i]; i++)
    bind_leaf(emitter, state.parts[i], format_string(emitter->context, "%s.%s", name, i ? "second" : "first"),
              has_vectors(emitter));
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
  fill(emitter, holes, "state_type", "%s", type_name(prefix->start.parts[0]->type, has_vectors(emitter)));
  fill(emitter, holes, "is_real", "%d", prefix->start.parts[0]->type == TYPE_REAL);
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
  bind_state(emitter, "earlier", prefix->earlier);
  bind_state(emitter, "later", prefix->later);
  emit_state(emitter, "later", prefix->joined);
  fill(emitter, holes, "join", "%s", close_scope(emitter));
  open_step(emitter);
  emit_state(emitter, "state", prefix->term);
  fill(emitter, holes, "term", "%s", close_scope(emitter));
  open_step(emitter);
  bind_state(emitter, "state", prefix->earlier);
  if (prefix->stores_last && has_vectors(emitter) && !kernel->has_lanes)
    for (int i = 0; i < 2 && prefix->earlier.parts[i]; i++)
      bind_leaf(emitter, prefix->earlier.parts[i], i ? "state.second[0]" : "state.first[0]", false);
  emit_stores(emitter, kernel->stores, "");
  fill(emitter, holes, "finish", "%s", close_scope(emitter));
}
