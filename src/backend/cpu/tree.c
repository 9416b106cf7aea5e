#include "backend/cpu/tree.h"

#include "backend/cpu/addresses.h"
#include "backend/cpu/tasks.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

static void begin_tree_rows(Emitter *emitter, Holes *holes, Launch *launch) {
  bind_position(emitter, begin_rows(emitter, holes, launch, emitter->kernel->indices, 1), "lane", "1", false);
  fill(emitter, holes, "points", "%s", emit_value(emitter, emitter->kernel->tree.point->high));
  fill(emitter, holes, "leaf", "%d", TREE_LEAF);
}

static void fill_address(Emitter *emitter, Holes *holes, const char *name, const Node *read, bool is_used) {
  fill(emitter, holes, name, "%s", is_used ? emit_address(emitter, read) : "0");
}

const char *write_cpu_tree(Emitter *emitter, Launch *launch) {
  const Tree *tree = &emitter->kernel->tree;
  const Tensor *boxes = tree->boxes->tensor;
  Holes holes = {0};
  begin_tree_rows(emitter, &holes, launch);
  fill_address(emitter, &holes, "records", tree->records, tree->stage != TREE_BRANCHES);
  fill_address(emitter, &holes, "order", tree->order, tree->stage == TREE_LEAVES);
  fill_address(emitter, &holes, "boxes", tree->boxes, tree->stage != TREE_PIECES);
  fill(emitter, &holes, "box_count", "%s", emit_parameter(emitter, boxes->shape[boxes->rank - 1]));
  fill(emitter, &holes, "piece", "%s", emit_parameter(emitter, tree->piece));
  fill(emitter, &holes, "makes_pieces", "%d", tree->stage == TREE_PIECES);
  fill(emitter, &holes, "makes_leaves", "%d", tree->stage == TREE_LEAVES);
  open_scope(emitter);
  bind_leaf(emitter, tree->point, "point", false);
  if (tree->stage == TREE_PIECES) emit_into(emitter, "records[point].at", tree->coordinates, false);
  fill(emitter, &holes, "coordinates", "%s", close_scope(emitter));
  end_rows(emitter, &holes);
  return format_string(emitter->context, "enum { K(AXES) = %d };\n%s%s", tree->coordinates.count,
                       instantiate(emitter->context, "tree_order.h", &holes),
                       instantiate(emitter->context, "tree.c", &holes));
}

const char *write_cpu_nearest(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  begin_tree_rows(emitter, &holes, launch);
  fill_selection_row(emitter, &holes, false);
  open_scope(emitter);
  bind_lanes(emitter, kernel->tree.box, "box", "count");
  fill(emitter, &holes, "bound", "%s", emit_as(emitter, kernel->tree.bound, true));
  fill(emitter, &holes, "box", "%s", close_scope(emitter));
  open_scope(emitter);
  bind_lanes(emitter, kernel->selection.index, "place", "count");
  fill(emitter, &holes, "key", "%s", emit_as(emitter, kernel->stores.items[0].value, true));
  fill(emitter, &holes, "term", "%s", close_scope(emitter));
  open_scope(emitter);
  bind_leaf(emitter, kernel->selection.index, "(first + at)", false);
  fill(emitter, &holes, "label", "%s", emit_value(emitter, kernel->selection.label));
  fill(emitter, &holes, "find_label", "%s", close_scope(emitter));
  fill(emitter, &holes, "passes_nan", "%d", kernel->tree.passes_nan);
  end_rows(emitter, &holes);
  return instantiate(emitter->context, "heap.h nearest.c", &holes);
}
