#include "backend/cpu/generate.h"

#include <math.h>

#include "backend/cpu/pair.h"
#include "backend/cpu/scan.h"
#include "backend/cpu/two_sided.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

// A task should outweigh handing it out, and a light element is worth a second copy for whole vectors.
enum { LEAST_TASK_WORK = 1 << 17, TASKS_FOR_EACH_THREAD = 16, MAX_LIGHT_NODES = 400, MAX_LIGHT_KEY_WORK = 40 };

// A task asks whether it is cancelled after about this much work.
enum { WATCHED_WORK = 1 << 22 };

static int lane_count(const Emitter *emitter) {
  return target_lanes(&emitter->schedule->target, emitter->schedule->real);
}

// A map may store an element twice.
static bool overlaps_at_ends(const Kernel *kernel, int step) {
  const Node *last = step > 1 ? kernel->indices.items[kernel->indices.count - 1] : NULL;
  return last && kernel->kind == KERNEL_MAP && !kernel->stores.items[0].accumulates &&
         !last->high->is_capacity && known_size(last) >= step;
}

// Divides the indices into rows and, along the last one, units of `step`. Opens the scope of a row.
static Node *begin_rows(Emitter *emitter, Holes *holes, Launch *launch, Nodes indices, int step) {
  Node *last = indices.count ? indices.items[indices.count - 1] : NULL;
  Nodes outer = nodes_without(emitter->context, indices, last);
  int64_t width = last ? known_size(last) : 1,
          units = llround(indices_size(emitter->graph, outer)) *
                  (overlaps_at_ends(emitter->kernel, step) ? width / step : divide_up(width, step));
  double tasks = fmin(emitter->kernel->work / LEAST_TASK_WORK,
                      (double)emitter->schedule->target.threads * TASKS_FOR_EACH_THREAD);
  int64_t task_units = larger(1, divide_up(units, larger(1, (int64_t)tasks)));
  launch->tasks = divide_up(units, task_units);
  open_scope(emitter);
  fill(emitter, holes, "width", "%s", emit_count(emitter, just(emitter->context, last)));
  fill(emitter, holes, "row_count", "%s", emit_count(emitter, outer));
  int64_t watched = 1;
  while ((double)watched * emitter->kernel->work < (double)units * WATCHED_WORK && watched < units)
    watched *= 2;
  fill(emitter, holes, "unwatched_units", "%s", emit_parameter(emitter, watched - 1));
  fill(emitter, holes, "task_units", "%s", emit_parameter(emitter, task_units));
  open_scope(emitter);
  emit_unravel(emitter, outer, "row", "whole");
  return last;
}

static void bind_position(Emitter *emitter, Node *index, const char *position, const char *count,
                          bool has_lanes) {
  if (has_lanes)
    bind_lanes(emitter, index, position, count);
  else if (index)
    bind_leaf(emitter, index, position, false);
}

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
    const char *body = close_scope(emitter);
    emit_line(emitter, "vreal turned%d[LANES];", n);
    emit_block(emitter, "UNROLLED for (int line = 0; line < LANES; line++)", body);
    emit_line(emitter, "v_transpose(turned%d, 1);", n);
  }
  open_scope(emitter);
  bind_leaf(emitter, across, "line", false);
  for (int n = 0; n < reads.count; n++)
    give_name(emitter, reads.items[n], format_string(context, "turned%d[line]", n));
  emit_stores(emitter, emitter->kernel->stores, "");
  const char *body = close_scope(emitter);
  emit_block(emitter, "for (whole line = 0; line < LANES; line++)", body);
}

