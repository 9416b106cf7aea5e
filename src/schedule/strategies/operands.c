// Parts of a kernel that depend on only some of its loops: stored once, in the order that the lanes read them.
#include <math.h>

#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "transform/lower.h"

enum {
  LEAST_REUSE = 16,
  LEAST_WORK = 10,
  LEAST_EVALUATIONS = 1 << 18,
  STAGED_MIB = 16,
  LEAST_TILE_REUSE = 128,
  LEAST_TURNED_STEP = 256
};

typedef struct {
  Scheduler *scheduler;
  const Kernel *kernel;
  bool has_reducers;
  Kernels staged;
  Map copies;  // by their value. Each reducer has an index of its own, but they must share their terms.
  Nodes boxes; // so that copies of one length get one kernel
} Stager;

static bool reads_across_lanes(Graph *graph, const Kernel *kernel, Node *node, const Node *lane) {
  Nodes nodes = outer_nodes(graph->context, (Nodes){&node, 1, 1});
  FOR_EACH (item, nodes) {
    if ((*item)->op == OP_LOAD && depends_on(*item, lane) &&
        step_along(graph, *item, lane) != larger(1, kernel->neighbours))
      return true;
  }
  return false;
}

bool repays_staging(const Scheduler *scheduler, double elements, double evaluations) {
  return evaluations >= LEAST_EVALUATIONS && evaluations >= LEAST_REUSE * elements &&
         8 * elements <= scheduler->room / 4 && elements <= (STAGED_MIB << 20) / 4.0;
}

// A CPU's reducer would fetch a line for each element of such a read, where a map takes a square at a time.
static bool is_worth_turning(const Scheduler *scheduler, const Node *read, Nodes axes, const Node *lane) {
  Graph *graph = scheduler->graph;
  if (scheduler->target->is_gpu || read->op != OP_LOAD || !depends_on(read, lane) ||
      known_size(lane) < MAX_UNROLLED || step_along(graph, read, lane) < LEAST_TURNED_STEP)
    return false;
  double elements = indices_size(graph, axes),
         span = (double)step_along(graph, read, lane) * index_size(graph, lane);
  bool has_lines = false;
  FOR_EACH (axis, axes) {
    has_lines |= step_along(graph, read, *axis) == 1 && known_size(*axis) >= MAX_UNROLLED;
  }
  return has_lines && fmin(elements, span) > CACHED_ELEMENTS && elements <= tensor_elements(read->tensor) &&
         elements * dtype_size(scheduler->schedule->real) <= scheduler->room / 2;
}

// Whether the node reads nothing, but takes a CPU a costly operation for each lane. A subscript with a
// remainder mostly names neighbours, which a table would hide.
static bool is_costly_pattern(const Scheduler *scheduler, Node *node, const Node *lane) {
  if (scheduler->target->is_gpu || can_fault(scheduler->context, just(scheduler->context, node))) return false;
  Nodes nodes = outer_nodes(scheduler->context, just(scheduler->context, node));
  FOR_EACH (part, nodes) {
    if (depends_on(*part, lane) && operations[(*part)->op].cost >= LEAST_WORK &&
        (node->type != TYPE_INT || (*part)->op == OP_FLOOR_DIV))
      return true;
  }
  return false;
}

static Node *shared_box(Stager *stager, Node *index, Node *node) {
  Node *box = box_of(stager->scheduler->graph, index, node);
  FOR_EACH (other, stager->boxes) {
    if (box && known_size(*other) == known_size(box) && !box->high->is_capacity && !(*other)->high->is_capacity)
      return *other;
  }
  if (box) PUSH(stager->scheduler->context, stager->boxes, box);
  return box;
}

static Node *read_copy(Stager *stager, Node *value, Nodes axes) {
  Scheduler *scheduler = stager->scheduler;
  Node *key = closed_over(scheduler->graph, value, axes, axes);
  Tensor *tensor = map_get(&stager->copies, key);
  if (!tensor) {
    tensor = add_intermediate(scheduler, "operand", value->type, axes);
    map_put(scheduler->context, &stager->copies, key, tensor);
    PUSH(scheduler->context, stager->staged,
         make_kernel(scheduler, &(Statement){tensor, axes, axes, value, false, NULL}, NULL));
  }
  return load_at(scheduler->graph, tensor, axes);
}

