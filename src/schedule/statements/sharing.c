// A contraction that several statements need, such as the argument of a layer's activation in the gradients of
// its two factors, is stored once with all that they do to it alike. It has to be found before their summed
// axes are grouped, each in its own way. So is what a CPU would otherwise have to transpose twice.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// With two indices there is nothing to group, and inside a reducer a sweep may do without storing it.
enum { LEAST_SHARED_RANK = 3, LEAST_SHARED_WORK = 4 * MAX_UNROLLED, LEAST_MIXED_ELEMENTS = 1 << 18 };

typedef struct {
  const Statement *first_reader;
  bool is_shared;
  Tensor *tensor;
  int axis_of[RICCI_MAX_RANK];
} Use;

typedef struct {
  Scheduler *scheduler;
  const Statement *reader;
  Map uses;
  Statements *statements; // NULL while the uses are counted
} Sharer;

// Whether it reads tensors of its own size that are contiguous along different indices.
static bool mixes_layouts(Graph *graph, Node *node) {
  Nodes nodes = outer_nodes(graph->context, just(graph->context, node)), contiguous = {0};
  FOR_EACH (read, nodes) {
    FOR_EACH (index, node->free) {
      if ((*read)->op == OP_LOAD && (*read)->free.count == node->free.count &&
          step_along(graph, *read, *index) == 1)
        nodes_add(graph->context, &contiguous, *index);
    }
  }
  return contiguous.count > 1;
}

static bool is_worth_sharing(const Scheduler *scheduler, const Statement *reader, Node *node) {
  Graph *graph = scheduler->graph;
  bool is_inside = false;
  FOR_EACH (index, node->free) {
    is_inside |= nodes_find(&reader->indices, *index) < 0;
  }
  if (node->type != TYPE_REAL || node->free.count < (node->nesting && is_inside ? LEAST_SHARED_RANK : 2) ||
      node->free.count > RICCI_MAX_RANK)
    return false;
  FOR_EACH (index, node->free) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0)) return false;
  }
  double elements = indices_size(graph, node->free);
  if (elements * dtype_size(scheduler->schedule->real) > scheduler->room / 4) return false;
  if (!node->nesting)
    return !scheduler->target->is_gpu && elements >= LEAST_MIXED_ELEMENTS && mixes_layouts(graph, node) &&
           !can_fault(graph->context, just(graph->context, node));
  Nodes reducers = outer_reducers(graph->context, just(graph->context, node));
  FOR_EACH (reducer, reducers) {
    if ((*reducer)->free.count == node->free.count && expression_work(graph, *reducer) > LEAST_SHARED_WORK)
      return true;
  }
  return false;
}

static Node *shared(Rewriter *rewriter, Node *node) {
  Sharer *sharer = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  if (!node->nesting && (node->free.count < 2 || node->op == OP_LOAD)) return node;
  if (!is_worth_sharing(sharer->scheduler, sharer->reader, node)) return rewrite_arguments(rewriter, node);
  Nodes indices = indices_in_order(context, node);
  Node *key = closed_over(graph, node, indices, indices);
  Use *use = map_get(&sharer->uses, key);
  if (!use) {
    use = NEW(context, Use, 1);
    use->first_reader = sharer->reader;
    map_put(context, &sharer->uses, key, use);
  }
  // What is inside a shared node is needed only once for it.
  if (!sharer->statements && use->first_reader != sharer->reader) use->is_shared = true;
  if (!use->is_shared) return rewrite_arguments(rewriter, node);
  if (!sharer->statements) return node;
  if (!use->tensor) {
    Nodes axes = in_order_of_reads(graph, node);
    for (int i = 0; i < indices.count; i++) use->axis_of[i] = nodes_find(&axes, indices.items[i]);
    use->tensor = add_intermediate(sharer->scheduler, "shared", TYPE_REAL, axes);
    Statement definition = {use->tensor, axes, axes, rewrite_arguments(rewriter, node), false, NULL};
    PUSH(context, *sharer->statements, rewrite_statement(&(Rewriter){.graph = graph}, &definition));
  }
  Node *subscripts[RICCI_MAX_RANK];
  for (int i = 0; i < indices.count; i++) subscripts[use->axis_of[i]] = indices.items[i];
  return make_load(graph, use->tensor, subscripts, indices.count);
}

Statements share_contractions(Scheduler *scheduler, Statements statements) {
  Sharer sharer = {.scheduler = scheduler};
  Statements result = {0};
  for (int pass = 0; pass < 2; pass++, sharer.statements = &result) {
    FOR_EACH (original, statements) {
      Statement statement = *original;
      sharer.reader = original;
      bool is_left_to_strips =
          suits_strips(scheduler, statement.value) &&
          has_operation(scheduler->context, just(scheduler->context, statement.value), OP_PINNED);
      if (!statement.tensor->scan.number && !is_left_to_strips)
        statement.value = rewrite_with(scheduler->graph, statement.value, shared, &sharer);
      if (pass) PUSH(scheduler->context, result, statement);
    }
  }
  return result;
}
