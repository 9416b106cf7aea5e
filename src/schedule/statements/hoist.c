// Reducers that get a kernel of their own, because they would be computed many times or have a better strategy.
#include <math.h>

#include "ir/digits.h"
#include "ir/linear.h"
#include "ir/prove.h"
#include "ir/rows.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/problems/groups.h"
#include "schedule/statements/hoist.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { KEYS_FOR_EACH_KEPT_RANK = 200, ALIASED_ROW = 256, ROW_PADDING = 16 };
enum { FEW_ELEMENTS = 1 << 10, FEW_GPU_ELEMENTS = 1 << 14, LONG_WORK = 1 << 14, LEAST_INVARIANT_TERMS = 32 };

// A result that later reducers may share. Its axes belong to the reducer's indices as they first appear in it.
typedef struct Stored {
  struct Stored *other; // of the same reducer, for another region
  Tensor *values, *labels;
  int axis_of[RICCI_MAX_RANK];
  Nodes axes;
  Node *needed; // low <= axis && axis < high, where only that part is computed
} Stored;

// The indices of the node in order of first appearance, and for each one with a known range to store it over.
static bool storage_indices(Graph *graph, Node *node, Nodes *indices, Nodes *ranges) {
  *indices = indices_in_order(graph->context, node);
  *ranges = (Nodes){NEW(graph->context, Node *, indices->count + 1), 0, indices->count + 1};
  FOR_EACH (item, *indices) {
    Node *range = has_known_range(*item) ? *item : op_is_ranked(node->op) ? NULL : box_of(graph, *item, node);
    if (!range || range->low->value.integer < 0) return false;
    PUSH(graph->context, *ranges, range);
  }
  return indices->count < RICCI_MAX_RANK - 1;
}

// For an order statistic, how many ranks to keep; 0 if that cannot be told.
static int64_t ranks_needed(Graph *graph, Node *reducer) {
  Node *bounds[] = {int_offset(graph, reducer_rank(reducer), 1),
                    int_subtract(graph, reducer->args[ARG_HIGH], reducer->args[ARG_LOW])};
  int64_t ranks = INT64_MAX;
  for (int i = 0; i < 2; i++) {
    Node *most = extreme_over_ranges(graph, bounds[i], true);
    if (most && most->known) ranks = smaller(ranks, larger(1, most->value.integer));
  }
  return ranks == INT64_MAX ? 0 : ranks;
}

// One high rank of each row is found sooner by counting than by keeping all ranks below it.
static bool needs_ordering(Graph *graph, Node *reducer) {
  if (is_short_rank(graph, reducer)) return false;
  FOR_EACH (index, reducer_rank(reducer)->free) {
    bool picks_row = false;
    for (int i = 0; i < ARG_RANK; i++) picks_row |= depends_on(reducer->args[i], *index);
    if (!picks_row) return true;
  }
  int64_t ranks = ranks_needed(graph, reducer);
  return ranks && (double)ranks * KEYS_FOR_EACH_KEPT_RANK <
                      fmax(term_count(graph, reducer), MAX_UNROLLED * KEYS_FOR_EACH_KEPT_RANK);
}

Node *as_ordering(Graph *graph, Node *reducer, int64_t ranks) {
  Node *index, *key = open_reducer(graph, reducer, &index);
  if (reducer->op == OP_LARGEST || reducer->op == OP_ARGLARGEST) key = reversed_key(graph, key);
  return make_reducer(graph, OP_SMALLEST, index, key, make_int(graph, ranks));
}

static Node *read_rank(Graph *graph, Node *reducer, const Stored *stored, Nodes subscripts) {
  Node *rank = reducer_rank(reducer), *ranks = stored->labels->extents[subscripts.count];
  Node *held = safe_subscript(graph, rank, ranks);
  subscripts = nodes_with(graph->context, subscripts, held);
  Node *label = load_at(graph, stored->labels, subscripts), *value = load_at(graph, stored->values, subscripts);
  if (reducer->op == OP_LARGEST) value = reversed_key(graph, value);
  Node *exists = make_binary(graph, OP_AND, make_binary(graph, OP_EQ, held, rank),
                             make_binary(graph, OP_NE, label, make_int(graph, NO_LABEL)));
  return make_ifelse(graph, exists, op_gives_position(reducer->op) ? label : value,
                     empty_reduction(graph, reducer->op, reducer->type));
}

// The range of the last index that depends on others of the reducer, as a condition; NULL if there is none.
static Node *region_of(Graph *graph, const Node *reducer) {
  Node *region = NULL;
  FOR_EACH (item, reducer->free) {
    Node *index = *item;
    if (index->op != OP_INDEX || has_known_range(index)) continue;
    Node *within = make_binary(graph, OP_AND, make_binary(graph, OP_LE, index->low, index),
                               make_binary(graph, OP_LT, index, index->high));
    bool is_closed = true;
    FOR_EACH (bounding, within->free) {
      is_closed &= depends_on(reducer, *bounding);
    }
    if (is_closed) region = within;
  }
  return region;
}