static const char *write_map(Emitter *emitter, Launch *launch) {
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
  fill(emitter, &holes, "row", "%s", close_scope(emitter));
  fill(emitter, &holes, "uniform", "%s", close_scope(emitter));
  fill(emitter, &holes, "step", "%d", step);
  fill(emitter, &holes, "overlaps", "%d", overlaps_at_ends(kernel, step));
  Nodes roots = kernel_roots(emitter->graph, kernel);
  fill(emitter, &holes, "is_light", "%d",
       kernel->has_lanes && !outer_reducers(emitter->context, roots).count &&
           outer_nodes(emitter->context, roots).count < MAX_LIGHT_NODES);
  return instantiate(emitter->context, "map.c", &holes);
}

static const char *write_prefix(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  Node *last =
      begin_rows(emitter, &holes, launch, kernel->indices, kernel->has_lanes ? lane_count(emitter) : 1);
  open_scope(emitter);
  bind_position(emitter, last, "lane", "count", kernel->has_lanes);
  fill_prefix(emitter, &holes);
  fill(emitter, &holes, "chain", "%s", close_scope(emitter));
  fill(emitter, &holes, "row", "%s", close_scope(emitter));
  fill(emitter, &holes, "uniform", "%s", close_scope(emitter));
  return instantiate(emitter->context, "prefix.c", &holes);
}

static const char *write_selection(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  bool over_rows = kernel->has_lanes && !kernel->lanes_over_keys;
  int row_step = over_rows ? lane_count(emitter) : 1;
  bind_position(emitter, begin_rows(emitter, &holes, launch, kernel->indices, row_step), "lane", "rows",
                over_rows);
  fill_selection_row(emitter, &holes, true);
  open_scope(emitter);
  bind_position(emitter, kernel->selection.index, "position", "keys", kernel->lanes_over_keys);
  fill_selection_key(emitter, &holes, true);
  fill(emitter, &holes, "term", "%s", close_scope(emitter));
  fill(emitter, &holes, "row", "%s", close_scope(emitter));
  fill(emitter, &holes, "uniform", "%s", close_scope(emitter));
  fill(emitter, &holes, "row_step", "%d", row_step);
  fill(emitter, &holes, "key_step", "%d", kernel->lanes_over_keys ? lane_count(emitter) : 1);
  Node *key = kernel->stores.items[0].value;
  fill(emitter, &holes, "is_real", "%d", key->type == TYPE_REAL);
  fill(emitter, &holes, "skips_runs", "%d",
       key->type == TYPE_REAL && expression_work(emitter->graph, key) <= MAX_LIGHT_KEY_WORK);
  const char *heap = instantiate(emitter->context, "heap.h", &holes);
  return format_string(emitter->context, "%s\n%s", heap, instantiate(emitter->context, "select.c", &holes));
}

static const char *write_kernel(Emitter *emitter, Launch *launch) {
  switch (emitter->kernel->kind) {
  case KERNEL_PAIR: return write_cpu_pair(emitter, launch);
  case KERNEL_SELECT:
    return (emitter->kernel->pair.reducer ? write_cpu_pair_selection : write_selection)(emitter, launch);
  case KERNEL_TWO_SIDED: return write_cpu_two_sided(emitter, launch);
  case KERNEL_PREFIX: return write_prefix(emitter, launch);
  case KERNEL_SCAN: return write_cpu_scan(emitter, launch);
  default: return write_map(emitter, launch);
  }
}

Module generate_cpu_module(const Schedule *schedule) {
  static const char *const files[] = {
      "cpu_prelude.h",   "scalar.h",       "vector.h",      "vector_16_bits.h", "vector_memory.h",
      "vector_tables.h", "vector_exact.h", "vector_math.h", "vector_powers.h",  "vector_angles.h"};
  Text prelude = {.context = schedule->program->graph->context};
  text_add(&prelude, "#define VECTOR_BYTES %d\n_Bool (*is_cancelled)(void);\n", schedule->target.vector_bytes);
  for (int i = 0; i < COUNT_OF(files); i++)
    text_add(&prelude, "%s", instantiate(prelude.context, files[i], &(Holes){0}));
  return write_module(schedule, text_string(&prelude), write_kernel);
}
