// Additions whose targets may repeat, spread over threads so that no two meet.
//
//   y[to[e], f] += w[e] * x[of[e], f]
//
// An index that stands alone in the target, as f does, owns its elements and needs nothing more. For the
// others:
//
//   few targets:            each part of e adds into a copy of its own, and the copies are summed
//   very few, on a GPU:     those copies lie in the shared memory of each block
//   many targets, on a CPU: each thread goes through all e, and adds those whose target is in its share
//                           (single numbers go on one thread, after all threads have computed them)
//   many targets, on a GPU: the additions are atomic
//
// Unless they are atomic, the order of the additions into an element follows from the sizes alone.
#include <math.h>
#include <stdlib.h>

#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum {
  LEAST_SHARED_ADDITIONS = 1 << 16,
  FEW_OWNERS = 4,
  ENOUGH_OWNERS = 16,
  MAX_SHARES = 16,
  SHARE_RUN = 8,
  LEAST_OWNER_RUN = 16,
  MOST_OWNER_RUN = 256,
  LEAST_LANE_WORK = 12,
  LEAST_BUSY_LANES = 3,
  LEAST_SHARED_WIDTH = 2,
  SHORT_ROW = 8
};
// Copies stay in the cache, and take less time to clear and sum than the additions do.
enum { CPU_COPIES = 16, GPU_COPIES = 1024, COPIES_MIB = 16, ADDITIONS_FOR_EACH_COPIED = 8 };
// An addition in shared memory is tried again until no other comes between. With fewer copies than half a warp
// has threads, skewed targets would make that slow.
enum { LEAST_SHARED_COPIES = 16, MOST_SHARED_COPIES = 32 };

// Whether the index is a digit of the subscript: the smaller terms stay below one step of it, and the larger
// ones are multiples of a step that it does not reach.
static bool is_digit_of(Graph *graph, Node *subscript, Node *index) {
  Linear sum = linear_of(graph, subscript), lower = {0};
  int64_t factor = 0, next = INT64_MAX;
  FOR_EACH (term, sum.terms) {
    if (term->atom == index) factor = llabs(term->factor);
  }
  FOR_EACH (term, sum.terms) {
    if (llabs(term->factor) > factor) next = smaller(next, llabs(term->factor));
  }
  FOR_EACH (term, sum.terms) {
    if (term->atom != index && term->factor % next) linear_add(graph, &lower, term->atom, term->factor);
  }
  Interval rest = interval_of(graph, linear_node(graph, &lower)), own = interval_of(graph, index);
  double span = rest.most - rest.least;
  return span < (double)factor &&
         (next == INT64_MAX || span + (own.most - own.least) * (double)factor < (double)next);
}

bool owns_its_targets(Graph *graph, const Statement *statement, Node *index) {
  FOR_EACH (subscript, statement->subscripts) {
    if (*subscript == index || is_digit_of(graph, *subscript, index)) return true;
  }
  return false;
}

// The longest index whose targets may repeat.
static Node *longest_colliding(Graph *graph, const Kernel *kernel) {
  Node *longest = NULL;
  FOR_EACH (index, kernel->indices) {
    if (!owns_its_targets(graph, kernel->stores.items, *index) &&
        (!longest || known_size(*index) > known_size(longest)))
      longest = *index;
  }
  return longest;
}

// A CPU asks ahead for the rows of its innermost loop. So a short one over several rows joins the long one.
static void join_short_sources(Graph *graph, Kernel *kernel) {
  const Statement *store = kernel->stores.items;
  Node *target = load_at(graph, store->tensor, store->subscripts), *source = longest_colliding(graph, kernel);
  if (!source || kernel->serial.count || tensor_elements(store->tensor) <= CACHED_ELEMENTS) return;
  FOR_EACH (item, kernel->indices) {
    Node *inner = *item;
    if (inner == source || known_size(inner) > MAX_UNROLLED || owns_its_targets(graph, store, inner) ||
        store->subscripts.items[store->subscripts.count - 1]->op != OP_INDEX || !depends_on(target, inner) ||
        source->high->is_capacity || inner->high->is_capacity || known_size(source) > INT32_MAX / MAX_UNROLLED)
      continue;
    Node *both =
        make_index(graph, source->name, source->low, make_binary(graph, OP_MUL, source->high, inner->high));
    substitute_in_kernel(graph, kernel, source,
                         make_op(graph, OP_DIGIT, (Node *[]){both, inner->high, source->high}));
    substitute_in_kernel(graph, kernel, inner,
                         make_op(graph, OP_DIGIT, (Node *[]){both, make_int(graph, 1), inner->high}));
    kernel->indices = nodes_without(graph->context, kernel->indices, inner);
    kernel->indices.items[nodes_find(&kernel->indices, source)] = both;
    return;
  }
}