// On a CPU, rows whose length is a large power of two would all fall into the same sets of a cache. A GPU moves
// four elements at once only from an aligned address.
static Nodes with_padded_rows(Graph *graph, const Target *target, Nodes axes) {
  Node *last = axes.items[axes.count - 1];
  int64_t length = known_size(last), padding = length % ALIASED_ROW ? 0 : ROW_PADDING;
  if (target->is_gpu) padding = length < ALIASED_ROW ? 0 : round_up(length, ROW_PADDING) - length;
  if (!padding || last->high->is_capacity) return axes;
  return nodes_with(graph->context, nodes_without(graph->context, axes, last),
                    make_index(graph, last->name, last->low, int_offset(graph, last->high, padding)));
}

// Running results lie as their terms do.
static Nodes indices_as_stored(Graph *graph, Node *reducer) {
  Nodes steps = BINARY(reducer->args[ARG_LOW], LT, reducer->args[ARG_HIGH])->free;
  if (steps.count != 1 || !is_running(graph, reducer->free, reducer)) return reducer->free;
  Nodes order = in_order_of_reads(graph, reducer_body_at(graph, reducer, steps.items[0]));
  return order.count == reducer->free.count ? order : reducer->free;
}

static Stored *store(Hoister *hoister, Node *reducer, bool is_ordering, Nodes appearing, Nodes ranges) {
  Graph *graph = hoister->graph;
  Stored *stored = NEW(graph->context, Stored, 1);
  Nodes old = {0}, positions = {0}, indices = indices_as_stored(graph, reducer);
  FOR_EACH (index, indices) {
    if ((*index)->op != OP_INDEX) continue;
    int at = nodes_find(&appearing, *index);
    const Node *range = ranges.items[at];
    Node *axis =
        make_index(graph, range->name, make_int(graph, 0), int_subtract(graph, range->high, range->low));
    stored->axis_of[at] = old.count;
    PUSH(graph->context, old, *index);
    PUSH(graph->context, stored->axes, axis);
    PUSH(graph->context, positions, int_combine(graph, axis, 1, range->low));
  }
  Node *value = substitute(graph, reducer, old.items, positions.items, old.count),
       *region = region_of(graph, reducer);
  if (region) stored->needed = substitute(graph, region, old.items, positions.items, old.count);
  // Only a tile skips what is not needed, so any other reducer gets no terms there.
  if (region && merges_with_itself(value->op) && !value->args[ARG_HIGH]->known &&
      !value->args[ARG_BODY]->nesting && !has_pair_shape(graph, stored->axes, value) &&
      !is_running(graph, stored->axes, value)) {
    Node **args = value->args;
    value = remake(graph, value,
                   (Node *[]){args[ARG_BODY], args[ARG_LOW],
                              make_ifelse(graph, stored->needed, args[ARG_HIGH], args[ARG_LOW])});
  }
  Nodes shape = stored->axes;
  if (is_ordering) {
    shape = nodes_with(graph->context, shape,
                       make_index(graph, "rank", make_int(graph, 0),
                                  make_parameter(graph, reducer_rank(reducer)->value.integer)));
    stored->labels = add_intermediate(hoister->scheduler, "order", TYPE_INT, shape);
  }
  if (!is_ordering && shape.count > 1) shape = with_padded_rows(graph, hoister->scheduler->target, shape);
  stored->values = add_intermediate(hoister->scheduler, operations[reducer->op].spelling, reducer->type, shape);
  place_statement(hoister,
                  (Statement){stored->values, stored->axes, stored->axes, value, false, stored->needed},
                  stored->labels, (Statements){0});
  return stored;
}

static Nodes subscripts_in(Graph *graph, const Stored *stored, Nodes appearing, Nodes ranges) {
  Nodes subscripts = {NEW(graph->context, Node *, appearing.count + 1), appearing.count, appearing.count};
  for (int i = 0; i < appearing.count; i++)
    subscripts.items[stored->axis_of[i]] = int_subtract(graph, appearing.items[i], ranges.items[i]->low);
  return subscripts;
}

static bool covers(Graph *graph, const Stored *stored, Nodes subscripts, Node *region) {
  if (!stored->needed) return true;
  Node *needed = substitute(graph, stored->needed, stored->axes.items, subscripts.items, subscripts.count);
  return (region && in_linear_form(graph, needed) == in_linear_form(graph, region)) ||
         (proves_condition(graph, needed->args[0], true) && proves_condition(graph, needed->args[1], true));
}

