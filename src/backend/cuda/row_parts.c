#include "backend/cuda/row_parts.h"

#include "backend/cuda/fours.h"
#include "backend/emit/skeleton.h"
#include "schedule/analysis/work.h"

static const char *announcements(Emitter *emitter, Nodes terms, Node *column) {
  Node *row = emitter->kernel->indices.items[0];
  open_scope(emitter);
  bind_leaf(emitter, row, "next_row", false);
  bind_leaf(emitter, column, "column", false);
  Nodes nodes = outer_nodes(emitter->context, terms);
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && depends_on(*read, row) && depends_on(*read, column))
      emit_line(emitter, "announce_read(%s);", address_code(emitter, *read));
  }
  return close_scope(emitter);
}

const char *write_row_parts(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  Nodes terms = {0};
  FOR_EACH (store, kernel->stores) {
    if (adds_up_column(kernel, store)) PUSH(emitter->context, terms, store->value);
  }
  Node *column = kernel->column;
  fill(emitter, &holes, "columns_of_thread", "%d", (int)divide_up(known_size(column), kernel->group));
  fill(emitter, &holes, "columns", "%s", emit_value(emitter, column->high));
  fill(emitter, &holes, "announce_reads", "%s", announcements(emitter, terms, column));
  launch->block_size = threads_in_block(kernel);
  launch->tasks = divide_up(known_size(kernel->part) * kernel->group, launch->block_size);
  fill(emitter, &holes, "block_size", "%d", launch->block_size);
  fill(emitter, &holes, "group", "%d", kernel->group);
  fill(emitter, &holes, "sum_count", "%d", terms.count);
  fill(emitter, &holes, "turns", "%d", (int)kernel->task_rows);
  fill(emitter, &holes, "parts", "%s", emit_value(emitter, kernel->part->high));
  fill(emitter, &holes, "rows", "%s", emit_count(emitter, kernel->indices));
  open_scope(emitter);
  emit_unravel(emitter, kernel->indices, "unit", "whole");
  hold_row(emitter);
  emit_row(emitter, "if (stores) ");
  fill(emitter, &holes, "element", "%s", close_scope(emitter));
  open_scope(emitter);
  bind_leaf(emitter, kernel->part, "part", false);
  store_column_sums(emitter);
  fill(emitter, &holes, "store_sums", "%s", close_scope(emitter));
  return instantiate(emitter->context, "row_parts.cu", &holes);
}
