// The first few keys of each row, in order.
//
//   n[i,r] = argsmallest[j](d[i,j], r)
//
// becomes
//
//   for each row i, and each part of j:   keep the least keys in a heap, which most keys need not enter
//   for each row i:                       the same again, over what the parts kept
//
// Parts are only for few rows. Keys may come straight from a register tile.
#include <math.h>

#include "ir/linear.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum {
  PARTIAL_RESULTS_MIB = 32,
  LEAST_KEYS_FOR_EACH_RANK = 128,
  LEAST_TASKS = 16,
  HEAP_STEP_WORK = 64,
  TASKS_FOR_EACH_THREAD = 4,
  LEAST_KEYS_OF_A_PART = 1 << 14
};

// How many reads for each key would be out of order, with lanes over `lane`.
static int scattered_reads(Graph *graph, const Kernel *kernel, const Node *lane) {
  Nodes nodes = nodes_under(graph->context, kernel->stores.items[0].value);
  int count = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && depends_on(*node, kernel->selection.index) && depends_on(*node, lane))
      count += step_along(graph, *node, lane) != 1;
  }
  return count;
}

static void choose_lanes(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  Node *key = kernel->stores.items[0].value, *index = kernel->selection.index;
  Node *row = kernel->indices.count ? kernel->indices.items[kernel->indices.count - 1] : NULL;
  bool vectors = key->type == TYPE_REAL || scheduler->target->is_gpu;
  bool over_keys = vectors && allows_lanes(graph->context, key, index);
  bool over_rows = vectors && row && known_size(row) >= 8 && allows_lanes(graph->context, key, row) &&
                   !depends_on(index->low, row) && !depends_on(index->high, row);
  kernel->has_lanes = over_keys || over_rows;
  kernel->lanes_over_keys =
      over_keys && (!over_rows || scattered_reads(graph, kernel, index) < scattered_reads(graph, kernel, row));
}

// The rows of the tile are the keys, so that its lanes are rows of the selection, each with a heap of its own.
static bool match_keys(const Scheduler *scheduler, Node *key, Node *index, Nodes rows, PairTile *pair) {
  Graph *graph = scheduler->graph;
  Nodes reducers = outer_reducers(graph->context, just(graph->context, key));
  Node *row = rows.count ? rows.items[rows.count - 1] : NULL;
  if (scheduler->target->is_gpu || key->type != TYPE_REAL || reducers.count != 1 || !row ||
      !has_known_range(row) || !is_constant(row->low, 0) || !is_constant(index->low, 0) ||
      depends_on(index->high, row) || known_size(row) <= MAX_UNROLLED || !is_tiled_reducer(reducers.items[0]) ||
      !match_pair(graph, reducers.items[0], index, row, pair) || pair->longest <= MAX_UNROLLED)
    return false;
  size_cpu_tile(scheduler, pair);
  return (double)cpu_tile_bytes(scheduler, pair) <= scheduler->room / 2;
}

bool selects_from_pairs(Scheduler *scheduler, const Statement *ordering) {
  Node *index, *key = open_reducer(scheduler->graph, ordering->value, &index);
  return has_known_range(index) && match_keys(scheduler, key, index, ordering->indices, &(PairTile){0});
}

static bool take_pair_tile(const Scheduler *scheduler, Kernel *kernel) {
  PairTile pair;
  bool fits =
      match_keys(scheduler, kernel->stores.items[0].value, kernel->selection.index, kernel->indices, &pair);
  kernel->pair = fits ? pair : (PairTile){0};
  return fits;
}

static int64_t parts_wanted(const Scheduler *scheduler, const Kernel *kernel) {
  const Node *index = kernel->selection.index;
  if (!has_known_range(index) || kernel->indices.count + 2 > RICCI_MAX_RANK) return 1;
  double rows = indices_size(scheduler->graph, kernel->indices), ranks = (double)rank_count(kernel);
  double wanted = scheduler->target->is_gpu ? scheduler->target->threads * (double)THREADS_PER_MULTIPROCESSOR
                  : known_size(index) > 1 << 16 ? LEAST_TASKS
                                                : 1;
  if (kernel->group > 1) wanted = 4.0 * scheduler->target->threads;
  double threads = scheduler->target->threads;
  if (kernel->pair.reducer)
    wanted = rows * fmin(threads, ceil(TASKS_FOR_EACH_THREAD * threads * kernel->pair.block_columns / rows));
  double room = fmin(scheduler->room / 4, PARTIAL_RESULTS_MIB << 20) / (16 * rows * ranks);
  // Each part fills its ranks anew, and the second selection sees them all.
  double worthwhile = sqrt((double)known_size(index) / ranks);
  if (kernel->group > 1) worthwhile = fmin(worthwhile, (double)known_size(index) / LEAST_KEYS_OF_A_PART);
  return known_size(index) < LEAST_KEYS_FOR_EACH_RANK * rank_count(kernel)
             ? 1
             : (int64_t)fmin(fmin(wanted / rows, room), worthwhile);
}

