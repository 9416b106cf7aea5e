#include "backend/cpu/two_sided.h"

#include <math.h>

#include "backend/cpu/addresses.h"
#include "backend/cpu/pair.h"
#include "backend/emit/holes.h"
#include "backend/emit/sweep_holes.h"
#include "schedule/analysis/work.h"

enum { MAX_HELD_EXPONENTS = 4 };

static const char *lane_step_code(Emitter *emitter, bool quick) {
  static const char *const operands[] = {
      [LEFT] = "v_splat(weights[%d * K(PLANE)])", [RIGHT] = "right[%d]", [FIXED] = "fixed[%d]"};
  const Sweep *sweep = &emitter->kernel->sweep;
  open_pair_function(emitter);
  for (int side = 0; side < SIDES; side++) {
    Nodes variables = sweep->lanes.operands[side].variables;
    for (int i = 0; i < variables.count; i++)
      bind_leaf(emitter, variables.items[i], format_string(emitter->context, operands[side], i), true);
  }
  Nodes terms = {0};
  FOR_EACH (member, sweep->wide) {
    PUSH(emitter->context, terms, quick ? member->quick.term : member->term);
  }
  if (quick) terms = with_direct_divisions(emitter->graph, terms);
  for (int i = 0, by_row = members_by_row(sweep->wide); i < terms.count; i++) {
    emit_line(emitter, "%s[%d] += %s;", i < by_row ? "row_sums" : "column_sums", i < by_row ? i : i - by_row,
              emit_as(emitter, terms.items[i], true));
  }
  return close_scope(emitter);
}

static void fill_lanes(Emitter *emitter, Holes *holes) {
  const Sweep *sweep = &emitter->kernel->sweep;
  const PairTile *lanes = &sweep->lanes;
  for (int side = RIGHT; side <= FIXED; side++) {
    open_pair_function(emitter);
    bind_leaf(emitter, side == RIGHT ? sweep->column : sweep->row, "line", false);
    bind_lanes(emitter, lanes->column, "lane", "count");
    emit_into(emitter, "values", lanes->operands[side].values, true);
    fill(emitter, holes, side == RIGHT ? "right_operands" : "fixed_operands", "%s", close_scope(emitter));
    fill(emitter, holes, side == RIGHT ? "right_count" : "fixed_count", "%d",
         lanes->operands[side].values.count);
  }
  open_pair_function_at(emitter, sweep->row, "row", sweep->column, "column");
  bind_leaf(emitter, lanes->column, "lane", false);
  emit_prefetches(emitter, lanes->operands[FIXED].values, sweep->row, lanes->column);
  emit_prefetches(emitter, lanes->operands[RIGHT].values, sweep->column, lanes->column);
  fill(emitter, holes, "prefetch_lanes", "%s", close_scope(emitter));
  fill(emitter, holes, "lanes", "%s", emit_value(emitter, lanes->column->high));
  fill(emitter, holes, "wide_count", "%d", sweep->wide.count);
  fill(emitter, holes, "wide_by_row", "%d", members_by_row(sweep->wide));
  fill(emitter, holes, "wide_members", "%s", members_code(emitter, sweep->wide));
  fill(emitter, holes, "quick_step", "%s", lane_step_code(emitter, true));
  fill(emitter, holes, "step", "%s", lane_step_code(emitter, false));
  fill(emitter, holes, "tile_rows", "%d", emitter->kernel->rows_at_once);
}

static void fill_pairs(Emitter *emitter, Holes *holes) {
  const Sweep *sweep = &emitter->kernel->sweep;
  Nodes values = pair_values(emitter, true), exponents = exponents_in(emitter->context, values, sweep->column);
  exponents.count = (int)smaller(exponents.count, MAX_HELD_EXPONENTS);
  fill_sweep(emitter, holes, exponents);
  open_quick_function(emitter);
  emit_into(emitter, "values", exponents, true);
  fill(emitter, holes, "exponents", "%s", close_scope(emitter));
  open_pair_function_at(emitter, sweep->row, "row", sweep->column, "column");
  emit_prefetches(emitter, values, sweep->row, sweep->column);
  fill(emitter, holes, "prefetch", "%s", close_scope(emitter));
  fill(emitter, holes, "plain_members", "%s", members_code(emitter, sweep->plain));
  unsigned checks_operands = 0;
  FOR_EACH (member, sweep->wide) {
    checks_operands |= member->quick.checks_operands;
  }
  fill(emitter, holes, "checks_operands", "%u", checks_operands);
}

const char *write_cpu_two_sided(Emitter *emitter, Launch *launch) {
  Context *context = emitter->context;
  const Kernel *kernel = emitter->kernel;
  const Sweep *sweep = &kernel->sweep;
  Holes holes = {0};
  Text code = {.context = context};
  if (kernel->pair.reducer) text_add(&code, "%s\n", write_pair_block(emitter, &(Holes){0}));
  fill(emitter, &holes, "low", "%s", kernel->pair.reducer ? emit_value(emitter, kernel->pair.depth->low) : "0");
  fill(emitter, &holes, "high", "%s",
       kernel->pair.reducer ? emit_value(emitter, kernel->pair.depth->high) : "0");
  open_batch(emitter, &holes);
  fill(emitter, &holes, "find_batch", "%s", close_scope(emitter));
  fill(emitter, &holes, "task_rows", "%s", emit_parameter(emitter, sweep->task_rows));
  fill(emitter, &holes, "total_type", "%s",
       kernel->stores.items[0].tensor->dtype == DTYPE_F64 ? "double" : "float");
  fill(emitter, &holes, "has_lanes", "%d", sweep->wide.count > 0);
  fill_pairs(emitter, &holes);
  text_add(&code, "%s\n", instantiate(context, "sweep_pairs.c", &holes));
  if (sweep->wide.count) {
    fill_lanes(emitter, &holes);
    text_add(&code, "%s\n", instantiate(context, "sweep_lanes.c", &holes));
  }
  text_add(&code, "%s", instantiate(context, "two_sided.c", &holes));
  int64_t down = divide_up(known_size(sweep->row), sweep->task_rows),
          across = divide_up(known_size(sweep->column), sweep->task_columns);
  launch->tasks = llround(indices_size(emitter->graph, kernel->indices)) * larger(down, across);
  launch->rounds = (int)smaller(down, across);
  return text_string(&code);
}
