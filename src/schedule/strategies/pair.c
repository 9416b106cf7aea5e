// Register tiles, for a reducer in which no read depends on the row, the column and the summed index at once.
//
//   d[r,c] = f(sum[k](g(left(r,k), right(k,c))))
//
// becomes
//
//   for each block of rows and columns:
//     for each run of k:   copy left and right into the cache or shared memory, in the order of their use
//       for each tile of the block:   for k:   sums[r,c] += g(left[r], right[c]), all in registers
//     store f(sums)
//
// A value that is loaded serves a whole row or column of the tile. Any g, f and reducer will do, so distances,
// products, convolutions and their gradients all come here.
#include <math.h>
#include <stdlib.h>

#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum { LEAST_BILINEAR_SIDE = 64, LEAST_COLUMNS = 8 };

int64_t tile_count(const Kernel *kernel, const PairTile *pair, Graph *graph) {
  double batch =
      indices_size(graph, kernel->indices) / (double)known_size(pair->row) / (double)known_size(pair->column);
  return llround(batch) * divide_up(known_size(pair->row), pair->block_rows) *
         divide_up(known_size(pair->column), pair->block_columns);
}

bool is_large_tile(const Scheduler *scheduler, const PairTile *pair) {
  Graph *graph = scheduler->graph;
  return !pair->is_bounded &&
         fmin(index_size(graph, pair->row), index_size(graph, pair->column)) >= LEAST_BILINEAR_SIDE;
}

static void choose_columns(Graph *graph, const Kernel *kernel, PairTile *pair) {
  const Statement *store = &kernel->stores.items[0];
  Node *target = load_at(graph, store->tensor, store->subscripts);
  // Columns fill the lanes of vectors, so a very short side is better off as the rows.
  bool is_narrow[] = {known_size(pair->row) < LEAST_COLUMNS, known_size(pair->column) < LEAST_COLUMNS};
  bool turns = is_narrow[0] != is_narrow[1]
                   ? is_narrow[1]
                   : contiguity(graph, target, pair->row) > contiguity(graph, target, pair->column);
  PairTile turned;
  if (turns && match_pair(graph, pair->reducer, pair->column, pair->row, &turned)) *pair = turned;
}

bool find_kernel_pair(Graph *graph, Kernel *kernel, PairTile *pair) {
  Nodes reducers = outer_reducers(graph->context, kernel_roots(graph, kernel));
  *pair = (PairTile){0};
  if (kernel->kind != KERNEL_MAP || reducers.count != 1 || !is_plain_kernel(kernel) ||
      !find_pair(graph, kernel->indices, reducers.items[0], pair))
    return false;
  choose_columns(graph, kernel, pair);
  Node *needed = kernel->stores.items[0].condition, *bounded = needed ? needed->args[1]->args[0] : NULL;
  if (needed && (bounded == pair->row || bounded == pair->column)) pair->needed = needed;
  return true;
}

void add_tiled_kernel(Scheduler *scheduler, Kernel kernel, int64_t parts, int64_t multiple,
                      Kernels *scheduled) {
  Context *context = scheduler->context;
  PairTile *pair = &kernel.pair;
  parts = smaller(parts, most_parts(scheduler, &kernel));
  pair->has_whole_stages = pair->longest % multiple == 0 && !pair->box->high->is_capacity;
  Kernel joining = parts > 1 ? split_reducers(scheduler, &kernel, parts, multiple) : kernel;
  if (parts > 1) {
    match_operands(scheduler->graph, kernel.stores.items[0].value, pair);
    pair->longest = smaller(pair->longest, round_up(divide_up(pair->longest, parts), multiple));
  }
  kernel.indices = nodes_without(context, nodes_without(context, kernel.indices, pair->row), pair->column);
  PUSH(context, *scheduled, kernel);
  if (parts > 1) schedule_map(scheduler, joining, scheduled);
}

static void add_cpu_kernels(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  PairTile *pair = &kernel.pair;
  Kernels turning = turn_results(scheduler, &kernel);
  if (turning.count) choose_columns(graph, &kernel, pair);
  prefer_rows_in_place(scheduler, pair);
  turn_operands(scheduler, &kernel, scheduled);
  round_operands_if_allowed(scheduler, &kernel);
  size_cpu_tile(scheduler, pair);
  read_twos_if_narrow(scheduler, &kernel);
  int64_t parts = indices_size(graph, kernel.indices) <= 256 * 256
                      ? smaller(16, (int64_t)index_size(graph, pair->depth) / 1024)
                      : 1;
  cut_for_threads(scheduler, &kernel, pair, larger(1, parts));
  kernel.scratch_bytes = cpu_tile_bytes(scheduler, pair);
  add_tiled_kernel(scheduler, kernel, parts, PAIR_STAGE_TERMS, scheduled);
  append_kernels(graph->context, scheduled, turning);
}

bool schedule_pair(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  PairTile *pair = &kernel.pair;
  const char *name = "a pair tile";
  if (!find_kernel_pair(graph, &kernel, pair)) {
    int reducers = outer_reducers(graph->context, kernel_roots(graph, &kernel)).count;
    if (!reducers || kernel.indices.count < 2) return false;
    return decline(scheduler, name,
                   reducers > 1                ? "there are several reducers"
                   : !is_plain_kernel(&kernel) ? "the results are added up or have ranges of their own"
                                               : "its rows and columns would share too few reads");
  }
  double depth = index_size(graph, pair->depth);
  kernel.work = indices_size(graph, kernel.indices) * depth * (1 + expression_work(graph, pair->term));
  kernel.kind = KERNEL_PAIR;
  if (scheduler->target->is_gpu) {
    match_operands(graph, stage_tile_operands(scheduler, &kernel, pair, scheduled), pair);
    int64_t parts = size_gpu_tile(scheduler, &kernel, pair);
    add_tiled_kernel(scheduler, kernel, parts, PAIR_STAGE_TERMS, scheduled);
    return true;
  }
  size_cpu_tile(scheduler, pair);
  if ((double)cpu_tile_bytes(scheduler, pair) > scheduler->room / 2)
    return decline(scheduler, name, "workspace_limit leaves no room for its blocks");
  add_cpu_kernels(scheduler, kernel, scheduled);
  return true;
}
