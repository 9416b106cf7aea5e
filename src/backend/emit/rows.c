// The stores of a row in turn. What one stores, the later ones take from its variable.
#include "backend/emit/emitter.h"

static void emit_along_held_row(Emitter *emitter, Statements stores, Node *index) {
  open_scope(emitter);
  bind_leaf(emitter, index, held_position(emitter), false);
  FOR_EACH (store, stores) {
    name_held_reads(emitter, just(emitter->context, store->value), index);
  }
  emit_stores(emitter, stores, "");
  emit_over_held_row(emitter, close_scope(emitter));
}

static void emit_along_row(Emitter *emitter, Statements stores, Nodes loops) {
  Context *context = emitter->context;
  Node *index = loops.items[0];
  const char *end = emit_value(emitter, index->high), *name = fresh_name(emitter, "i");
  bool is_lane = loops.count == 1;
  open_scope(emitter);
  if (is_lane && has_vectors(emitter))
    bind_lanes(emitter, index, name, "lanes");
  else
    bind_leaf(emitter, index, name, false);
  if (is_lane)
    emit_stores(emitter, stores, "");
  else
    emit_along_row(emitter, stores, nodes_without(context, loops, index));
  const char *body = close_scope(emitter);
  if (!is_lane) {
    emit_block(emitter, format_string(context, "for (whole %s = 0; %s < %s; %s++)", name, name, end, name),
               body);
  } else if (!has_vectors(emitter)) {
    emit_block(emitter,
               format_string(context, "ROW_LOOP for (int %s = member; %s < %s; %s += %d)", name, name, end,
                             name, emitter->kernel->group),
               body);
  } else {
    emit_line(emitter, "whole %s = 0;", name);
    emit_block(
        emitter,
        format_string(context, "for (const int lanes = LANES; %s + LANES <= %s; %s += LANES)", name, end, name),
        body);
    emit_block(emitter, format_string(context, "for (int lanes = %s - %s; lanes > 0; lanes = 0)", end, name),
               body);
  }
}

// A GPU's thread has a register for each of its columns. It adds the row's terms to them, or stores them.
static void emit_column_sums(Emitter *emitter, bool stores_them) {
  Context *context = emitter->context;
  const Kernel *kernel = emitter->kernel;
  const char *name = fresh_name(emitter, "i"), *end = emit_value(emitter, kernel->column->high);
  int count = 0;
  open_scope(emitter);
  bind_leaf(emitter, kernel->column, name, false);
  FOR_EACH (store, kernel->stores) {
    if (!adds_up_column(kernel, store)) continue;
    const char *sum = format_string(context, "column_sums[%d][n]", count++);
    Statement stored = *store;
    if (stores_them) {
      stored.value = bind_variable(emitter, sum, TYPE_REAL, false);
      emit_stores(emitter, (Statements){&stored, 1, 1}, "");
    } else {
      if (runs_over_held_row(emitter, kernel->column))
        name_held_reads(emitter, just(context, store->value), kernel->column);
      emit_line(emitter, "%s += %s;", sum, emit_value(emitter, store->value));
    }
  }
  const char *body = close_scope(emitter);
  emit_block(emitter,
             format_string(context,
                           "UNROLLED for (int n = 0, %s = member; n < COLUMNS; n++, %s += %d) if (%s%s < %s)",
                           name, name, kernel->group, stores_them ? "" : "is_row && ", name, end),
             body);
}

void store_column_sums(Emitter *emitter) { emit_column_sums(emitter, true); }

// The stores from `first` on that have its loops and do not read each other.
static Statements phase_from(Context *context, Statement *first, const Statement *end) {
  Statements phase = {first, 0, 0};
  Map written = {0};
  for (const Statement *store = first; store < end; store++, phase.count++) {
    if (store->indices.items != first->indices.items && (store->indices.count || first->indices.count)) break;
    if (reads_from(nodes_under(context, store->value), &written)) break;
    map_visit(context, &written, store->tensor);
  }
  return phase;
}

void emit_and_keep(Emitter *emitter, Statements stores, const char *guard) {
  emit_stores(emitter, stores, guard);
  FOR_EACH (store, stores) {
    give_name(emitter, load_at(emitter->graph, store->tensor, store->subscripts),
              emit_value(emitter, store->value));
  }
}

void emit_row(Emitter *emitter, const char *guard) {
  Statements stores = emitter->kernel->stores;
  for (Statement *first = stores.items; first < stores.items + stores.count;) {
    Statements phase = phase_from(emitter->context, first, stores.items + stores.count);
    if (!first->indices.count) {
      emit_and_keep(emitter, phase, guard);
    } else if (!adds_up_column(emitter->kernel, first)) {
      if (first->indices.count == 1 && runs_over_held_row(emitter, first->indices.items[0]))
        emit_along_held_row(emitter, phase, first->indices.items[0]);
      else
        emit_along_row(emitter, phase, first->indices);
    }
    first += phase.count;
  }
  if (emitter->kernel->part) emit_column_sums(emitter, false);
}
