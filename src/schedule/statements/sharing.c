// A contraction that several statements need, such as the argument of a layer's activation in the gradients of
// its two factors, is stored once with all that they do to it alike. It has to be found before their summed
// axes are grouped, each in its own way. So is what a CPU would otherwise have to transpose twice.
//
// A value that gathers single numbers, such as x[at[i]] - y[at[i]], is stored too if it is needed again.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "transform/laws/laws.h"

// With two indices there is nothing to group, and inside a reducer a sweep may do without storing it.
enum { LEAST_SHARED_RANK = 3, LEAST_SHARED_WORK = 4 * MAX_UNROLLED, LEAST_MIXED_ELEMENTS = 1 << 18 };
enum { MOST_SMALL_ELEMENTS = 1 << 21, LEAST_REPEATS_OF_FEW_TERMS = 256 };
// A longer row that is looked up is read about as quickly as a copy of it.
enum { LEAST_GATHERED_ELEMENTS = 1 << 16, LEAST_GATHERS = 1 << 20, SHORT_ROW = 8, LEAST_REPEATS = 4 };

typedef struct {
  const Statement *first_reader;
  bool is_shared;
  Tensor *tensor;
  int axis_of[RICCI_MAX_RANK];
} Use;

typedef struct {
  Scheduler *scheduler;
  const Statement *reader;
  bool takes_gathers, is_in_pinned;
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

// Whether it looks up single numbers or short rows, at places that change with nearly each element.
static bool gathers(Graph *graph, Node *node) {
  Nodes nodes = outer_nodes(graph->context, just(graph->context, node));
  FOR_EACH (read, nodes) {
    if (!is_looked_up(*read) || (*read)->tensor->rows || (*read)->type != TYPE_REAL ||
        LEAST_REPEATS * indices_size(graph, (*read)->free) <= indices_size(graph, node->free))
      continue;
    bool has_rows = false;
    FOR_EACH (index, (*read)->free) {
      has_rows |= step_along(graph, *read, *index) == 1 && known_size(*index) > SHORT_ROW;
    }
    if (!has_rows) return true;
  }
  return false;
}

static bool is_inside_a_reducer(const Statement *reader, const Node *node) {
  FOR_EACH (index, node->free) {
    if (nodes_find(&reader->indices, *index) < 0) return true;
  }
  return false;
}

static double repeats_in(Graph *graph, const Statement *reader, const Node *node) {
  double repeats = 1;
  FOR_EACH (index, reader->indices) {
    repeats *= depends_on(node, *index) ? 1 : index_size(graph, *index);
  }
  return repeats;
}

// Whether one statement computes it anew for each value of its other indices. A definition writes out a short
// one, whose values then share the reads.
static bool is_repeated(Graph *graph, const Statement *reader, const Node *node) {
  return repeats_in(graph, reader, node) >= (reader->accumulates ? LEAST_REPEATS : 2 * LEAST_REPEATS) &&
         is_inside_a_reducer(reader, node);
}

// Once so short a sum is written out, nothing could store it as the product that it is.
static bool is_small_product(Graph *graph, Node *node) {
  return node->op == OP_SUM && term_count(graph, node) <= MAX_UNROLLED &&
         indices_size(graph, node->free) <= MOST_SMALL_ELEMENTS;
}

static bool is_worth_sharing(const Sharer *sharer, Node *node) {
  const Scheduler *scheduler = sharer->scheduler;
  Graph *graph = scheduler->graph;
  int least_rank = sharer->takes_gathers                                        ? 1
                   : node->nesting && is_inside_a_reducer(sharer->reader, node) ? LEAST_SHARED_RANK
                                                                                : 2;
  if (node->type != TYPE_REAL || node->free.count < least_rank || node->free.count > RICCI_MAX_RANK)
    return false;
  FOR_EACH (index, node->free) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0)) return false;
  }
  double elements = indices_size(graph, node->free);
  if (elements * dtype_size(scheduler->schedule->real) > scheduler->room / 4) return false;
  // To store a part of a pinned value could round it otherwise.
  if (sharer->takes_gathers)
    return !node->nesting &&
           (elements >= LEAST_GATHERED_ELEMENTS ||
            elements * repeats_in(graph, sharer->reader, node) >= LEAST_GATHERS) &&
           are_dense(node->free) && (!sharer->is_in_pinned || node->op == OP_LOAD) && gathers(graph, node);
  if (!node->nesting)
    return !scheduler->target->is_gpu && elements >= LEAST_MIXED_ELEMENTS && mixes_layouts(graph, node) &&
           !can_fault(graph->context, just(graph->context, node));
  if (is_small_product(graph, node) && term_count(graph, node) > 1 &&
      repeats_in(graph, sharer->reader, node) >= LEAST_REPEATS_OF_FEW_TERMS)
    return true;
  Nodes reducers = outer_reducers(graph->context, just(graph->context, node));
  FOR_EACH (reducer, reducers) {
    if ((*reducer)->free.count == node->free.count && expression_work(graph, *reducer) > LEAST_SHARED_WORK)
      return true;
  }
  return false;
}

