#include "backend/cpu/rows.h"

#include "backend/cpu/addresses.h"
#include "backend/cpu/tasks.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

// A light element is worth a second copy for whole vectors.
enum { MAX_LIGHT_NODES = 400, MAX_LIGHT_KEY_WORK = 40 };
// A processor foresees neither reads down the columns of a matrix, nor those along so many rows at once.
enum { SQUARES_AHEAD = 2 };
// Fewer do not repay a compilation for each length of their rows.
enum { LEAST_SHORT_ROW_ELEMENTS = 1 << 16 };

// Reads that run across the lanes are taken a square at a time, along their own lines, and then transposed.
static void emit_turned_square(Emitter *emitter, Node *lane) {
  Context *context = emitter->context;
  Node *across = emitter->kernel->serial.items[0];
  Nodes reads = crossing_reads(emitter->graph, emitter->kernel, lane, across);
  for (int n = 0; n < reads.count; n++) {
    open_scope(emitter);
    Node *line = bind_variable(emitter, "(lane + line)", TYPE_INT, false);
    bind_lanes(emitter, across, "0", "LANES");
    emit_line(emitter, "turned%d[line] = %s;", n,
              emit_value(emitter, substitute_one(emitter->graph, reads.items[n], lane, line)));
    Node *ahead = bind_variable(emitter, format_string(context, "(lane + line + %d * LANES)", SQUARES_AHEAD),
                                TYPE_INT, false);
    Node *later = substitute(emitter->graph, reads.items[n], (Node *[]){lane, across},
                             (Node *[]){ahead, make_int(emitter->graph, lane_count(emitter) - 1)}, 2);
    emit_prefetches(emitter, just(context, later), ahead, ahead);
    const char *body = close_scope(emitter);
    emit_line(emitter, "vreal turned%d[LANES];", n);
    emit_block(emitter, "UNROLLED for (int line = 0; line < LANES; line++)", body);
    emit_line(emitter, "v_transpose(turned%d, 1);", n);
  }
  open_scope(emitter);
  bind_leaf(emitter, across, "line", false);
  for (int n = 0; n < reads.count; n++)
    give_name(emitter, reads.items[n], format_string(context, "turned%d[line]", n));
  Node *ahead =
      bind_variable(emitter, format_string(context, "(lane + %d * LANES)", SQUARES_AHEAD), TYPE_INT, false);
  Nodes nodes = outer_nodes(context, kernel_roots(emitter->graph, emitter->kernel));
  FOR_EACH (access, nodes) {
    if ((*access)->op == OP_LOAD && step_along(emitter->graph, *access, lane) == 1)
      emit_prefetches(emitter, just(context, substitute_one(emitter->graph, *access, lane, ahead)), ahead,
                      across);
  }
  emit_stores(emitter, emitter->kernel->stores, "");
  const char *body = close_scope(emitter);
  emit_block(emitter, "for (whole line = 0; line < LANES; line++)", body);
}

const char *write_cpu_map(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  int step = kernel->has_lanes ? lane_count(emitter) : 1;
  Node *last = begin_rows(emitter, &holes, launch, kernel->indices, step);
  open_scope(emitter);
  bind_position(emitter, last, "lane", "count", kernel->has_lanes);
  if (kernel->turns_squares)
    emit_turned_square(emitter, last);
  else
    emit_in_loops(emitter, kernel->serial, "");
  fill(emitter, &holes, "element", "%s", close_scope(emitter));
  open_scope(emitter);
  bind_position(emitter, last, "lane", "count", kernel->has_lanes);
  emit_stores(emitter, kernel->interior, "");
  fill(emitter, &holes, "interior", "%s", close_scope(emitter));
  end_rows(emitter, &holes);
  fill(emitter, &holes, "has_interior", "%d", kernel->interior.count > 0);
  // Its masks are then constants.
  bool is_short = kernel->has_lanes && known_size(last) <= step && !last->high->is_capacity &&
                  !kernel->interior.count &&
                  indices_size(emitter->graph, kernel->indices) >= LEAST_SHORT_ROW_ELEMENTS;
  fill(emitter, &holes, "short_width", "%d", is_short ? (int)known_size(last) : 0);
  fill(emitter, &holes, "edge", "%d", MAP_EDGE);
  fill(emitter, &holes, "step", "%d", step);
  fill(emitter, &holes, "overlaps", "%d", overlaps_at_ends(kernel, step));
  Nodes roots = kernel_roots(emitter->graph, kernel);
  fill(emitter, &holes, "is_light", "%d",
       kernel->has_lanes && !outer_reducers(emitter->context, roots).count &&
           outer_nodes(emitter->context, roots).count < MAX_LIGHT_NODES);
  return instantiate(emitter->context, "map.c", &holes);
}

const char *write_cpu_prefix(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  Node *last =
      begin_rows(emitter, &holes, launch, kernel->indices, kernel->has_lanes ? lane_count(emitter) : 1);
  open_scope(emitter);
  bind_position(emitter, last, "lane", "count", kernel->has_lanes);
  fill_prefix(emitter, &holes);
  fill(emitter, &holes, "chain", "%s", close_scope(emitter));
  end_rows(emitter, &holes);
  return instantiate(emitter->context, "prefix.c", &holes);
}

const char *write_cpu_selection(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  bool over_rows = kernel->has_lanes && !kernel->lanes_over_keys;
  int row_step = over_rows ? lane_count(emitter) : 1;
  bind_position(emitter, begin_rows(emitter, &holes, launch, kernel->indices, row_step), "lane", "rows",
                over_rows);
  fill_selection_row(emitter, &holes, !kernel->selection.sorts_all);
  open_scope(emitter);
  bind_position(emitter, kernel->selection.index, "position", "keys", kernel->lanes_over_keys);
  fill_selection_key(emitter, &holes, !kernel->selection.sorts_all || kernel->lanes_over_keys);
  fill(emitter, &holes, "term", "%s", close_scope(emitter));
  end_rows(emitter, &holes);
  fill(emitter, &holes, "row_step", "%d", row_step);
  fill(emitter, &holes, "key_step", "%d", kernel->lanes_over_keys ? lane_count(emitter) : 1);
  Node *key = kernel->stores.items[0].value;
  fill(emitter, &holes, "is_real", "%d", key->type == TYPE_REAL);
  fill(emitter, &holes, "is_ragged", "%d", kernel->selection.is_ragged);
  if (kernel->selection.sorts_all) return instantiate(emitter->context, "sort.c", &holes);
  fill(emitter, &holes, "skips_runs", "%d",
       key->type == TYPE_REAL && expression_work(emitter->graph, key) <= MAX_LIGHT_KEY_WORK);
  const char *heap = instantiate(emitter->context, "heap.h", &holes);
  return format_string(emitter->context, "%s\n%s", heap, instantiate(emitter->context, "select.c", &holes));
}
