// Reducers that get a kernel of their own, and the slabs in which large results of theirs are made and used.
#include <math.h>

#include "ir/linear.h"
#include "ir/prove.h"
#include "schedule/groups.h"
#include "schedule/scans.h"
#include "schedule/work.h"
#include "transform/lower.h"

// A GPU reads the other operand of a product anew for each slab, so thin ones cost it more.
enum { SLAB_MULTIPLE = 128, LEAST_GPU_SLAB = 1024, SLAB_REACH = 8 };
enum { KEYS_FOR_EACH_KEPT_RANK = 200, ALIASED_ROW = 256, ROW_PADDING = 16 };

// A result that later reducers may share. Its axes belong to the reducer's indices as they first appear in it.
typedef struct Stored {
  struct Stored *other; // of the same reducer, for another region
  Tensor *values, *labels;
  int axis_of[RICCI_MAX_RANK];
  Nodes axes;
  Node *needed; // low <= axis && axis < high, where only that part is computed
} Stored;

// The stage in slabs that statements may still join, if it has a `start`.
typedef struct {
  Stage stage;
  Node *size;
  Tensors results;
  Map cut_axes;    // for a result, the place of the stride of its axis that is cut
  bool is_filling; // the reducers of one of its statements are being placed
} OpenSlabs;

typedef struct {
  Scheduler *scheduler;
  Graph *graph;
  Map stored; // by the reducer, closed over its indices
  OpenSlabs slabs;
} Hoister;

// What the oversize results of a statement that depend on one of its loops take for one of its values.
typedef struct {
  double bytes;
  bool shares_reads; // its values read some of the same, so thin slabs would read that again
} LoopShare;

// One statement's share of the work.
typedef struct {
  Hoister *hoister;
  Nodes loops;
  Node *kept;       // the one reducer that stays in a pair kernel
  bool keeps_inner; // so do the products in its terms
  bool is_in_kept;
  bool only_survey; // nothing is stored; `shares` is filled in
  Map surveyed;
  LoopShare *shares; // for each loop
} Site;

static void place_statement(Hoister *hoister, Statement statement, Tensor *labels, Statements following);

static void add_kernel(Hoister *hoister, Kernel kernel, bool in_slab) {
  Schedule *schedule = hoister->scheduler->schedule;
  if (!in_slab && (!schedule->stages.count || schedule->stages.items[schedule->stages.count - 1].start))
    PUSH(hoister->graph->context, schedule->stages, (Stage){0});
  Stage *stage = in_slab ? &hoister->slabs.stage : &schedule->stages.items[schedule->stages.count - 1];
  PUSH(hoister->graph->context, stage->kernels, kernel);
}

static void end_slabs(Hoister *hoister) {
  if (hoister->slabs.stage.start)
    PUSH(hoister->graph->context, hoister->scheduler->schedule->stages, hoister->slabs.stage);
  hoister->slabs = (OpenSlabs){0};
}

static bool varies_by_slab(const Hoister *hoister, const Node *node) {
  return depends_on(node, hoister->slabs.stage.start);
}

// The indices of the node in order of first appearance, and for each one with a known range to store it over.
static bool storage_indices(Graph *graph, Node *node, Nodes *indices, Nodes *ranges) {
  *indices = indices_in_order(graph->context, node);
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
  FOR_EACH (index, reducer_rank(reducer)->free) {
    bool picks_row = false;
    for (int i = 0; i < ARG_RANK; i++) picks_row |= depends_on(reducer->args[i], *index);
    if (!picks_row) return true;
  }
  int64_t ranks = ranks_needed(graph, reducer);
  return ranks && (double)ranks * KEYS_FOR_EACH_KEPT_RANK <
                      fmax(range_size(graph, reducer->args[ARG_LOW], reducer->args[ARG_HIGH]),
                           MAX_UNROLLED * KEYS_FOR_EACH_KEPT_RANK);
}

// The ordering behind an order statistic, as a `smallest` whose rank is the number of ranks to keep.
static Node *as_ordering(Graph *graph, Node *reducer, int64_t ranks) {
  Node *index, *key = open_reducer(graph, reducer, &index);
  if (reducer->op == OP_LARGEST || reducer->op == OP_ARGLARGEST) key = reversed_key(graph, key);
  return make_reducer(graph, OP_SMALLEST, index, key, make_int(graph, ranks));
}

