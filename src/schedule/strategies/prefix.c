// Running results in linear work: a reducer up to an outer index, or a scan whose steps can be joined.
//
//   y[b,t] = f(sum[u <= t](x[b,u]))          or          scan t { h[b,t] = a[b,t] * h[b,t-1] + x[b,t] }
//
// becomes
//
//   for each chain b and each part of t:   store the state of the part alone
//   the same again over those states, which gives what each part starts from
//   for each chain b and each part of t:   go along the part, and store f at each step
//
// With one part, only the last line is left. With few, each part of a GPU joins those before it itself. The
// lanes take neighbouring steps or neighbouring chains, whichever lie together in memory.
#include <math.h>
#include <stdlib.h>

#include "ir/linear.h"
#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/strategies/prefix.h"
#include "transform/laws/exponentials.h"
#include "transform/lower.h"

// States are joined in runs of PREFIX_RUN steps, and a part has at most so many runs, which bounds their
// rounding.
enum { MAX_RUNS = 64, LEAST_PART_STEPS = 8, THREADS_FOR_EACH_MULTIPROCESSOR = 1024 };

// For each of a GPU's threads. In a short call, to join so many takes less time than one more launch.
enum { MOST_CARRIED_PARTS = 64, MOST_CARRYING_WORK = 1 << 26 };

// With many chains, a plain loop over the terms of each result loses sooner.
enum { MANY_RESULTS = 1 << 12, LEAST_OF_MANY_CHAINS = 6 };

// In shorter ragged rows, a loop for each result is as quick.
enum { LEAST_MEAN_ROW = 24, LEAST_LONG_ROW = 1024 };

static void add_variables(Graph *graph, Prefix *prefix, int part) {
  prefix->earlier.parts[part] = make_variable(graph, "earlier", prefix->start.parts[part]->type);
  prefix->later.parts[part] = make_variable(graph, "later", prefix->start.parts[part]->type);
}

Prefix begin_prefix(const Scheduler *scheduler, Node *index, Op op, Type type, const Interval *positions) {
  Graph *graph = scheduler->graph;
  Prefix prefix = {.index = index,
                   .start = fold_start(graph, op, type, scheduler->schedule->real == DTYPE_F32)};
  // Vectors take a position much faster as a real, which is exact up to 2^24.
  if (positions && !scheduler->target->is_gpu && type == TYPE_REAL &&
      fmax(-positions->least, positions->most) <= 0x1p24)
    prefix.start.parts[1] = make_real(graph, INFINITY);
  for (int i = 0; i < MAX_STATE_PARTS && prefix.start.parts[i]; i++) add_variables(graph, &prefix, i);
  prefix.joined = fold_merge(graph, op, prefix.earlier, prefix.later);
  return prefix;
}

// The term that a step adds to those of the step before, and the condition under which that term is in range.
typedef struct {
  Node *step, *position, *in_range;
  Node *restarts; // the condition under which a step drops the terms before it; may be NULL
  bool is_reverse;
  Node *row; // of the step, if rows are packed
} Growth;

// From the step to the end of its run.
static bool grows_in_runs(Graph *graph, Nodes indices, const Node *index, Growth *growth) {
  Node *step = index->low, *end = index->high;
  if (end->op != OP_LOAD || !end->tensor->ends_runs || end->args[end->count - 1] != step ||
      nodes_find(&indices, step) < 0 || !has_known_range(step) ||
      known_size(step) != end->tensor->shape[end->count - 1])
    return false;
  *growth =
      (Growth){step, step, make_bool(graph, true), BINARY(end, EQ, int_offset(graph, step, 1)), true, NULL};
  return true;
}

// Between a packed position and an end of its row.
static bool grows_in_rows(Graph *graph, Nodes indices, const Node *index, Growth *growth) {
  bool is_reverse = index->high->op == OP_LOAD;
  Node *end = is_reverse ? index->high : index->low, *moving = is_reverse ? index->low : index->high;
  const Rows *rows = rows_of_offset(end);
  Node *step = rows ? only_index(end) : NULL;
  if (!step || nodes_find(&indices, step) < 0 || !has_known_range(step) || !is_constant(step->low, 0) ||
      step->high != rows->total ||
      (rows_total(rows) < LEAST_MEAN_ROW * rows->count && rows->longest < LEAST_LONG_ROW))
    return false;
  Node *position = int_offset(graph, moving, is_reverse - 1), *lead = int_subtract(graph, position, step);
  if (lead->op != OP_CONSTANT || (is_reverse ? lead->value.integer < 0 : lead->value.integer > 0)) return false;
  Node *in_range = !lead->value.integer ? make_bool(graph, true)
                                        : make_binary(graph, is_reverse ? OP_LT : OP_GE, position, end);
  *growth = (Growth){step,       position,
                     in_range,   BINARY(end, EQ, int_offset(graph, step, is_reverse)),
                     is_reverse, int_offset(graph, end->args[0], -is_reverse)};
  return true;
}

