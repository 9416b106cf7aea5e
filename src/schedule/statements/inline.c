// Which definitions are stored, and which are computed where they are read.
#include <math.h>

#include "schedule/analysis/runaway.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { LEAST_PARTIAL_ELEMENTS = 1 << 16 };
// A store and a load cost about this many operations. Deeper expressions are stored, to keep kernels small.
enum { STORAGE_WORK = 8, MAX_INLINED_DEPTH = 100, LEAST_NAMED_WORK = 4 * STORAGE_WORK };

typedef struct {
  Scheduler *scheduler;
  Map evaluations; // for each tensor, how often its elements are read
  Map look_ups;    // the same, of reads at subscripts from data
  Map bounded;     // the tensors of which each row is read only between bounds of its own
  Map irregular;   // the tensors that are read at more than indices with known ranges
  Map compared;    // the tensors that must have one value
  Map exponents;   // the tensors in the terms of a logsumexp
  Map inlined;     // its statement
} Inliner;

static double *count_in(const Inliner *inliner, Map *counts, Tensor *tensor) {
  double *count = map_get(counts, tensor);
  if (!count) count = NEW(inliner->scheduler->context, double, 1);
  map_put(inliner->scheduler->context, counts, tensor, count);
  return count;
}

static double repeats_of(Inliner *inliner, Tensor *tensor) {
  return *count_in(inliner, &inliner->evaluations, tensor) / tensor_elements(tensor);
}

static bool is_read_by_rows(Graph *graph, Node *read, Node *index) {
  Nodes bounding = make_binary(graph, OP_LT, index->low, index->high)->free;
  return bounding.count && depends_on(read, index) && depends_on(read, bounding.items[0]) &&
         box_of(graph, index, read);
}

static void count_read(Inliner *inliner, const Node *read, double passes) {
  Context *context = inliner->scheduler->context;
  *count_in(inliner, &inliner->evaluations, read->tensor) += passes;
  for (int axis = 0; axis < read->count; axis++)
    if (read->args[axis]->free.count && !has_known_range(read->args[axis]))
      map_visit(context, &inliner->irregular, read->tensor);
  if (is_looked_up(read) && !read->tensor->rows) *count_in(inliner, &inliner->look_ups, read->tensor) += passes;
}

// A read counts once for each pass of the loops around it, but for those further in than its own indices.
static void count_reads(Inliner *inliner, Nodes roots, double passes, Node *innermost) {
  Graph *graph = inliner->scheduler->graph;
  Nodes nodes = outer_nodes(graph->context, roots);
  FOR_EACH (item, nodes) {
    Node *node = *item, *index;
    double own_passes =
        !innermost || depends_on(node, innermost) ? passes : passes / fmax(1, index_size(graph, innermost));
    if (node->op == OP_LOAD) count_read(inliner, node, own_passes);
    if (node->op == OP_LOAD && innermost && is_read_by_rows(graph, node, innermost))
      map_visit(graph->context, &inliner->bounded, node->tensor);
    Nodes pinned = node->op == OP_PINNED ? outer_nodes(graph->context, just(graph->context, node)) : (Nodes){0};
    FOR_EACH (read, pinned) {
      if ((*read)->op == OP_LOAD) map_visit(graph->context, &inliner->exponents, (*read)->tensor);
    }
    if (!op_is_reducer(node->op)) continue;
    Node *body = open_reducer(graph, node, &index);
    count_reads(inliner, (Nodes){&body, 1, 1}, own_passes * index_size(graph, index), index);
  }
}

static Node *expand(Rewriter *rewriter, Node *original) {
  const Inliner *inliner = rewriter->state;
  Node *node = original->known ? original : rewrite_arguments(rewriter, original);
  const Statement *definition =
      node->op == OP_LOAD && !node->known ? map_get(&inliner->inlined, node->tensor) : NULL;
  return definition ? substitute(rewriter->graph, definition->value, definition->indices.items, node->args,
                                 node->count)
                    : node;
}

static bool must_be_stored(const Inliner *inliner, const Tensor *tensor) {
  return tensor->output >= 0 || tensor->is_accumulated || tensor->scan.number || tensor->stays_stored ||
         map_get(&inliner->compared, tensor);
}

// What reduces over the weights of a softmax is not as large as they are.
static bool has_own_exponent(Context *context, Node *value) {
  Nodes nodes = nodes_under(context, value);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_PINNED && !has_index_apart(*node, value)) return true;
  }
  return false;
}