static void also_require(Graph *graph, Statement *store, Node *condition) {
  store->condition = store->condition ? make_binary(graph, OP_AND, store->condition, condition) : condition;
}

// The kernel that adds the copies to the target comes back through `joining`.
static void add_into_copies(Scheduler *scheduler, Kernel *kernel, Node *source, int64_t count,
                            Kernels *scheduled, Kernel *joining) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Tensor *target = kernel->stores.items[0].tensor;
  Nodes axes = {0};
  for (int axis = 0; axis < target->rank; axis++)
    PUSH(context, axes, make_index(graph, "i", make_int(graph, 0), tensor_extent(graph, target, axis)));
  Node *copy = make_index(graph, "copy", make_int(graph, 0), make_parameter(graph, count));
  Nodes all = nodes_joined(context, just(context, copy), axes);
  Tensor *copies = add_intermediate(scheduler, "copies", target->type, all);
  copies->dtype = target->dtype;
  Accumulation kind = kernel->stores.items[0].accumulates;
  Op op = joining_reducer(kind);
  Node *zero = empty_reduction(graph, op, target->type);
  if (!kernel->scatter.shared_copies)
    schedule_map(scheduler, make_kernel(scheduler, &(Statement){copies, all, all, zero, false, NULL}, NULL),
                 scheduled);
  Node *total = make_reducer(graph, op, copy, load_at(graph, copies, all), NULL), *own = copy;
  Tensor *totals = add_intermediate(scheduler, "totals", target->type, axes);
  joining[0] = make_kernel(scheduler, &(Statement){totals, axes, axes, total, false, NULL}, NULL);
  joining[1] =
      make_kernel(scheduler, &(Statement){target, axes, axes, load_at(graph, totals, axes), kind, NULL}, NULL);
  if (kernel->scatter.shared_copies) {
    own = make_int(graph, 0);
  } else if (adds_atomically(scheduler->target)) {
    own = make_op(graph, OP_DIGIT, (Node *[]){source, make_int(graph, 1), copy->high});
  } else {
    Node *size = make_parameter(graph, divide_up(known_size(source), count)),
         *first = make_binary(graph, OP_MUL, copy, size);
    Node *within =
        make_index(graph, source->name, first,
                   make_binary(graph, OP_MIN, source->high, make_binary(graph, OP_ADD, first, size)));
    substitute_in_kernel(graph, kernel, source, within);
    kernel->indices = nodes_joined(context, just(context, copy), kernel->indices);
    kernel->indices.items[nodes_find(&kernel->indices, source)] = within;
  }
  Statement *store = &kernel->stores.items[0];
  store->tensor = copies;
  store->subscripts = nodes_joined(context, just(context, own), store->subscripts);
}

static int64_t copies_wanted(const Scheduler *scheduler, const Kernel *kernel, const Node *source) {
  const Tensor *target = kernel->stores.items[0].tensor;
  if (kernel->serial.count || target->rank >= RICCI_MAX_RANK || target->rows || target->scan.number ||
      source->high->is_capacity)
    return 1;
  double repaid =
      indices_size(scheduler->graph, kernel->indices) / (ADDITIONS_FOR_EACH_COPIED * tensor_elements(target));
  double room = fmin(scheduler->room / 8, COPIES_MIB << 20) / tensor_bytes(target);
  return (int64_t)fmin(fmin(repaid, room), fmin(index_size(scheduler->graph, source),
                                                scheduler->target->is_gpu ? GPU_COPIES : CPU_COPIES));
}

// Returns the number of blocks, each of which leaves one copy; 0 if the target is better off in global memory.
static int64_t share_copies(const Scheduler *scheduler, Kernel *kernel) {
  const Target *target = scheduler->target;
  const Tensor *tensor = kernel->stores.items[0].tensor;
  double additions = indices_size(scheduler->graph, kernel->indices), bytes = tensor_bytes(tensor);
  int copies = 2 * MOST_SHARED_COPIES * bytes < target->shared_bytes ? MOST_SHARED_COPIES : LEAST_SHARED_COPIES;
  int64_t blocks = target->threads * (2 * copies * bytes < target->shared_bytes ? 2L : 1L);
  if (copies * bytes > target->shared_bytes || (double)blocks * bytes > scheduler->room / 8 ||
      additions < (double)blocks * fmax(copies * tensor_elements(tensor), SCATTERING_THREADS) ||
      outer_reducers(scheduler->context, kernel_roots(scheduler->graph, kernel)).count)
    return 0;
  kernel->scatter.shared_copies = copies;
  return blocks;
}

