#include "schedule/strategies/sorted_points.h"

#include <math.h>

#include "schedule/analysis/work.h"
#include "transform/lower.h"

SortedPoints begin_sorting(Scheduler *scheduler, Node *index, Nodes batch) {
  SortedPoints points = {.scheduler = scheduler, .index = index, .batch = batch, .room = scheduler->room / 4};
  points.place = make_index(scheduler->graph, index->name, index->low, index->high);
  points.order = add_intermediate(scheduler, "order", TYPE_INT, in_batch(&points, index));
  points.order->dtype = DTYPE_I32;
  return points;
}

Nodes in_batch(const SortedPoints *points, Node *last) {
  return nodes_with(points->scheduler->context, points->batch, last);
}

Kernel *add_store(SortedPoints *points, Tensor *tensor, Nodes indices, Nodes subscripts, Node *value) {
  Statement statement = {.tensor = tensor, .indices = indices, .subscripts = subscripts, .value = value};
  PUSH(points->scheduler->context, points->kernels, make_kernel(points->scheduler, &statement, NULL));
  return &points->kernels.items[points->kernels.count - 1];
}

Node *store_beside(SortedPoints *points, const char *name, Nodes indices, Node *value) {
  Tensor *tensor = add_intermediate(points->scheduler, name, value->type, indices);
  add_store(points, tensor, indices, indices, value);
  return load_at(points->scheduler->graph, tensor, indices);
}

Node *point_at(const SortedPoints *points, Node *place) {
  return load_at(points->scheduler->graph, points->order, in_batch(points, place));
}

static bool is_exact_as_real(Graph *graph, Node *node) {
  if (node->type != TYPE_INT) return false;
  Interval interval = interval_of(graph, node);
  return fmax(-interval.least, interval.most) <= 0x1p24;
}

static Node *at_place(Rewriter *rewriter, Node *node) {
  SortedPoints *points = rewriter->state;
  Graph *graph = points->scheduler->graph;
  Context *context = graph->context;
  Node *point = points->index;
  if (!depends_on(node, point)) return node;
  if (node == point) return point_at(points, points->place);
  // Vectors compare reals much faster than integers.
  if (operations[node->op].binding == BINDS_COMPARE && is_exact_as_real(graph, node->args[0]) &&
      is_exact_as_real(graph, node->args[1]))
    node = make_binary(graph, node->op, cast(graph, node->args[0], TYPE_REAL),
                       cast(graph, node->args[1], TYPE_REAL));
  bool is_own = node->type == TYPE_REAL && node->free.count == 1 && !node->nesting;
  if ((node->op != OP_LOAD && !is_own) || can_fault(context, just(context, node)))
    return rewrite_arguments(rewriter, node);
  Node *moved = substitute_one(graph, node, point, point_at(points, points->place));
  Nodes axes = nodes_ending_in(context, moved->free, points->place);
  double bytes =
      indices_size(graph, axes) * (node->type == TYPE_REAL ? dtype_size(points->scheduler->schedule->real) : 8);
  bool fits = bytes <= points->room && axes.count <= RICCI_MAX_RANK;
  FOR_EACH (axis, axes) {
    fits &= (*axis)->op == OP_INDEX && has_known_range(*axis) && is_constant((*axis)->low, 0);
  }
  if (!fits || node->type == TYPE_BOOL) return moved;
  points->room -= bytes;
  return store_beside(points, "sorted", axes, moved);
}

Node *in_sorted_order(SortedPoints *points, Node *node) {
  Rewriter rewriter = {points->scheduler->graph, at_place, points, points->moved};
  node = rewrite(&rewriter, node);
  points->moved = rewriter.done;
  return node;
}
