#include "backend/emit/scan_holes.h"

#include <inttypes.h>

#include "schedule/analysis/work.h"
#include "schedule/scans.h"

static const char *local_offset(Context *context, const Local *local, bool is_before) {
  if (!local->is_double) return format_string(context, "%" PRId64, local->offset);
  return format_string(context, "%" PRId64 " %c turn * %" PRId64,
                       local->offset + (is_before ? local->bytes : 0), is_before ? '-' : '+', local->bytes);
}

static void name_locals(Emitter *emitter, const Recurrence *recurrence) {
  Context *context = emitter->context;
  FOR_EACH (item, recurrence->locals) {
    const Local *local = *item;
    for (int axis = 0; axis < local->now->rank; axis++)
      PUSH(context, emitter->compiled_strides, local->now->strides[axis] * local->now->shape[axis]);
    for (int is_before = 0; is_before < 2; is_before++) {
      char *values = format_string(context, "((%s *)(local + %s))", type_name(local->now->type, false),
                                   local_offset(context, local, is_before));
      if (local->parts)
        values = format_string(context, "Parts<%d, %" PRId64 ">{%s}", local->parts,
                               local->elements / local->parts, values);
      map_put(context, &emitter->fields, is_before ? local->before : local->now, values);
    }
  }
}

int64_t fill_recurrence(Emitter *emitter, Holes *holes, const Recurrence *recurrence, int64_t wanted) {
  int64_t groups = recurrence->chains / recurrence->sharing;
  int64_t taken = smaller(recurrence->slots, divide_up(recurrence->sharing, larger(1, wanted / groups)));
  int64_t tasks_in_group = divide_up(recurrence->sharing, taken);
  name_locals(emitter, recurrence);
  open_scope(emitter);
  emit_unravel(emitter, recurrence->batch, "number", "whole");
  for (int i = 0; i < recurrence->batch.count; i++)
    emit_line(emitter, "chain->batch[%d] = %s;", i, emit_value(emitter, recurrence->batch.items[i]));
  const char *low = emit_value(emitter, recurrence->time->low),
             *high = emit_value(emitter, recurrence->time->high);
  emit_line(emitter, "chain->low = %s;", low);
  emit_line(emitter, "chain->high = %s;", high);
  emit_line(emitter, "chain->first = %s;", recurrence->is_reverse ? "chain->high - 1" : "chain->low");
  emit_line(emitter, "chain->steps = chain->high - chain->low;");
  fill(emitter, holes, "find_chain", "%s", close_scope(emitter));
  fill(emitter, holes, "batch_rank", "%d", (int)larger(1, recurrence->batch.count));
  fill(emitter, holes, "direction", "%d", recurrence->is_reverse ? -1 : 1);
  fill(emitter, holes, "slots", "%d", recurrence->slots);
  fill(emitter, holes, "local_bytes", "%" PRId64, recurrence->local_bytes);
  fill(emitter, holes, "sharing", "%s", emit_parameter(emitter, recurrence->sharing));
  fill(emitter, holes, "tasks_in_group", "%s", emit_parameter(emitter, tasks_in_group));
  return groups * tasks_in_group;
}

void open_chain_function(Emitter *emitter, const Recurrence *recurrence) {
  open_scope(emitter);
  for (int i = 0; i < recurrence->batch.count; i++)
    bind_leaf(emitter, recurrence->batch.items[i], format_string(emitter->context, "chain->batch[%d]", i),
              false);
  bind_leaf(emitter, recurrence->time, "time", false);
  give_name(emitter, recurrence->time->low, "chain->low");
  give_name(emitter, recurrence->time->high, "chain->high");
}

void bind_flat_indices(Emitter *emitter, Nodes indices, const char *position) {
  int64_t inner = 1;
  for (int i = indices.count - 1; i >= 0; inner *= known_size(indices.items[i--])) {
    const char *name = fresh_name(emitter, "i");
    const char *wrap = i ? format_string(emitter->context, " %% %" PRId64, known_size(indices.items[i])) : "";
    emit_line(emitter, "const whole %s = (unsigned)%s / %" PRId64 "%s;", name, position, inner, wrap);
    bind_leaf(emitter, indices.items[i], name, false);
  }
}

void fill_product(Emitter *emitter, Holes *holes, const Recurrence *recurrence, const StepProduct *product) {
  open_chain_function(emitter, recurrence);
  bind_flat_indices(emitter, product->rows, "row");
  bind_flat_indices(emitter, product->terms, "term");
  emit_line(emitter, "return %s;", emit_value(emitter, product->weight));
  fill(emitter, holes, "weight", "%s", close_scope(emitter));
  fill(emitter, holes, "rows", "%" PRId64, product->row_count);
  fill(emitter, holes, "depth", "%" PRId64, product->depth);
  fill(emitter, holes, "is_chained", "%d", product->is_chained);
  fill(emitter, holes, "vector_offset", "%s",
       local_offset(emitter->context, product->vector, product->reads_before));
  fill(emitter, holes, "results_offset", "%s", local_offset(emitter->context, product->results, false));
}

Holes more_holes(Context *context, const Holes *holes) {
  Holes copy = {0};
  FOR_EACH (hole, *holes) {
    PUSH(context, copy, *hole);
  }
  return copy;
}

Node *address_ahead(Graph *graph, Node *read, const Node *time) {
  Node *subscripts[RICCI_MAX_RANK];
  if (read->op != OP_LOAD || !depends_on(read, time) || read->tensor->is_local) return NULL;
  for (int axis = 0; axis < read->count; axis++) {
    subscripts[axis] = without_checks(graph, read->args[axis]);
    if (subscripts[axis]->has_load && !subscripts[axis]->known) return NULL;
  }
  return remake(graph, read, subscripts);
}