// What follows from the row alone is the same for all steps that share terms.
static bool varies_by_step(Graph *graph, Node *term, const Growth *growth) {
  if (!growth->row) return depends_on(term, growth->step);
  Rewriter rewriter = {.graph = graph};
  map_put(graph->context, &rewriter.done, growth->row, make_int(graph, 0));
  return depends_on(rewrite(&rewriter, term), growth->step);
}

static bool find_growth(Graph *graph, Nodes indices, Node *index, Growth *growth) {
  Nodes lows = bounds_in(graph, index->low, OP_MAX),
        bounds = nodes_joined(graph->context, lows, bounds_in(graph, index->high, OP_MIN));
  *growth = (Growth){.in_range = make_bool(graph, true)};
  int moving = -1;
  for (int i = 0; i < bounds.count; i++) {
    if (bounds.items[i]->known) continue;
    if (moving >= 0 || bounds.items[i]->free.count != 1 || bounds.items[i]->has_load) return false;
    moving = i;
  }
  growth->step = moving < 0 ? NULL : bounds.items[moving]->free.items[0];
  if (!growth->step || nodes_find(&indices, growth->step) < 0 || !has_known_range(growth->step) ||
      known_size(growth->step) <
          (indices_size(graph, indices) < MANY_RESULTS ? LEAST_PREFIX : LEAST_OF_MANY_CHAINS) ||
      growth->step->high->is_capacity)
    return false;
  Linear sum = linear_of(graph, bounds.items[moving]);
  int64_t factor;
  if (!linear_factor(&sum, growth->step, &factor) || llabs(factor) != 1) return false;
  bool is_upper = moving >= lows.count, starts_empty = false;
  growth->is_reverse = (factor > 0) != is_upper;
  growth->position = int_offset(graph, bounds.items[moving], -is_upper);
  Interval positions = interval_of(graph, growth->position);
  for (int i = 0; i < bounds.count; i++) {
    bool is_low = i < lows.count;
    double last = number_real(bounds.items[i]->value) - !is_low,
           beyond = is_low ? last - positions.least : positions.most - last;
    if (i == moving) continue;
    starts_empty |= is_low == is_upper && beyond >= 0;
    if (beyond > 0)
      growth->in_range = BINARY(growth->in_range, AND,
                                make_binary(graph, is_low ? OP_GE : OP_LT, growth->position, bounds.items[i]));
  }
  return starts_empty;
}

static bool match_running(Graph *graph, Nodes indices, Node *reducer, Growth *growth, Exponential *split) {
  Node *index, *term = has_running_form(reducer->op) ? open_reducer(graph, reducer, &index) : NULL;
  if (!term ||
      !(grows_in_runs(graph, indices, index, growth) || grows_in_rows(graph, indices, index, growth) ||
        find_growth(graph, indices, index, growth)) ||
      can_fault(graph->context, just(graph->context, term)))
    return false;
  // A logsumexp has only a weight and its own exponent, and other reducers only their term.
  *split = (Exponential){.own = term};
  if (reducer->op == OP_LOGSUMEXP) split->weight = make_real(graph, 1);
  if (varies_by_step(graph, term, growth) &&
      (reducer->op != OP_SUM ||
       !split_exponential(graph, term, index, just(graph->context, growth->step), split)))
    return false;
  for (Node **part = &split->weight; part <= &split->own; part++)
    if (*part)
      *part = with_safe_reads(
          graph, in_linear_form(graph, substitute_one(graph, *part, index, growth->position)), growth->step);
  return true;
}

bool is_running(Graph *graph, Nodes indices, Node *reducer) {
  return match_running(graph, indices, reducer, &(Growth){0}, &(Exponential){0});
}

static FoldState substituted(Graph *graph, FoldState state, Node *from, Node *to) {
  for (int i = 0; i < MAX_STATE_PARTS && state.parts[i]; i++)
    state.parts[i] = in_linear_form(graph, substitute_one(graph, state.parts[i], from, to));
  return state;
}

// From now on the step is no index of the kernel, and the steps count up.
void take_steps(Graph *graph, Kernel *kernel, bool is_reverse) {
  Node *step = kernel->prefix.index, *mirrored = int_subtract(graph, int_offset(graph, step->high, -1), step);
  kernel->kind = KERNEL_PREFIX;
  kernel->indices = nodes_without(graph->context, kernel->indices, step);
  if (!is_reverse) return;
  substitute_in_kernel(graph, kernel, step, mirrored);
  kernel->prefix.term = substituted(graph, kernel->prefix.term, step, mirrored);
}