static Node *read_rank(Graph *graph, Node *reducer, const Stored *stored, Nodes subscripts) {
  Node *rank = reducer_rank(reducer), *ranks = stored->labels->extents[subscripts.count];
  Node *held = make_op(graph, OP_CHECKED, (Node *[]){rank, ranks, make_bool(graph, false), make_int(graph, 0)});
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

// Rows whose length is a large power of two would all fall into the same sets of a cache.
static Nodes with_odd_rows(Graph *graph, Nodes axes) {
  Node *last = axes.items[axes.count - 1];
  if (known_size(last) % ALIASED_ROW || last->high->is_capacity) return axes;
  return nodes_with(graph->context, nodes_without(graph->context, axes, last),
                    make_index(graph, last->name, last->low, int_offset(graph, last->high, ROW_PADDING)));
}

static Stored *store(Hoister *hoister, Node *reducer, bool is_ordering, Nodes appearing, Nodes ranges) {
  Graph *graph = hoister->graph;
  Stored *stored = NEW(graph->context, Stored, 1);
  Nodes old = {0}, positions = {0};
  FOR_EACH (index, reducer->free) {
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
  Nodes shape = stored->axes;
  if (is_ordering) {
    shape = nodes_with(graph->context, shape,
                       make_index(graph, "rank", make_int(graph, 0),
                                  make_parameter(graph, reducer_rank(reducer)->value.integer)));
    stored->labels = add_intermediate(hoister->scheduler, "order", TYPE_INT, shape);
  }
  if (!is_ordering && shape.count > 1 && !hoister->scheduler->target->is_gpu)
    shape = with_odd_rows(graph, shape);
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
  if (repeats > 1) return true;
  if (is_nested)
    return range_size(graph, reducer->args[ARG_LOW], reducer->args[ARG_HIGH]) > MAX_UNROLLED ||
           reducer->args[ARG_BODY]->nesting;
  return site->kept && site->kept != reducer;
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

static Node *hoisted(Rewriter *rewriter, Node *node) {
  Site *site = rewriter->state;
  Scheduler *scheduler = site->hoister->scheduler;
  Graph *graph = rewriter->graph;
  if (!node->nesting) return node;
  if (!op_is_reducer(node->op)) return rewrite_arguments(rewriter, node);
  if (node == site->kept && site->keeps_inner) {
    site->is_in_kept = true;
    node = rewrite_arguments(rewriter, node);
    site->is_in_kept = false;
    return node;
  }
  bool is_ordered = op_is_ranked(node->op) && needs_ordering(graph, node);
  int64_t ranks = is_ordered ? ranks_needed(graph, node) : 1;
  Node *shared = is_ordered ? as_ordering(graph, node, ranks) : node;
  Nodes indices = {0}, ranges = {0};
  if (!ranks || !storage_indices(graph, shared, &indices, &ranges) ||
      !(is_ordered || is_worth_storing(site, node) || find_stored(site->hoister, shared, indices, ranges)))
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
  return read_stored(site->hoister, node, shared, indices, ranges);
}

// A reducer of the statement whose inner products need no storage; NULL if there is none.
static Node *nested_reducer(const Hoister *hoister, const Statement *statement) {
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

static Statement hoist_from(Site *site, const Statement *statement) {
  Graph *graph = site->hoister->graph;
  Rewriter rewriter = {graph, hoisted, site, {0}};
  Statement result = *statement;
  Nodes reducers = outer_reducers(graph->context, (Nodes){&result.value, 1, 1});
  site->loops = statement->indices;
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
  return result;
}

static bool touches_slab_results(Hoister *hoister, const Statement *statement) {
  Nodes nodes = statement_nodes(hoister->graph->context, statement);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && tensors_contain(&hoister->slabs.results, (*node)->tensor)) return true;
  }
  return tensors_contain(&hoister->slabs.results, statement->tensor);
}

// Slabs fit the cache if they can, but are no thinner than a tile while there is room.
static int64_t slab_size(const Scheduler *scheduler, int64_t extent, LoopShare share) {
  double row_bytes = share.bytes, thinnest = !share.shares_reads         ? 1
                                             : scheduler->target->is_gpu ? LEAST_GPU_SLAB
                                                                         : SLAB_MULTIPLE;
  int64_t multiple = share.shares_reads ? SLAB_MULTIPLE : 1;
  double rows = fmax(scheduler->slab_room / row_bytes, fmin(thinnest, 0.6 * scheduler->room / row_bytes));
  int64_t most =
      rows >= SLAB_MULTIPLE ? (int64_t)rows / SLAB_MULTIPLE * SLAB_MULTIPLE : larger(1, (int64_t)rows);
  int64_t best = 0;
  // The last slab overlaps the one before it, and one more slab may overlap less.
  for (int64_t count = divide_up(extent, most), more = 0; more < 2; more++) {
    int64_t size = smaller(extent, smaller(most, round_up(divide_up(extent, count + more), multiple)));
    if (!best || round_up(extent, size) < round_up(extent, best)) best = size;
  }
  return best;
}

static void open_slabs(Hoister *hoister, int64_t extent, int64_t slab) {
  Graph *graph = hoister->graph;
  end_slabs(hoister);
  Node *start = make_variable(graph, "start", TYPE_INT);
  start->low = make_int(graph, 0);
  start->high = make_parameter(graph, extent - slab + 1);
  hoister->slabs.stage = (Stage){.start = start, .extent = extent, .slab = slab};
  hoister->slabs.size = make_parameter(graph, slab);
}

// Restricts the statement to the open slab of a loop.
static Statement cut_into_slabs(Hoister *hoister, Statement statement, int chosen) {
  Graph *graph = hoister->graph;
  OpenSlabs *slabs = &hoister->slabs;
  Node *loop = statement.indices.items[chosen], *within = make_index(graph, loop->name, loop->low, slabs->size);
  int axis = nodes_find(&statement.subscripts, loop);
  if (axis >= 0) map_put(graph->context, &slabs->cut_axes, statement.tensor, &statement.tensor->strides[axis]);
  Kernel whole = {.stores = {&statement, 1, 1}};
  substitute_in_kernel(graph, &whole, loop, make_binary(graph, OP_ADD, slabs->stage.start, within));
  Statement result = whole.stores.items[0];
  result.indices = nodes_without(graph->context, statement.indices, NULL);
  result.indices.items[chosen] = within;
  PUSH(graph->context, slabs->results, statement.tensor);
  return result;
}

static LoopShare *survey_loops(Hoister *hoister, const Statement *statement) {
  Site survey = {.hoister = hoister,
                 .only_survey = true,
                 .shares = NEW(hoister->graph->context, LoopShare, statement->indices.count + 1)};
  if (!statement->accumulates) hoist_from(&survey, statement);
  return survey.shares;
}

// The loop whose slabs make the oversize results of a statement smallest, or -1. A batch comes first if one of
// its values leaves room, since the statements that follow may read those results along any other index.
static int choose_loop_to_cut(const Scheduler *scheduler, const Statement *statement, const LoopShare *shares) {
  int chosen = -1;
  double least = INFINITY;
  for (int i = 0; i < statement->indices.count; i++) {
    bool is_batch = !shares[i].shares_reads && shares[i].bytes <= scheduler->slab_room / 2;
    double rank = is_batch ? -1 / shares[i].bytes : shares[i].bytes;
    if (shares[i].bytes <= 0 || rank >= least) continue;
    least = rank;
    chosen = i;
  }
  return chosen;
}

// The loop along which the statement reads all results of the open slabs, each in the slab at hand; or -1.
static int loop_along_slabs(Hoister *hoister, const Statement *statement) {
  Nodes nodes = statement_nodes(hoister->graph->context, statement);
  int found = -1;
  FOR_EACH (item, nodes) {
    const Node *read = *item;
    if (read->op != OP_LOAD || !tensors_contain(&hoister->slabs.results, read->tensor)) continue;
    const int64_t *stride = map_get(&hoister->slabs.cut_axes, read->tensor);
    int loop = stride ? nodes_find(&statement->indices, read->args[stride - read->tensor->strides]) : -1;
    if (loop < 0 || (found >= 0 && loop != found)) return -1;
    found = loop;
  }
  bool fits = found >= 0 && !statement->accumulates && !statement->tensor->is_accumulated &&
              known_size(statement->indices.items[found]) == hoister->slabs.stage.extent;
  return fits ? found : -1;
}

// Opens or keeps the slabs that the statement runs in, and returns its loop that they cut; -1 if it runs whole.
// Statements that read each other row by row share their slabs, and with them what they have stored.
static int choose_slabs(Hoister *hoister, const Statement *statement, Statements following) {
  const Stage *open = &hoister->slabs.stage;
  const Scheduler *scheduler = hoister->scheduler;
  const LoopShare *own = survey_loops(hoister, statement);
  int chosen = choose_loop_to_cut(scheduler, statement, own), along = loop_along_slabs(hoister, statement);
  bool is_light = !statement->value->nesting && following.count;
  if (along >= 0 && chosen < 0 && is_light) return along;
  if (along != chosen || chosen < 0) {
    if (touches_slab_results(hoister, statement)) end_slabs(hoister);
    if (chosen < 0) return -1;
  }
  int64_t extent = known_size(statement->indices.items[chosen]);
  LoopShare share = own[chosen];
  if (open->extent == extent && open->slab <= slab_size(scheduler, extent, share)) return chosen;
  for (int next = 0; next < following.count && next < SLAB_REACH; next++) {
    const Statement *later = &following.items[next];
    const LoopShare *shares = survey_loops(hoister, later);
    int loop = choose_loop_to_cut(scheduler, later, shares);
    if (loop >= 0 && known_size(later->indices.items[loop]) == extent)
      share.bytes = fmax(share.bytes, shares[loop].bytes);
  }
  open_slabs(hoister, extent, slab_size(scheduler, extent, share));
  return chosen;
}

static void place_sweeps(Hoister *hoister, Statement *statement, Statements following) {
  for (;;) {
    Kernels kernels = schedule_tensor_sweep(hoister->scheduler, statement, following);
    if (!kernels.count) kernels = schedule_two_sided(hoister->scheduler, statement, following);
    if (!kernels.count) return;
    end_slabs(hoister);
    FOR_EACH (kernel, kernels) {
      add_kernel(hoister, *kernel, false);
    }
  }
}

// With `labels`, the statement's value is an ordering, and both tensors have a last axis for the rank.
static void place_statement(Hoister *hoister, Statement statement, Tensor *labels, Statements following) {
  bool in_slab = varies_by_slab(hoister, statement.value);
  if (!in_slab && hoister->slabs.is_filling) {
    // What is the same for all slabs comes before them, in slabs of its own if need be.
    OpenSlabs interrupted = hoister->slabs;
    hoister->slabs = (OpenSlabs){0};
    place_statement(hoister, statement, labels, following);
    end_slabs(hoister);
    hoister->slabs = interrupted;
    return;
  }
  if (!in_slab && !labels && !nested_reducer(hoister, &statement)) place_sweeps(hoister, &statement, following);
  if (labels && selects_from_pairs(hoister->scheduler, &statement)) {
    if (!in_slab && touches_slab_results(hoister, &statement)) end_slabs(hoister);
    add_kernel(hoister, make_kernel(hoister->scheduler, &statement, labels), in_slab);
    return;
  }
  int chosen = in_slab ? -1 : choose_slabs(hoister, &statement, following);
  if (chosen >= 0) {
    statement = cut_into_slabs(hoister, statement, chosen);
    if (labels) PUSH(hoister->graph->context, hoister->slabs.results, labels);
    in_slab = hoister->slabs.is_filling = true;
  }
  statement = hoist_from(&(Site){.hoister = hoister}, &statement);
  if (chosen >= 0) hoister->slabs.is_filling = false;
  if (!in_slab && touches_slab_results(hoister, &statement)) end_slabs(hoister);
  add_kernel(hoister, make_kernel(hoister->scheduler, &statement, labels), in_slab);
}

static void place_scan(Hoister *hoister, Statements block, const Map *kept) {
  Scheduler *scheduler = hoister->scheduler;
  Kernel kernel;
  end_slabs(hoister);
  Kernels joined = map_get(kept, block.items[0].tensor) ? scan_as_prefix(scheduler, block) : (Kernels){0};
  FOR_EACH (prefix, joined) {
    add_kernel(hoister, *prefix, false);
  }
  if (joined.count) return;
  if (schedule_recurrence(scheduler, block, kept, &kernel)) {
    add_kernel(hoister, kernel, false);
    return;
  }
  Statements step = statements_of_step(scheduler, block, kept, &hoister->slabs.stage);
  hoister->slabs.is_filling = true;
  FOR_EACH (statement, step) {
    Statement hoisted = hoist_from(&(Site){.hoister = hoister}, statement);
    add_kernel(hoister, make_kernel(scheduler, &hoisted, NULL), true);
  }
  end_slabs(hoister);
}

void hoist_into_stages(Scheduler *scheduler, Statements statements) {
  Hoister hoister = {.scheduler = scheduler, .graph = scheduler->graph};
  Map kept =
      scheduler->schedule->program->scan_count ? find_kept_states(scheduler->context, statements) : (Map){0};
  for (Statements block = {0}; next_block(statements, &block);) {
    Statements following = {block.items + 1, 0, 0};
    while (following.items + following.count < statements.items + statements.count &&
           !following.items[following.count].tensor->scan.number)
      following.count++;
    if (time_index(block.items))
      place_scan(&hoister, block, &kept);
    else
      place_statement(&hoister, block.items[0], NULL, following);
  }
  end_slabs(&hoister);
}