// A new first index, whose values take turns at runs of the first subscript that depends on `source`.
static void share_targets(const Scheduler *scheduler, Kernel *kernel, const Node *source, const Node *lane) {
  Graph *graph = scheduler->graph;
  Statement *store = &kernel->stores.items[0];
  FOR_EACH (subscript, store->subscripts) {
    if (!depends_on(*subscript, source) || depends_on(*subscript, lane)) continue;
    Node *share = make_index(graph, "share", make_int(graph, 0),
                             make_parameter(graph, smaller(scheduler->target->threads, MAX_SHARES)));
    Node *own = make_op(graph, OP_DIGIT, (Node *[]){*subscript, make_int(graph, SHARE_RUN), share->high});
    also_require(graph, store, make_binary(graph, OP_EQ, own, share));
    kernel->indices = nodes_joined(graph->context, just(graph->context, share), kernel->indices);
    kernel->scatter.share = share;
    return;
  }
}

// Vectors gain nothing on integers.
static double work_on_reals(Graph *graph, Nodes roots) {
  Nodes nodes = outer_nodes(graph->context, roots);
  double work = 0;
  FOR_EACH (node, nodes) {
    if (op_is_reducer((*node)->op))
      work += expression_work(graph, *node);
    else if (!(*node)->known && (*node)->count &&
             ((*node)->type == TYPE_REAL || (*node)->args[0]->type == TYPE_REAL))
      work += operations[(*node)->op].cost;
  }
  return work;
}

// The owner that is contiguous in the target, or else the last index, whose lanes then add one after the other.
static Node *choose_lane(Graph *graph, const Kernel *kernel) {
  const Statement *store = kernel->stores.items;
  Node *target = load_at(graph, store->tensor, store->subscripts), *lane = NULL, *contiguous = NULL;
  Nodes roots = kernel_roots(graph, kernel),
        loops = nodes_joined(graph->context, kernel->indices, kernel->serial);
  FOR_EACH (index, kernel->indices) {
    bool allowed = !kernel->serial.count || step_along(graph, target, *index) == 1;
    FOR_EACH (loop, loops) {
      allowed &= !depends_on((*loop)->low, *index) && !depends_on((*loop)->high, *index);
    }
    FOR_EACH (root, roots) {
      allowed &= allows_lanes(graph->context, *root, *index);
    }
    if (!allowed) continue;
    if (step_along(graph, target, *index) == 1)
      contiguous = *index;
    else if (index_size(graph, *index) >= MAX_UNROLLED && work_on_reals(graph, roots) > LEAST_LANE_WORK)
      lane = *index;
  }
  return contiguous && (!lane || known_size(contiguous) >= LEAST_BUSY_LANES) ? contiguous : lane;
}

// An owner that the reads are contiguous along goes innermost, a run at a time, so that they use whole lines.
static void take_runs_of_owners(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  Node *owner = kernel->indices.count ? kernel->indices.items[kernel->indices.count - 1] : NULL;
  if (!owner || owner->high->is_capacity || !kernel->serial.count) return;
  Nodes nodes = outer_nodes(graph->context, kernel_roots(graph, kernel));
  bool is_across = false;
  FOR_EACH (read, nodes) {
    is_across |= (*read)->op == OP_LOAD && step_along(graph, *read, owner) == 1 &&
                 depends_on(*read, kernel->serial.items[kernel->serial.count - 1]);
  }
  FOR_EACH (loop, kernel->serial) {
    is_across &= has_known_range(*loop);
  }
  if (!is_across) return;
  int64_t length = larger(LEAST_OWNER_RUN,
                          smaller(MOST_OWNER_RUN, divide_up(known_size(owner), scheduler->target->threads)));
  Node *run = make_index(graph, owner->name, owner->low,
                         make_parameter(graph, divide_up(known_size(owner), length))),
       *size = make_parameter(graph, length), *first = make_binary(graph, OP_MUL, run, size);
  Node *within = make_index(graph, owner->name, first,
                            make_binary(graph, OP_MIN, owner->high, make_binary(graph, OP_ADD, first, size)));
  kernel->indices.items[kernel->indices.count - 1] = run;
  substitute_in_kernel(graph, kernel, owner, within);
  PUSH(graph->context, kernel->serial, within);
}

// Whether the terms take longer than it does to store and read them.
static bool has_costly_terms(Graph *graph, const Kernel *kernel, const Node *row) {
  Nodes value = just(graph->context, kernel->stores.items[0].value), nodes = outer_nodes(graph->context, value);
  FOR_EACH (read, nodes) {
    if ((*read)->op != OP_LOAD || (*read)->type != TYPE_REAL) continue;
    if (is_looked_up(*read) && tensor_elements((*read)->tensor) > CACHED_ELEMENTS) return true;
    if (row && llabs(step_along(graph, *read, row)) > 1) return true;
  }
  return work_on_reals(graph, value) > LEAST_LANE_WORK;
}

