// Reducers that get a kernel of their own, because they would be computed many times or have a better strategy.
#include <math.h>

#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/problems/groups.h"
#include "schedule/statements/storage.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { FEW_ELEMENTS = 1 << 10, FEW_GPU_ELEMENTS = 1 << 14, LONG_WORK = 1 << 14, LEAST_INVARIANT_TERMS = 32 };

static bool is_worth_storing(const Site *site, Node *reducer) {
  Graph *graph = site->hoister->graph;
  double repeats = 1;
  bool is_nested = false;
  FOR_EACH (loop, site->loops) {
    repeats *= depends_on(reducer, *loop) ? 1 : index_size(graph, *loop);
  }
  FOR_EACH (index, reducer->free) {
    is_nested |= (*index)->op == OP_INDEX && nodes_find(&site->loops, *index) < 0;
  }
  if (is_nested && site->keeps_inner && site->is_in_kept) return false;
  if (repeats > 1 || (!is_nested && nodes_find(&site->invariants, reducer) >= 0)) return true;
  if (!is_nested && site->has_mixed_ranges && expression_work(graph, reducer) > LONG_WORK) return true;
  bool is_long = term_count(graph, reducer) > MAX_UNROLLED || reducer->args[ARG_BODY]->nesting ||
                 op_is_ranked(reducer->op) || is_running(graph, reducer->free, reducer) ||
                 is_short_product(graph, reducer) ||
                 (site->hoister->scheduler->target->is_gpu && sums_looked_up_rows(graph, reducer));
  if (is_nested || (is_long && site->is_scattered)) return is_long;
  return site->is_added ? has_pair_shape(graph, site->loops, reducer) || is_running(graph, site->loops, reducer)
                        : site->kept && site->kept != reducer;
}

static void note_oversize(Site *site, Node *reducer, double bytes) {
  Nodes nodes = nodes_under(site->hoister->graph->context, reducer);
  for (int i = 0; i < site->loops.count; i++) {
    const Node *loop = site->loops.items[i];
    if (depends_on(reducer, loop)) site->shares[i].bytes += bytes / (double)known_size(loop);
    FOR_EACH (read, nodes) {
      site->shares[i].shares_reads |= (*read)->op == OP_LOAD && (*read)->count > 1 && !depends_on(*read, loop);
    }
  }
}

// Slabs along the steps of running results would each start anew.
static void note_steps(Site *site, Node *value) {
  Graph *graph = site->hoister->graph;
  Nodes reducers = outer_reducers(graph->context, just(graph->context, value));
  FOR_EACH (reducer, reducers) {
    Node *index, *term = open_reducer(graph, *reducer, &index);
    bool runs = is_running(graph, site->loops, *reducer);
    for (int i = 0; runs && i < site->loops.count; i++)
      site->shares[i].is_step |=
          depends_on(index->low, site->loops.items[i]) || depends_on(index->high, site->loops.items[i]);
    note_steps(site, term);
  }
}

// The product is stored for all values of the index, and then read at one.
static Node *picked(Rewriter *rewriter, Node *pick) {
  Graph *graph = rewriter->graph;
  Node *index, *term = open_reducer(graph, pick, &index), *place = term->args[0]->args[1];
  Node *held = safe_subscript(graph, place, index->high);
  Node *value = substitute_one(graph, rewrite(rewriter, term->args[1]), index, held);
  return simplify(graph, make_ifelse(graph, BINARY(held, EQ, place), value, term->args[2]));
}

static Node *hoisted(Rewriter *rewriter, Node *node) {
  Site *site = rewriter->state;
  Scheduler *scheduler = site->hoister->scheduler;
  Graph *graph = rewriter->graph;
  if (!node->nesting) return node;
  scheduler->stores_scores |=
      !site->only_survey && node->op == OP_PINNED && suits_strips(scheduler, node) && has_box(graph, node);
  if (!op_is_reducer(node->op)) return rewrite_arguments(rewriter, node);
  if (is_pick(graph, node)) return picked(rewriter, node);
  if (node == site->kept && site->keeps_inner) {
    site->is_in_kept = true;
    node = rewrite_arguments(rewriter, node);
    site->is_in_kept = false;
    return node;
  }
  Node *sorted = op_is_ranked(node->op) && !site->only_survey && !reducer_rank(node)->nesting &&
                         !site->hoister->slabs.is_filling
                     ? read_sorted_row(site->hoister, node)
                     : NULL;
  if (sorted) return sorted;
  Storage storage;
  if (!find_storage(site->hoister, node, &storage) ||
      !(storage.is_ordering || storage.is_for_each_row || is_worth_storing(site, node) ||
        has_been_filled(site->hoister, &storage)))
    return rewrite_arguments(rewriter, node);
  if (site->only_survey) {
    if (storage.bytes > scheduler->slab_room &&
        map_visit(graph->context, &site->surveyed,
                  closed_over(graph, storage.form.node, storage.indices, storage.ranges)))
      note_oversize(site, storage.form.node, storage.bytes);
    return node;
  }
  if (storage.bytes > scheduler->room) {
    PUSH(graph->context, scheduler->schedule->recomputed,
         format_string(graph->context, "%s[%s]", operations[node->op].spelling, node->name));
    return rewrite_arguments(rewriter, node);
  }
  if (storage.is_ordering)
    node =
        remake(graph, node,
               (Node *[]){node->args[0], node->args[1], node->args[2], rewrite(rewriter, reducer_rank(node))});
  return read_storage(site->hoister, node, &storage);
}

