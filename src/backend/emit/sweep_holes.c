#include "backend/emit/sweep_holes.h"

#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

static void name_elements(Emitter *emitter, Nodes nodes, const char *array) {
  for (int i = 0; i < nodes.count; i++)
    give_name(emitter, nodes.items[i], format_string(emitter->context, "%s[%d]", array, i));
}

void open_sweep_function(Emitter *emitter) {
  const Kernel *kernel = emitter->kernel;
  open_pair_function(emitter);
  bind_leaf(emitter, kernel->sweep.row, "row", false);
  if (has_vectors(emitter))
    bind_lanes(emitter, kernel->sweep.column, "column", "count");
  else
    bind_leaf(emitter, kernel->sweep.column, "column", false);
  if (kernel->pair.reducer) give_name(emitter, kernel->pair.reducer, "inner");
}

void open_quick_function(Emitter *emitter) {
  open_sweep_function(emitter);
  name_elements(emitter, emitter->kernel->sweep.row_operands, "row_operands");
  name_elements(emitter, emitter->kernel->sweep.column_operands, "column_operands");
}

Nodes pair_values(Emitter *emitter, bool quick) {
  const Sweep *sweep = &emitter->kernel->sweep;
  Nodes values = {0}, weights = quick ? sweep->quick_weights : sweep->lanes.operands[LEFT].values;
  FOR_EACH (member, sweep->plain) {
    PUSH(emitter->context, values, quick ? member->quick.term : member->term);
  }
  FOR_EACH (weight, weights) {
    PUSH(emitter->context, values, *weight);
  }
  return values;
}

int members_by_row(Members members) {
  int count = 0;
  FOR_EACH (member, members) {
    count += !member->by_column;
  }
  return count;
}

const char *members_code(Emitter *emitter, Members members) {
  open_pair_function(emitter);
  for (int i = 0; i < members.count; i++) {
    const Member *member = &members.items[i];
    emit_line(emitter, "factors[%d] = %s;", i,
              member->quick.factor ? emit_value(emitter, member->quick.factor) : "1");
    emit_line(emitter, "sums[%d] = %s + %s;", i, tensor_field(emitter, member->place->tensor),
              emit_value(emitter, element_offset(emitter, member->place)));
  }
  return close_scope(emitter);
}

void fill_sweep(Emitter *emitter, Holes *holes, Nodes given) {
  const Sweep *sweep = &emitter->kernel->sweep;
  bool vector = has_vectors(emitter);
  fill(emitter, holes, "rows", "%s", emit_value(emitter, sweep->row->high));
  fill(emitter, holes, "columns", "%s", emit_value(emitter, sweep->column->high));
  fill(emitter, holes, "task_columns", "%s", emit_parameter(emitter, sweep->task_columns));
  fill(emitter, holes, "row_operand_count", "%d", sweep->row_operands.count);
  fill(emitter, holes, "column_operand_count", "%d", sweep->column_operands.count);
  fill(emitter, holes, "given_count", "%d", given.count);
  fill(emitter, holes, "plain_count", "%d", sweep->plain.count);
  fill(emitter, holes, "plain_by_row", "%d", members_by_row(sweep->plain));
  fill(emitter, holes, "weight_count", "%d", sweep->quick_weights.count);
  fill(emitter, holes, "has_inner", "%d", emitter->kernel->pair.reducer != NULL);
  open_sweep_function(emitter);
  emit_into(emitter, "values", sweep->row_operands, false);
  fill(emitter, holes, "row_operands", "%s", close_scope(emitter));
  open_sweep_function(emitter);
  emit_into(emitter, "values", sweep->column_operands, vector);
  fill(emitter, holes, "column_operands", "%s", close_scope(emitter));
  open_quick_function(emitter);
  name_elements(emitter, given, "given");
  emit_into(emitter, "values", pair_values(emitter, true), vector);
  fill(emitter, holes, "quick_values", "%s", close_scope(emitter));
  open_sweep_function(emitter);
  emit_into(emitter, "values", pair_values(emitter, false), vector);
  fill(emitter, holes, "written_values", "%s", close_scope(emitter));
}