// The index along which most reads and stores are contiguous.
static Node *choose_lane(Graph *graph, const Kernel *kernel) {
  Nodes nodes = outer_nodes(graph->context, kernel_roots(graph, kernel));
  Nodes candidates = nodes_with(graph->context, kernel->indices, kernel->prefix.index);
  Node *chosen = NULL;
  double most = -1;
  FOR_EACH (index, candidates) {
    double together = *index == kernel->prefix.index ? 0.5 : 0;
    FOR_EACH (node, nodes) {
      if ((*node)->op == OP_LOAD) together += contiguity(graph, *node, *index);
    }
    bool is_possible = *index == kernel->prefix.index ? !kernel->prefix.is_serial : true;
    if (!is_possible || together < most) continue;
    most = together;
    chosen = *index;
  }
  return chosen;
}

// It depends on the sizes alone, so that the number of CPU threads never changes a result.
static int64_t steps_in_part(const Scheduler *scheduler, const Kernel *kernel) {
  int64_t steps = known_size(kernel->prefix.index);
  int64_t lanes = kernel->has_lanes ? 1 : target_lanes(scheduler->target, scheduler->schedule->real),
          most = lanes * PREFIX_RUN * MAX_RUNS;
  if (kernel->prefix.is_serial || kernel->indices.count + 1 >= RICCI_MAX_RANK) return steps;
  double threads = indices_size(scheduler->graph, kernel->indices) * (double)lanes;
  double parts = scheduler->target->is_gpu
                     ? scheduler->target->threads * (double)THREADS_FOR_EACH_MULTIPROCESSOR / threads
                     : 1;
  if (parts < 2 && steps <= most) return steps;
  int64_t even = round_up(divide_up(steps, larger(divide_up(steps, most), (int64_t)parts)), lanes);
  // Two more launches take longer than a short chain does.
  return steps <= 8 * lanes * LEAST_PART_STEPS ? steps : larger(even, lanes * LEAST_PART_STEPS);
}

static void add_prefix(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);

// Appends the kernels that find what each part starts from, and gives that to the kernel.
static void add_carries(Scheduler *scheduler, Kernel *kernel, Node *part, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Prefix *prefix = &kernel->prefix;
  Kernel totals = *kernel, carries = {.kind = KERNEL_PREFIX,
                                      .indices = nodes_without(graph->context, kernel->indices, part),
                                      .prefix = *prefix};
  totals.stores = (Statements){0};
  totals.prefix.stores_last = true;
  carries.prefix.index = part;
  Nodes axes = kernel->indices;
  Node *before = BINARY(int_offset(graph, part, -1), MAX, make_int(graph, 0));
  if (scheduler->target->is_gpu && known_size(part) <= (int64_t)MOST_CARRIED_PARTS * kernel->group &&
      kernel->work <= MOST_CARRYING_WORK)
    prefix->other_part = make_index(graph, "earlier", part->low, part);
  for (int i = 0; i < MAX_STATE_PARTS && prefix->start.parts[i]; i++) {
    Node *state = prefix->earlier.parts[i];
    Tensor *own = add_intermediate(scheduler, "parts", state->type, axes);
    PUSH(graph->context, totals.stores, (Statement){.tensor = own, .subscripts = axes, .value = state});
    if (prefix->other_part) {
      prefix->of_other_part.parts[i] =
          substitute_one(graph, load_at(graph, own, axes), part, prefix->other_part);
      continue;
    }
    Tensor *running = add_intermediate(scheduler, "carries", state->type, axes);
    PUSH(graph->context, carries.stores, (Statement){.tensor = running, .subscripts = axes, .value = state});
    carries.prefix.term.parts[i] = load_at(graph, own, axes);
    prefix->carry.parts[i] =
        make_ifelse(graph, BINARY(part, GT, make_int(graph, 0)),
                    substitute_one(graph, load_at(graph, running, axes), part, before), prefix->start.parts[i]);
  }
  PUSH(graph->context, *scheduled, totals);
  if (!prefix->other_part) add_prefix(scheduler, carries, scheduled);
}