static Node *staged(Rewriter *rewriter, Node *original) {
  Node *node = original;
  Stager *stager = rewriter->state;
  Scheduler *scheduler = stager->scheduler;
  Graph *graph = rewriter->graph;
  Nodes loops = stager->kernel->indices, axes = {0};
  Node *lane = loops.items[loops.count - 1];
  if (!node->free.count || (!node->has_load && !is_costly_pattern(scheduler, node, lane))) return node;
  double evaluations = indices_size(graph, loops);
  bool storable =
           !node->nesting && (node->type == TYPE_REAL || !node->has_load) && node->free.count < RICCI_MAX_RANK,
       in_reducer = false;
  Node *dependent = NULL, *box = NULL;
  FOR_EACH (index, node->free) {
    if ((*index)->op != OP_INDEX) continue;
    if (storable && !dependent && !has_known_range(*index)) box = shared_box(stager, dependent = *index, node);
    storable &= *index == dependent ? box != NULL : has_known_range(*index) && is_constant((*index)->low, 0);
    if (nodes_find(&loops, *index) < 0) {
      evaluations *= index_size(graph, *index);
      in_reducer = true;
    }
    PUSH(graph->context, axes, box && *index == dependent ? box : *index);
  }
  if (box) node = substitute_one(graph, node, dependent, box);
  if (box && lane == dependent) lane = box;
  if (stager->kernel->kind == KERNEL_REDUCE && in_reducer) lane = axes.items[axes.count - 1];
  double elements = indices_size(graph, axes);
  storable &= in_reducer == stager->has_reducers &&
              (repays_staging(scheduler, elements, evaluations) ||
               (storable && in_reducer && is_worth_turning(scheduler, node, axes, lane)));
  // The taps of a window would each get a copy, which together leave the cache.
  bool is_tap = scheduler->target->is_gpu && !in_reducer && node->op == OP_LOAD &&
                tensor_bytes(node->tensor) > STAGED_MIB << 20;
  if (!storable || is_tap) return rewrite_arguments(rewriter, original);
  if (!reads_across_lanes(graph, stager->kernel, node, lane) && expression_work(graph, node) < LEAST_WORK)
    return original;
  if (depends_on(node, lane)) axes = nodes_ending_in(graph->context, axes, lane);
  Node *value = node->type == TYPE_BOOL ? cast(graph, node, TYPE_REAL) : node;
  Node *read = read_copy(stager, value, axes);
  if (value != node) read = BINARY(read, NE, make_real(graph, 0));
  return box ? substitute_one(graph, read, box, dependent) : read;
}

void stage_parts(Scheduler *scheduler, Kernel *kernel, bool has_reducers, Kernels *scheduled) {
  Stager stager = {.scheduler = scheduler, .kernel = kernel, .has_reducers = has_reducers};
  Rewriter rewriter = {scheduler->graph, staged, &stager, {0}};
  FOR_EACH (store, kernel->stores) {
    store->value = rewrite(&rewriter, store->value);
  }
  Kernels fused = fuse_kernels(scheduler, stager.staged);
  FOR_EACH (earlier, fused) {
    schedule_map(scheduler, *earlier, scheduled);
  }
}

void stage_operands(Scheduler *scheduler, Kernel *kernel, Kernels *scheduled) {
  Nodes reducers = outer_reducers(scheduler->context, kernel_roots(scheduler->graph, kernel));
  if (kernel->indices.count) stage_parts(scheduler, kernel, reducers.count > 0, scheduled);
}

static bool looks_up(Context *context, Node *operand, const Node *depth) {
  Nodes nodes = outer_nodes(context, just(context, operand));
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && (*node)->type == TYPE_INT && !(*node)->tensor->run &&
        depends_on(*node, depth))
      return true;
  }
  return false;
}

// The read of a copy of an operand that has no batch, and looks up where to read; NULL for any other.
static Node *looked_up_operand(Scheduler *scheduler, Node *operand, Nodes tiled, Kernels *scheduled) {
  FOR_EACH (index, operand->free) {
    if (nodes_find(&tiled, *index) < 0 || !has_known_range(*index) || !is_constant((*index)->low, 0))
      return NULL;
  }
  if (!looks_up(scheduler->context, operand, tiled.items[0]) ||
      8 * indices_size(scheduler->graph, tiled) > scheduler->room / 8)
    return NULL;
  Tensor *tensor = add_intermediate(scheduler, "operand", TYPE_REAL, tiled);
  schedule_map(scheduler,
               make_kernel(scheduler, &(Statement){tensor, tiled, tiled, operand, false, NULL}, NULL),
               scheduled);
  return load_at(scheduler->graph, tensor, tiled);
}

void replace_reducer(Graph *graph, Statements stores, Node *old, Node *new) {
  Rewriter replacer = {.graph = graph};
  map_put(graph->context, &replacer.done, old, new);
  FOR_EACH (store, stores) {
    store->value = rewrite(&replacer, store->value);
  }
}

Node *replace_operands(Rewriter *copies, Kernel *kernel, const PairTile *pair) {
  Graph *graph = copies->graph;
  Node *term = rewrite(copies, reducer_body_at(graph, pair->reducer, pair->depth));
  Node *reducer = make_reducer(graph, pair->reducer->op, pair->depth, term, NULL);
  replace_reducer(graph, kernel->stores, pair->reducer, reducer);
  return reducer;
}

Node *stage_tile_operands(Scheduler *scheduler, Kernel *kernel, const PairTile *pair, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Rewriter rewriter = {.graph = graph};
  for (int side = LEFT; side <= RIGHT; side++) {
    Node *line = side == LEFT ? pair->row : pair->column, *other = side == LEFT ? pair->column : pair->row;
    Nodes tiled = nodes_with(graph->context, just(graph->context, pair->depth), line);
    FOR_EACH (value, pair->operands[side].values) {
      if (pair->is_bounded || !depends_on(*value, line)) continue;
      bool is_reread = side == LEFT && known_size(other) > 2L * LEAST_TILE_REUSE;
      Node *copy = turned_operand(scheduler, *value, line, pair->depth, is_reread, scheduled);
      if (!copy && known_size(other) >= LEAST_TILE_REUSE)
        copy = looked_up_operand(scheduler, *value, tiled, scheduled);
      if (copy) map_put(graph->context, &rewriter.done, *value, copy);
    }
  }
  return rewriter.done.count ? replace_operands(&rewriter, kernel, pair) : pair->reducer;
}