// Where the additions of single numbers or short rows keep few threads busy, a map computes their terms first.
// It stores those of each owner together, unless the owners make up a row.
static void store_terms(Scheduler *scheduler, Kernel *kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Statement *store = kernel->stores.items;
  Node *target = load_at(graph, store->tensor, store->subscripts), *row = NULL;
  Nodes owners = {0}, sources = {0};
  FOR_EACH (index, kernel->indices) {
    Nodes *kind = owns_its_targets(graph, store, *index) ? &owners : &sources;
    if (step_along(graph, target, *index) == 1 && !row)
      row = *index;
    else
      PUSH(context, *kind, *index);
  }
  Nodes axes = nodes_joined(context, nodes_joined(context, owners, sources), just(context, row));
  if (kernel->serial.count || store->tensor->scan.number || store->value->type != TYPE_REAL ||
      (row && known_size(row) > SHORT_ROW) || axes.count > RICCI_MAX_RANK || !are_dense(axes) ||
      !has_costly_terms(graph, kernel, row) ||
      indices_size(graph, axes) * dtype_size(scheduler->schedule->real) > scheduler->room / 4)
    return;
  Tensor *terms = add_intermediate(scheduler, "terms", TYPE_REAL, axes);
  schedule_map(scheduler,
               make_kernel(scheduler, &(Statement){terms, axes, axes, store->value, DEFINES, NULL}, NULL),
               scheduled);
  store->value = load_at(graph, terms, axes);
  kernel->indices = axes;
}

// Owners run side by side, and the other indices in turn around the lanes.
static void order_loops(Graph *graph, Kernel *kernel, Node *lane) {
  Nodes parallel = {0}, serial = {0};
  FOR_EACH (index, kernel->indices) {
    if (*index == lane) continue;
    bool is_owner = *index == kernel->scatter.share ||
                    (has_known_range(*index) && owns_its_targets(graph, kernel->stores.items, *index));
    PUSH(graph->context, *(is_owner ? &parallel : &serial), *index);
  }
  kernel->indices = parallel;
  kernel->serial = nodes_joined(graph->context, serial, kernel->serial);
  kernel->scatter.lane = lane;
  if (lane) PUSH(graph->context, kernel->serial, lane);
}

bool schedule_scatter(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  if (!kernel.collides) return false;
  merge_indices(graph, &kernel);
  if (!scheduler->target->is_gpu) join_short_sources(graph, &kernel);
  bool is_atomic = adds_atomically(scheduler->target);
  Node *source = longest_colliding(graph, &kernel),
       *lane = scheduler->target->is_gpu ? NULL : choose_lane(graph, &kernel);
  double additions = indices_size(graph, kernel.indices) * indices_size(graph, kernel.serial), owners = 1;
  FOR_EACH (index, kernel.indices) {
    if (*index != lane && owns_its_targets(graph, kernel.stores.items, *index))
      owners *= index_size(graph, *index);
  }
  bool is_spread =
      source && additions >= LEAST_SHARED_ADDITIONS && (scheduler->target->is_gpu || owners < ENOUGH_OWNERS);
  int64_t copies = is_spread ? copies_wanted(scheduler, &kernel, source) : 1;
  int64_t blocks = is_atomic && copies > 1 ? share_copies(scheduler, &kernel) : 0;
  if (blocks) copies = blocks;
  if (is_spread && copies <= 1 && owners < FEW_OWNERS && !scheduler->target->is_gpu) {
    store_terms(scheduler, &kernel, scheduled);
    lane = choose_lane(graph, &kernel);
  }
  Kernel joining[2];
  if (copies > 1) add_into_copies(scheduler, &kernel, source, copies, scheduled, joining);
  kernel.work = additions * (4 + expression_work(graph, kernel.stores.items[0].value));
  if (blocks) {
    PUSH(graph->context, *scheduled, kernel);
  } else if (is_atomic) {
    schedule_map(scheduler, kernel, scheduled);
  } else {
    if (is_spread && copies <= 1 && lane && lane != source && known_size(lane) >= LEAST_SHARED_WIDTH)
      share_targets(scheduler, &kernel, source, lane);
    order_loops(graph, &kernel, lane ? choose_lane(graph, &kernel) : NULL);
    if (!lane && !scheduler->target->is_gpu && additions >= LEAST_SHARED_ADDITIONS)
      take_runs_of_owners(scheduler, &kernel);
    PUSH(graph->context, *scheduled, kernel);
  }
  for (int i = 0; copies > 1 && i < 2; i++) schedule_map(scheduler, joining[i], scheduled);
  return true;
}
