#include "backend/cpu/tasks.h"

#include <math.h>

#include "schedule/analysis/work.h"

// A task should outweigh handing it out.
enum { LEAST_TASK_WORK = 1 << 17, TASKS_FOR_EACH_THREAD = 16 };
// A task asks whether it is cancelled after about this much work.
enum { WATCHED_WORK = 1 << 22 };

int lane_count(const Emitter *emitter) {
  return target_lanes(&emitter->schedule->target, emitter->schedule->real);
}

bool overlaps_at_ends(const Kernel *kernel, int step) {
  const Node *last = step > 1 ? kernel->indices.items[kernel->indices.count - 1] : NULL;
  if (kernel->task_rows && kernel->indices.count == 1) return false;
  return last && kernel->kind == KERNEL_MAP && !kernel->stores.items[0].accumulates &&
         !last->high->is_capacity && known_size(last) >= step;
}

// Divisions would cost a short row as much as its elements. So they are left out while only the last index
// moves.
static void open_row(Emitter *emitter, Nodes outer) {
  if (outer.count > 1) emit_line(emitter, "whole row_start = 0, row_end = 0, row_places[%d];", outer.count - 1);
  open_scope(emitter);
  if (outer.count < 2) {
    emit_unravel(emitter, outer, "row", "whole");
    return;
  }
  Node *fastest = outer.items[--outer.count];
  const char *size = emit_value(emitter, fastest->high);
  open_scope(emitter);
  emit_line(emitter, "const whole slower = row / %s;", size);
  emit_line(emitter, "row_start = slower * %s, row_end = row_start + %s;", size, size);
  emit_unravel(emitter, outer, "slower", "whole");
  for (int i = 0; i < outer.count; i++)
    emit_line(emitter, "row_places[%d] = %s;", i, emit_value(emitter, outer.items[i]));
  const char *body = close_scope(emitter);
  emit_block(emitter, "if (row >= row_end)", body);
  for (int i = 0; i < outer.count; i++)
    bind_leaf(emitter, outer.items[i], format_string(emitter->context, "row_places[%d]", i), false);
  bind_leaf(emitter, fastest, "(row - row_start)", false);
}

Node *begin_rows(Emitter *emitter, Holes *holes, Launch *launch, Nodes indices, int step) {
  Node *last = indices.count ? indices.items[indices.count - 1] : NULL;
  Nodes outer = nodes_without(emitter->context, indices, last);
  int64_t width = last ? known_size(last) : 1,
          units = llround(indices_size(emitter->graph, outer)) *
                  (overlaps_at_ends(emitter->kernel, step) ? width / step : divide_up(width, step));
  double tasks = fmin(emitter->kernel->work / LEAST_TASK_WORK,
                      (double)emitter->schedule->target.threads * TASKS_FOR_EACH_THREAD);
  int64_t task_units = larger(1, divide_up(units, larger(1, (int64_t)tasks)));
  int64_t task_rows = emitter->kernel->task_rows;
  if (task_rows) task_units = outer.count ? units / known_size(outer.items[0]) * task_rows : task_rows / step;
  // The patches of a row overlap, so tasks that are longer than a row take whole ones.
  int64_t units_in_row = larger(1, units / larger(1, llround(indices_size(emitter->graph, outer))));
  if (outer.count && task_units > units_in_row) task_units = round_up(task_units, units_in_row);
  launch->tasks = divide_up(units, task_units);
  open_scope(emitter);
  fill(emitter, holes, "width", "%s", emit_count(emitter, just(emitter->context, last)));
  fill(emitter, holes, "row_count", "%s", emit_count(emitter, outer));
  int64_t watched = 1;
  while ((double)watched * emitter->kernel->work < (double)units * WATCHED_WORK && watched < units)
    watched *= 2;
  fill(emitter, holes, "unwatched_units", "%s", emit_parameter(emitter, watched - 1));
  fill(emitter, holes, "task_units", "%s", emit_parameter(emitter, task_units));
  open_row(emitter, outer);
  return last;
}

void end_rows(Emitter *emitter, Holes *holes) {
  fill(emitter, holes, "row", "%s", close_scope(emitter));
  fill(emitter, holes, "uniform", "%s", close_scope(emitter));
}

void bind_position(Emitter *emitter, Node *index, const char *position, const char *count, bool has_lanes) {
  if (has_lanes)
    bind_lanes(emitter, index, position, count);
  else if (index)
    bind_leaf(emitter, index, position, false);
}