static Stored *find_stored(Hoister *hoister, Node *reducer, Nodes appearing, Nodes ranges) {
  Graph *graph = hoister->graph;
  Stored *stored = map_get(&hoister->stored, closed_over(graph, reducer, appearing, ranges));
  while (stored &&
         !covers(graph, stored, subscripts_in(graph, stored, appearing, ranges), region_of(graph, reducer)))
    stored = stored->other;
  return stored;
}

// Puts an index over ragged rows in place of a position, if the reducer follows from its row alone.
static bool take_over_rows(Graph *graph, Ungrouped *reducer) {
  Context *context = graph->context;
  Nodes nodes = nodes_under(context, reducer->node);
  FOR_EACH (read, nodes) {
    Tensor *offsets = (*read)->op == OP_LOAD ? (*read)->tensor : NULL;
    Node *row = offsets && offsets->rows && offsets->rows->table == offsets ? (*read)->args[0] : NULL;
    Node *position = row && (row->op == OP_LOAD || row->op == OP_ROW_OF) ? only_index(row) : NULL;
    if (!position || !has_known_range(position) || !depends_on(reducer->node, position)) continue;
    Node *axis =
        make_index(graph, "row", make_int(graph, 0), int_offset(graph, make_size(graph, offsets, 0), -1));
    Rewriter rewriter = {.graph = graph};
    map_put(context, &rewriter.done, row, axis);
    Node *shared = rewrite(&rewriter, reducer->node);
    if (depends_on(shared, position) || known_size(position) < known_size(axis) ||
        can_fault(context, just(context, shared)))
      return false;
    *reducer = (Ungrouped){shared, nodes_with(context, reducer->members, axis),
                           nodes_with(context, reducer->digits, row)};
    return true;
  }
  return false;
}

bool is_stored(Hoister *hoister, Node *reducer) {
  Nodes appearing, ranges;
  reducer = ungrouped(hoister->graph, reducer).node;
  return storage_indices(hoister->graph, reducer, &appearing, &ranges) &&
         find_stored(hoister, reducer, appearing, ranges);
}

static Node *read_stored(Hoister *hoister, Node *reducer, Node *shared, Nodes appearing, Nodes ranges) {
  Graph *graph = hoister->graph;
  Stored *stored = find_stored(hoister, shared, appearing, ranges);
  if (!stored) {
    Node *key = closed_over(graph, shared, appearing, ranges);
    stored =
        store(hoister, shared, op_is_ranked(reducer->op) && needs_ordering(graph, reducer), appearing, ranges);
    stored->other = map_get(&hoister->stored, key);
    map_put(graph->context, &hoister->stored, key, stored);
  }
  Nodes subscripts = subscripts_in(graph, stored, appearing, ranges);
  return stored->labels ? read_rank(graph, reducer, stored, subscripts)
                        : load_at(graph, stored->values, subscripts);
}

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
  bool is_ordered = op_is_ranked(node->op) && needs_ordering(graph, node);
  int64_t ranks = is_ordered ? ranks_needed(graph, node) : 1;
  // Inside a sum over grouped axes it is stored over those axes, which its own tile may group otherwise.
  Ungrouped own = is_ordered ? (Ungrouped){.node = as_ordering(graph, node, ranks)} : ungrouped(graph, node);
  bool is_shared_by_row =
      !is_ordered && scheduler->schedule->program->rows.count && take_over_rows(graph, &own);
  Node *shared = own.node;
  Nodes indices = {0}, ranges = {0};
  if (!ranks || !storage_indices(graph, shared, &indices, &ranges) ||
      !(is_ordered || is_shared_by_row || is_worth_storing(site, node) ||
        find_stored(site->hoister, shared, indices, ranges)))
    return rewrite_arguments(rewriter, node);
  int element_bytes =
      (shared->type == TYPE_REAL ? dtype_size(scheduler->schedule->real) : 8) + (is_ordered ? 8 : 0);
  double bytes = indices_size(graph, ranges) * (double)ranks * element_bytes;
  if (site->only_survey) {
    if (bytes > scheduler->slab_room &&
        map_visit(graph->context, &site->surveyed, closed_over(graph, shared, indices, ranges)))
      note_oversize(site, shared, bytes);
    return node;
  }
  if (bytes > scheduler->room) {
    PUSH(graph->context, scheduler->schedule->recomputed,
         format_string(graph->context, "%s[%s]", operations[node->op].spelling, node->name));
    return rewrite_arguments(rewriter, node);
  }
  if (is_ordered)
    node =
        remake(graph, node,
               (Node *[]){node->args[0], node->args[1], node->args[2], rewrite(rewriter, reducer_rank(node))});
  return substitute(graph, read_stored(site->hoister, node, shared, indices, ranges), own.members.items,
                    own.digits.items, own.members.count);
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