static void add_prefix(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Node *step = kernel.prefix.index, *lane = choose_lane(graph, &kernel);
  int64_t steps = known_size(step);
  kernel.prefix.carry = kernel.prefix.start;
  kernel.has_lanes = lane != step;
  kernel.rows_at_once = 1;
  kernel.group =
      scheduler->target->is_gpu && !kernel.has_lanes ? target_lanes(scheduler->target, DTYPE_F32) : 1;
  kernel.work =
      indices_size(graph, kernel.indices) * index_size(graph, step) *
      (8 + 4 * expression_work(graph, kernel.prefix.joined.parts[kernel.prefix.start.parts[1] != NULL]));
  int64_t size = steps_in_part(scheduler, &kernel);
  Node *part = size < steps ? make_index(graph, "part", make_int(graph, 0),
                                         make_parameter(graph, divide_up(steps, size)))
                            : NULL;
  kernel.indices = nodes_joined(context, nodes_without(context, kernel.indices, lane), just(context, part));
  if (lane && kernel.has_lanes) PUSH(context, kernel.indices, lane);
  if (part) {
    Node *length = make_parameter(graph, size), *first = BINARY(part, MUL, length);
    kernel.prefix.index =
        make_index(graph, step->name, first, BINARY(step->high, MIN, BINARY(first, ADD, length)));
    kernel.prefix.term = substituted(graph, kernel.prefix.term, step, kernel.prefix.index);
    substitute_in_kernel(graph, &kernel, step, kernel.prefix.index);
    add_carries(scheduler, &kernel, part, scheduled);
  }
  PUSH(context, *scheduled, kernel);
}

// One more part of the state tells whether its steps have restarted.
static void restart_where(Graph *graph, Prefix *prefix, Node *restarts) {
  int last = prefix->start.parts[1] ? 2 : 1;
  Type type = prefix->start.parts[0]->type;
  prefix->start.parts[last] = cast(graph, make_int(graph, 0), type);
  add_variables(graph, prefix, last);
  prefix->term.parts[last] = cast(graph, restarts, type);
  prefix->joined.parts[last] = prefix->earlier.parts[last];
  Node *drops = BINARY(prefix->later.parts[last], NE, prefix->start.parts[last]);
  for (int i = 0; i <= last; i++)
    prefix->joined.parts[i] = make_ifelse(graph, drops, prefix->later.parts[i], prefix->joined.parts[i]);
}

// The state of the term that one step adds.
static FoldState state_of_step(Graph *graph, const Prefix *prefix, const Growth *growth,
                               const Exponential *split) {
  Node *const *start = prefix->start.parts;
  FoldState state = {{split->own, start[1] ? cast(graph, growth->position, start[1]->type) : NULL}};
  // Two peaks of -inf would be NaN apart.
  if (split->weight)
    state = (FoldState){
        {BINARY(split->own, MAX, start[0]),
         make_ifelse(graph, BINARY(split->own, EQ, make_real(graph, -INFINITY)), start[1], split->weight)}};
  for (int i = 0; i < MAX_STATE_PARTS && state.parts[i]; i++)
    state.parts[i] = simplify(graph, make_ifelse(graph, growth->in_range, state.parts[i], start[i]));
  return state;
}

static Node *result_of(Graph *graph, const Prefix *prefix, const Node *reducer, const Exponential *split) {
  Node *const *state = prefix->earlier.parts;
  Node *has_terms = BINARY(reducer->args[ARG_LOW], LT, reducer->args[ARG_HIGH]);
  if (split->outer) return sum_from_peak(graph, split, state[0], state[1], has_terms);
  if (!op_gives_position(reducer->op)) return fold_result(graph, reducer->op, prefix->earlier, NULL, NULL);
  return make_ifelse(graph, has_terms, cast(graph, state[1], TYPE_INT),
                     empty_reduction(graph, reducer->op, TYPE_INT));
}

bool schedule_prefix(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  if (kernel.kind == KERNEL_PREFIX) {
    add_prefix(scheduler, kernel, scheduled);
    return true;
  }
  Nodes reducers = outer_reducers(graph->context, kernel_roots(graph, &kernel));
  if (kernel.kind != KERNEL_MAP || !is_plain_kernel(&kernel) || reducers.count != 1) return false;
  merge_indices(graph, &kernel);
  Node *reducer = outer_reducers(graph->context, kernel_roots(graph, &kernel)).items[0];
  Growth growth;
  Exponential split;
  if (!match_running(graph, kernel.indices, reducer, &growth, &split) || split.own->nesting ||
      (split.weight && split.weight->nesting))
    return false;
  Prefix *prefix = &kernel.prefix;
  Interval positions = interval_of(graph, growth.position);
  *prefix = begin_prefix(scheduler, growth.step, split.weight ? OP_LOGSUMEXP : reducer->op, split.own->type,
                         op_gives_position(reducer->op) ? &positions : NULL);
  prefix->term = state_of_step(graph, prefix, &growth, &split);
  Rewriter finisher = {.graph = graph};
  map_put(graph->context, &finisher.done, reducer, result_of(graph, prefix, reducer, &split));
  Statements stores = {0};
  FOR_EACH (store, kernel.stores) {
    Statement finished = *store;
    finished.value = rewrite(&finisher, store->value);
    PUSH(graph->context, stores, finished);
  }
  kernel.stores = stores;
  if (growth.restarts) restart_where(graph, prefix, growth.restarts);
  take_steps(graph, &kernel, growth.is_reverse);
  add_prefix(scheduler, kernel, scheduled);
  return true;
}