static bool should_inline(Inliner *inliner, const Statement *statement) {
  Scheduler *scheduler = inliner->scheduler;
  Tensor *tensor = statement->tensor;
  double work = expression_work(scheduler->graph, statement->value);
  double repeats = repeats_of(inliner, tensor);
  bool pays = !tensor->prefers_storage && work * (repeats - 1) <= STORAGE_WORK * repeats / 2 &&
              statement->value->depth <= MAX_INLINED_DEPTH;
  if (tensor->prefers_storage && tensor_bytes(tensor) <= scheduler->room / 2) return false;
  // Its reducers read memory in order only as they stand.
  if (statement->value->nesting &&
      2 * *count_in(inliner, &inliner->look_ups, tensor) >= tensor_elements(tensor) &&
      work > LEAST_NAMED_WORK && tensor_bytes(tensor) <= scheduler->room / 2)
    return false;
  // Where it is read, the mask becomes a bound, and what lies outside is never computed.
  bool is_partial = statement->value->nesting && tensor_elements(tensor) >= LEAST_PARTIAL_ELEMENTS &&
                    (map_get(&inliner->bounded, tensor) || is_masked(scheduler->graph, statement->value));
  // Strips keep the scores of a softmax in the cache.
  is_partial |=
      statement->value->nesting && suits_strips(scheduler, statement->value) &&
      tensor_elements(tensor) >= LEAST_PARTIAL_ELEMENTS &&
      (map_get(&inliner->exponents, tensor) || has_own_exponent(scheduler->context, statement->value));
  if (is_partial && !tensor->prefers_storage &&
      !can_fault(scheduler->context, just(scheduler->context, statement->value)))
    return true;
  // Inside a reducer over a ragged row, its own reducers would depend on that row too, and get no tiles.
  if (tensor->rows && statement->value->nesting > 1 && tensor_bytes(tensor) <= scheduler->room / 2)
    return false;
  if (tensor_bytes(tensor) > scheduler->room / 4) {
    if (!pays) PUSH(scheduler->context, scheduler->schedule->recomputed, tensor->name);
    return true;
  }
  // A bad subscript is an error even in an element that nothing reads.
  return pays && !can_fault(scheduler->context, just(scheduler->context, statement->value));
}

// Stores a part of a definition that at least two of its elements share. Returns a read of it, or NULL.
static Node *name_if_shared(Scheduler *scheduler, const Statement *definition, Node *part, Statements *stored) {
  Graph *graph = scheduler->graph;
  double elements = indices_size(graph, part->free);
  if (!are_dense(part->free) || 2 * elements > indices_size(graph, definition->indices) ||
      8 * elements > scheduler->room / 4)
    return NULL;
  Algebra algebra = {scheduler->schedule->program, graph, scheduler->schedule->real, .statements = *stored};
  Node *read = name_over(&algebra, "shared", part->free, part);
  *stored = algebra.statements;
  return read;
}

// Once it is read at computed subscripts, or its reducers are written out, nothing could tell any more that
// elements of a definition share one.
static void name_shared_reducers(Scheduler *scheduler, Statement *definition, Statements *stored) {
  Graph *graph = scheduler->graph;
  Nodes reducers = outer_reducers(graph->context, just(graph->context, definition->value));
  Rewriter namer = {.graph = graph};
  FOR_EACH (reducer, reducers) {
    Node *read = expression_work(graph, *reducer) > LEAST_NAMED_WORK
                     ? name_if_shared(scheduler, definition, *reducer, stored)
                     : NULL;
    if (read) map_put(graph->context, &namer.done, *reducer, read);
  }
  if (namer.done.count) definition->value = rewrite(&namer, definition->value);
}

// Returns whether the definition is left to those that read it. One that repeats its values along an axis is
// stored without that.
static bool prepare_inlining(Inliner *inliner, Statement *definition, Statements *stored) {
  Scheduler *scheduler = inliner->scheduler;
  Tensor *tensor = definition->tensor;
  if (must_be_stored(inliner, tensor)) return false;
  if (should_inline(inliner, definition)) {
    if (map_get(&inliner->irregular, tensor) || repeats_of(inliner, tensor) > 1)
      name_shared_reducers(scheduler, definition, stored);
    return true;
  }
  Node *read = tensor_elements(tensor) >= LEAST_PARTIAL_ELEMENTS && definition->value->type != TYPE_BOOL
                   ? name_if_shared(scheduler, definition, definition->value, stored)
                   : NULL;
  if (read) definition->value = read;
  return read;
}

// The derivative of a `max=` looks for the value that was kept.
static void note_compared(Inliner *inliner, Node *condition) {
  Nodes nodes = nodes_under(inliner->scheduler->context, condition);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_EQ && (*node)->args[0]->op == OP_LOAD)
      map_visit(inliner->scheduler->context, &inliner->compared, (*node)->args[0]->tensor);
  }
}

Statements inline_statements(Scheduler *scheduler, Statements statements) {
  Graph *graph = scheduler->graph;
  Inliner inliner = {.scheduler = scheduler};
  FOR_EACH (statement, statements) {
    if (keeps_extreme(statement) && statement->condition) note_compared(&inliner, statement->condition);
    Kernel whole = {.serial = statement->indices, .stores = {statement, 1, 1}};
    // The steps of a ragged scan have no known range.
    double passes = statement->accumulates || statement->tensor->stays_stored
                        ? indices_size(graph, statement->indices)
                        : tensor_elements(statement->tensor);
    count_reads(&inliner, kernel_roots(graph, &whole), passes, NULL);
    *count_in(&inliner, &inliner.evaluations, statement->tensor) -= passes;
  }
  Statements stored = {0};
  double most_nodes = most_opened_nodes(graph->context, statements, scheduler->is_last_resort);
  FOR_EACH (original, statements) {
    Statement *statement = NEW(scheduler->context, Statement, 1);
    *statement = rewrite_statement(&(Rewriter){graph, expand, &inliner, {0}}, original);
    scheduler->has_run_away = scheduler->schedule->recomputed.count &&
                              opened_nodes(graph->context, (Statements){statement, 1, 1}) > most_nodes;
    if (scheduler->has_run_away) return (Statements){0};
    if (prepare_inlining(&inliner, statement, &stored))
      map_put(scheduler->context, &inliner.inlined, statement->tensor, statement);
    else
      PUSH(scheduler->context, stored, *statement);
  }
  scheduler->has_run_away =
      scheduler->schedule->recomputed.count && runs_away(graph, statements, stored, scheduler->is_last_resort);
  return scheduler->has_run_away ? (Statements){0} : stored;
}