Node *nested_reducer(const Hoister *hoister, const Statement *statement) {
  Context *context = hoister->graph->context;
  Nodes reducers = outer_reducers(context, just(context, statement->value)), loops = {0};
  FOR_EACH (index, statement->indices) {
    if (index_size(hoister->graph, *index) > 1) PUSH(context, loops, *index);
  }
  FOR_EACH (reducer, reducers) {
    if (!statement->accumulates && !statement->tensor->scan.number &&
        has_nested_products(hoister->scheduler, loops, *reducer))
      return *reducer;
  }
  return NULL;
}

// A kernel with few elements has to split its reducers into parts, which it can do only if they have one range.
static bool has_mixed_ranges(const Scheduler *scheduler, const Statement *statement, Nodes reducers) {
  if (statement->tensor->scan.number || op_is_reducer(statement->value->op) ||
      indices_size(scheduler->graph, statement->indices) >
          (scheduler->target->is_gpu ? FEW_GPU_ELEMENTS : FEW_ELEMENTS))
    return false;
  FOR_EACH (reducer, reducers) {
    const Node *first = reducers.items[0];
    if ((*reducer)->args[ARG_LOW] != first->args[ARG_LOW] ||
        (*reducer)->args[ARG_HIGH] != first->args[ARG_HIGH])
      return true;
  }
  return false;
}

// The long reducers that the terms of others hold. If those are split, each part would compute them anew.
static Nodes invariant_reducers(Graph *graph, Nodes reducers) {
  Nodes invariants = {0};
  FOR_EACH (outer, reducers) {
    Node *index, *term = open_reducer(graph, *outer, &index);
    Nodes inner =
        has_known_range(index) ? outer_reducers(graph->context, just(graph->context, term)) : (Nodes){0};
    FOR_EACH (reducer, inner) {
      if (!depends_on(*reducer, index) && term_count(graph, *reducer) >= LEAST_INVARIANT_TERMS)
        nodes_add(graph->context, &invariants, *reducer);
    }
  }
  return invariants;
}

// Nothing can be stored over a range that ends at a reducer, as in the derivative of what an argmax picks.
static Statement with_hoisted_ranges(Hoister *hoister, const Statement *statement) {
  Rewriter hoisting = {hoister->graph, hoisted, &(Site){.hoister = hoister, .loops = statement->indices}, {0}};
  Graph *graph = hoister->graph;
  Rewriter renamer = {.graph = graph};
  Nodes indices = {0};
  bool is_changed = false;
  FOR_EACH (item, statement->indices) {
    Node *index = *item, *low = rewrite(&renamer, rewrite(&hoisting, index->low)),
         *high = rewrite(&renamer, rewrite(&hoisting, index->high));
    Node *own = low == index->low && high == index->high ? index : make_index(graph, index->name, low, high);
    is_changed |= own != index;
    map_put(graph->context, &renamer.done, index, own);
    PUSH(graph->context, indices, own);
  }
  Statement result = *statement;
  result.indices = (Nodes){0};
  if (is_changed) result = rewrite_statement(&renamer, &result);
  result.indices = indices;
  return result;
}

static Statement hoist_from_values(Site *site, const Statement *statement) {
  Graph *graph = site->hoister->graph;
  Rewriter rewriter = {graph, hoisted, site, {0}};
  Statement result = *statement;
  Nodes reducers = outer_reducers(graph->context, (Nodes){&result.value, 1, 1});
  site->loops = statement->indices;
  if (site->only_survey) note_steps(site, statement->value);
  site->is_added = statement->accumulates;
  FOR_EACH (index, statement->indices) {
    site->is_scattered |= statement->accumulates && !statement->tensor->scan.number &&
                          !owns_its_targets(graph, statement, *index);
  }
  site->invariants = invariant_reducers(graph, reducers);
  site->has_mixed_ranges = has_mixed_ranges(site->hoister->scheduler, statement, reducers);
  FOR_EACH (reducer, reducers) {
    if (!statement->accumulates &&
        (has_pair_shape(graph, site->loops, *reducer) || is_running(graph, site->loops, *reducer)))
      site->kept = *reducer;
  }
  site->keeps_inner = !site->kept && (site->kept = nested_reducer(site->hoister, statement)) != NULL;
  bool is_ordering = statement->tensor->rank > statement->subscripts.count;
  result.value = is_ordering ? rewrite_arguments(&rewriter, result.value) : rewrite(&rewriter, result.value);
  result.condition = rewrite(&rewriter, result.condition);
  result.subscripts = (Nodes){0};
  FOR_EACH (subscript, statement->subscripts) {
    PUSH(graph->context, result.subscripts, rewrite(&rewriter, *subscript));
  }
  // With their inner sums stored, the outer ones may have become products.
  if (!site->kept && !site->only_survey && result.value->nesting &&
      result.value->nesting < statement->value->nesting)
    return hoist_from_values(site, &result);
  return result;
}

Statement hoist_from(Site *site, const Statement *statement) {
  if (site->only_survey || statement->tensor->scan.number) return hoist_from_values(site, statement);
  Statement ranged = with_hoisted_ranges(site->hoister, statement);
  return hoist_from_values(site, &ranged);
}