// Neighbouring GPU threads take neighbouring keys where that is how they lie in memory.
static Kernel split_selection(Scheduler *scheduler, Kernel *kernel, int64_t parts) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Node *whole = kernel->selection.index, *zero = make_int(graph, 0);
  // A tile's blocks start at the same keys whatever the number of threads, so that those keep their bits.
  int64_t length_of_part = divide_up(known_size(whole), parts);
  if (kernel->pair.reducer) {
    length_of_part = round_up(length_of_part, kernel->pair.block_rows);
    parts = divide_up(known_size(whole), length_of_part);
  }
  Node *count = make_parameter(graph, parts);
  Node *part = make_index(graph, "part", zero, count), *length = int_subtract(graph, whole->high, whole->low);
  bool interleaved = scheduler->target->is_gpu && kernel->lanes_over_keys && kernel->group == 1;
  Node *size = make_parameter(graph, length_of_part);
  Node *first = interleaved ? part : make_binary(graph, OP_MUL, part, size),
       *left = int_subtract(graph, length, first);
  Node *terms = interleaved ? make_binary(graph, OP_FLOOR_DIV,
                                          int_offset(graph, int_combine(graph, left, 1, count), -1), count)
                            : make_binary(graph, OP_MIN, size, left);
  Node *index = make_index(graph, whole->name, zero, terms);
  Node *position = int_combine(graph, int_combine(graph, whole->low, 1, first), 1,
                               interleaved ? make_binary(graph, OP_MUL, index, count) : index);

  Kernel joining = *kernel;
  Statement store = kernel->stores.items[0];
  Nodes axes = nodes_with(context, kernel->indices, part);
  Nodes shape =
      nodes_with(context, axes, make_index(graph, "rank", zero, make_parameter(graph, rank_count(kernel))));
  Tensor *keys = add_intermediate(scheduler, "parts", store.value->type, shape),
         *labels = add_intermediate(scheduler, "order", TYPE_INT, shape);
  // A row's parts lie one after the other, so the second selection reads them as one run.
  Node *candidate = make_index(graph, whole->name, zero, make_parameter(graph, parts * rank_count(kernel)));
  Nodes place = nodes_with(context, nodes_with(context, kernel->indices, zero), candidate);
  joining.selection = (Selection){
      .index = candidate, .label = load_at(graph, labels, place), .labels = kernel->selection.labels};
  joining.stores = (Statements){0};
  PUSH(context, joining.stores,
       (Statement){
           .tensor = store.tensor, .subscripts = store.subscripts, .value = load_at(graph, keys, place)});

  kernel->stores = (Statements){0};
  PUSH(context, kernel->stores,
       (Statement){
           .tensor = keys, .subscripts = axes, .value = substitute_one(graph, store.value, whole, position)});
  kernel->selection = (Selection){.index = index,
                                  .label = substitute_one(graph, kernel->selection.label, whole, position),
                                  .labels = labels};
  if (interleaved || !kernel->indices.count) {
    kernel->indices = axes;
  } else {
    Node *row = kernel->indices.items[kernel->indices.count - 1];
    kernel->indices = nodes_ending_in(context, axes, row);
  }
  return joining;
}

// Each heap has one thread, which mostly waits for memory.
static double work_of_large_heaps(const Scheduler *scheduler, const Kernel *kernel) {
  double ranks = (double)rank_count(kernel);
  double threads =
      scheduler->target->threads * (scheduler->target->is_gpu ? (double)THREADS_PER_MULTIPROCESSOR : 1);
  return fmax(indices_size(scheduler->graph, kernel->indices), threads) * ranks * log2(ranks) * HEAP_STEP_WORK;
}

bool schedule_select(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  if (kernel.kind != KERNEL_SELECT) return false;
  Graph *graph = scheduler->graph;
  choose_lanes(scheduler, &kernel);
  kernel.work = indices_size(graph, kernel.indices) * index_size(graph, kernel.selection.index) *
                (4 + expression_work(graph, kernel.stores.items[0].value));
  bool has_block = scheduler->target->is_gpu && rank_count(&kernel) > MAX_RANKS_IN_REGISTERS &&
                   rank_count(&kernel) <= MAX_RANKS_IN_BLOCK &&
                   index_size(graph, kernel.selection.index) >= SELECTING_THREADS;
  kernel.group = has_block ? SELECTING_THREADS : 1;
  if (rank_count(&kernel) > MAX_RANKS_IN_BLOCK) kernel.work += work_of_large_heaps(scheduler, &kernel);
  bool has_tile = take_pair_tile(scheduler, &kernel);
  PairTile whole = kernel.pair;
  int64_t parts = parts_wanted(scheduler, &kernel);
  Kernel joining = parts > 1 ? split_selection(scheduler, &kernel, parts) : kernel;
  if (has_tile && take_pair_tile(scheduler, &kernel)) {
    kernel.pair.block_rows = whole.block_rows;
    kernel.scratch_bytes = cpu_tile_bytes(scheduler, &kernel.pair);
    kernel.indices = nodes_without(graph->context, kernel.indices, kernel.pair.column);
  }
  PUSH(graph->context, *scheduled, kernel);
  return parts <= 1 || schedule_select(scheduler, joining, scheduled);
}