static Node *with_shared_parts(Rewriter *rewriter, Node *node) {
  Sharer *sharer = rewriter->state;
  if (node->op != OP_PINNED || !sharer->takes_gathers || sharer->is_in_pinned)
    return rewrite_arguments(rewriter, node);
  sharer->is_in_pinned = true;
  node = rewrite_arguments(&(Rewriter){rewriter->graph, rewriter->visit, sharer, {0}}, node);
  sharer->is_in_pinned = false;
  return node;
}

static Node *shared(Rewriter *rewriter, Node *node) {
  Sharer *sharer = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  if (sharer->takes_gathers ? !node->has_load : !node->nesting && (node->free.count < 2 || node->op == OP_LOAD))
    return node;
  if (!is_worth_sharing(sharer, node)) return with_shared_parts(rewriter, node);
  Nodes indices = indices_in_order(context, node);
  Node *key = closed_over(graph, node, indices, indices);
  Use *use = map_get(&sharer->uses, key);
  bool is_again = use && (sharer->takes_gathers || use->first_reader != sharer->reader);
  if (!use) {
    use = NEW(context, Use, 1);
    use->first_reader = sharer->reader;
    map_put(context, &sharer->uses, key, use);
  }
  // What is inside a shared node is needed only once for it.
  if (!sharer->statements)
    use->is_shared |= is_again || ((sharer->takes_gathers || is_small_product(graph, node)) &&
                                   is_repeated(graph, sharer->reader, node));
  if (!use->is_shared) return with_shared_parts(rewriter, node);
  if (!sharer->statements) return node;
  if (!use->tensor) {
    Nodes axes = in_order_of_reads(graph, node);
    for (int i = 0; i < indices.count; i++) use->axis_of[i] = nodes_find(&axes, indices.items[i]);
    use->tensor = add_intermediate(sharer->scheduler, "shared", TYPE_REAL, axes);
    Statement definition = {use->tensor, axes, axes, with_shared_parts(rewriter, node), false, NULL};
    PUSH(context, *sharer->statements, rewrite_statement(&(Rewriter){.graph = graph}, &definition));
  }
  Node *subscripts[RICCI_MAX_RANK];
  for (int i = 0; i < indices.count; i++) subscripts[use->axis_of[i]] = indices.items[i];
  return make_load(graph, use->tensor, subscripts, indices.count);
}

static Statements share(Scheduler *scheduler, Statements statements, bool takes_gathers) {
  Sharer sharer = {.scheduler = scheduler, .takes_gathers = takes_gathers};
  Statements result = {0};
  for (int pass = 0; pass < 2; pass++, sharer.statements = &result) {
    FOR_EACH (original, statements) {
      Statement statement = *original;
      sharer.reader = original;
      bool is_left_to_strips =
          suits_strips(scheduler, statement.value) &&
          has_operation(scheduler->context, just(scheduler->context, statement.value), OP_PINNED);
      if (!statement.tensor->scan.number && !is_left_to_strips)
        rewrite_roots(scheduler->graph, &statement, shared, &sharer);
      if (pass) PUSH(scheduler->context, result, statement);
    }
  }
  return result;
}

Statements share_contractions(Scheduler *scheduler, Statements statements) {
  return share(scheduler, statements, false);
}

Statements share_gathers(Scheduler *scheduler, Statements statements) {
  bool has_gathers = false;
  FOR_EACH (statement, statements) {
    Nodes nodes = nodes_under(scheduler->context, statement->value);
    FOR_EACH (node, nodes) {
      has_gathers |= is_looked_up(*node) && !(*node)->tensor->rows;
    }
  }
  return has_gathers ? share(scheduler, statements, true) : statements;
}
