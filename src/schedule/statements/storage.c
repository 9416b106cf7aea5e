// The tensors that hold reducers. Equal reducers share one, whatever their indices are called.
#include "schedule/statements/storage.h"

#include "ir/linear.h"
#include "ir/prove.h"
#include "ir/rows.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "transform/lower.h"

enum { KEYS_FOR_EACH_KEPT_RANK = 200, ALIASED_ROW = 256, ROW_PADDING = 16 };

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
    Node *range = has_known_range(*item)   ? *item
                  : op_is_ranked(node->op) ? NULL
                                           : box_for(graph, *item, node, TO_STORE_SAFELY);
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
    Node *within = make_is_in_range(graph, index, index);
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
  for (int i = 0; i < old.count; i++)
    if (!has_known_range(old.items[i])) value = with_safe_reads(graph, value, stored->axes.items[i]);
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
    Node *row = rows_of_offset(*read) ? (*read)->args[0] : NULL;
    Node *position = row && (row->op == OP_LOAD || row->op == OP_ROW_OF) ? only_index(row) : NULL;
    if (!position || !has_known_range(position) || !depends_on(reducer->node, position)) continue;
    Node *axis = make_index(graph, "row", make_int(graph, 0),
                            int_offset(graph, make_size(graph, (*read)->tensor, 0), -1));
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

bool find_storage(Hoister *hoister, Node *reducer, Storage *storage) {
  Graph *graph = hoister->graph;
  const Schedule *schedule = hoister->scheduler->schedule;
  bool is_ordering = op_is_ranked(reducer->op) && needs_ordering(graph, reducer);
  int64_t ranks = is_ordering ? ranks_needed(graph, reducer) : 1;
  // Inside a sum over grouped axes it is stored over those axes, which its own tile may group otherwise.
  *storage = (Storage){.form = is_ordering ? (Ungrouped){.node = as_ordering(graph, reducer, ranks)}
                                           : ungrouped(graph, reducer),
                       .is_ordering = is_ordering};
  storage->is_for_each_row =
      !is_ordering && schedule->program->rows.count && take_over_rows(graph, &storage->form);
  const Node *shared = storage->form.node;
  if (!ranks || !storage_indices(graph, storage->form.node, &storage->indices, &storage->ranges)) return false;
  int element_bytes = (shared->type == TYPE_REAL ? dtype_size(schedule->real) : 8) + (is_ordering ? 8 : 0);
  storage->bytes = indices_size(graph, storage->ranges) * (double)ranks * element_bytes;
  return true;
}

bool has_been_filled(Hoister *hoister, const Storage *storage) {
  return find_stored(hoister, storage->form.node, storage->indices, storage->ranges);
}

bool is_stored(Hoister *hoister, Node *reducer) {
  Storage storage = {.form = ungrouped(hoister->graph, reducer)};
  return storage_indices(hoister->graph, storage.form.node, &storage.indices, &storage.ranges) &&
         has_been_filled(hoister, &storage);
}

Node *read_storage(Hoister *hoister, Node *reducer, const Storage *storage) {
  Graph *graph = hoister->graph;
  Ungrouped form = storage->form;
  Nodes appearing = storage->indices, ranges = storage->ranges;
  Stored *stored = find_stored(hoister, form.node, appearing, ranges);
  if (!stored) {
    Node *key = closed_over(graph, form.node, appearing, ranges);
    stored = store(hoister, form.node, storage->is_ordering, appearing, ranges);
    stored->other = map_get(&hoister->stored, key);
    map_put(graph->context, &hoister->stored, key, stored);
  }
  Nodes subscripts = subscripts_in(graph, stored, appearing, ranges);
  Node *read = stored->labels ? read_rank(graph, reducer, stored, subscripts)
                              : load_at(graph, stored->values, subscripts);
  return substitute(graph, read, form.members.items, form.digits.items, form.members.count);
}
