// A selection that keeps a good share of its keys sorts them all.
//
//   y[i,r] = smallest[j](x[i,j], r) where r < size(x, 1)
//
// becomes, on a CPU,
//
//   for i:   compute the keys of the row, and sort them a byte at a time
//
// and on a GPU
//
//   for each tile of the keys:   compute them, and sort them in shared memory
//   until each row is one run:   merge each two runs, a tile of the result for each block
//
// There, short or ragged rows are sorted together, by their row first.
//
// A ragged row's results lie where its keys do, so each row takes the room of its own length.
#include <math.h>

#include "ir/linear.h"
#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// A heap takes about as long to keep this share of the keys.
enum {
  KEYS_FOR_EACH_RANK = 24,
  MOST_SHORT_HEAP = 3,
  WORK_FOR_EACH_KEY = 100,
  WORK_FOR_EACH_MERGE = 10,
  VECTOR_BYTES = 64
};
// A GPU's block selects a smaller share sooner, if it can hold that.
enum { GPU_KEYS_FOR_EACH_RANK = 8 };

// The keys, and twice their orders and positions.
static double scratch_for(const Scheduler *scheduler, double longest, Type type) {
  return 5 * fmax(0, longest) * (type == TYPE_REAL ? dtype_size(scheduler->schedule->real) : 8) + VECTOR_BYTES;
}

bool can_sort(const Scheduler *scheduler, double longest, Type type) {
  // The results take three fifths as much.
  return longest < INT32_MAX &&
         (scheduler->target->is_gpu || 1.6 * scratch_for(scheduler, longest, type) <= scheduler->room);
}

static bool lacks_room(Scheduler *scheduler) {
  scheduler->schedule->lacks_room_to_sort = true;
  return decline(scheduler, "a sort", "workspace_limit leaves no room for two copies of the keys");
}

static int bits_below(int64_t count) { return count > 1 ? 64 - __builtin_clzll((uint64_t)count - 1) : 0; }

static SortPass first_pass(const Kernel *kernel, const Rows *rows, int64_t longest) {
  SortPass pass = {.row_items = larger(longest, rank_count(kernel)), .segment_rows = 1};
  if (!rows) {
    pass.segment_rows = larger(1, SORTED_TILE / pass.row_items);
  } else if (kernel->indices.count) {
    Nodes subscripts = kernel->stores.items[0].subscripts;
    const Node *row = kernel->indices.items[kernel->indices.count - 1];
    if (depends_on(subscripts.items[subscripts.count - 1], row)) pass.segment_rows = known_size(row);
  }
  pass.tiles = divide_up(rows ? rows_total(rows) : pass.segment_rows * pass.row_items, SORTED_TILE);
  pass.place_bits = bits_below(pass.row_items);
  pass.tag = pass.place_bits + bits_below(pass.segment_rows) < 31 ? DTYPE_I32 : DTYPE_I64;
  return pass;
}

static bool sort_by_merging(Scheduler *scheduler, Kernel kernel, const Rows *rows, int64_t longest,
                            Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  SortPass *pass = &kernel.selection.pass;
  *pass = first_pass(&kernel, rows, longest);
  Type type = kernel.stores.items[0].value->type;
  int64_t items =
      divide_up(llround(indices_size(graph, kernel.indices)), pass->segment_rows) * pass->tiles * SORTED_TILE;
  double bytes = (type == TYPE_REAL ? dtype_size(scheduler->schedule->real) : 8) + dtype_size(pass->tag);
  if (!rows && pass->tiles > 1 && 2 * bytes * (double)items > scheduler->room) return lacks_room(scheduler);
  Nodes axes =
      just(graph->context, make_index(graph, "item", make_int(graph, 0), make_parameter(graph, items)));
  for (int64_t run = SORTED_TILE;; run *= 2) {
    bool is_last = run >= pass->tiles * SORTED_TILE;
    for (int i = 0; i < 2; i++) {
      pass->from[i] = pass->to[i];
      pass->to[i] = is_last ? NULL : add_intermediate(scheduler, "runs", i ? TYPE_INT : type, axes);
    }
    if (!is_last) pass->to[1]->dtype = pass->tag;
    PUSH(graph->context, *scheduled, kernel);
    if (is_last) return true;
    pass->run = run;
    kernel.work = (double)items * WORK_FOR_EACH_MERGE;
  }
}

bool schedule_sort(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  if (kernel.kind != KERNEL_SELECT) return false;
  Graph *graph = scheduler->graph;
  Node *index = kernel.selection.index, *key = kernel.stores.items[0].value;
  Nodes subscripts = kernel.stores.items[0].subscripts;
  const Node *last = subscripts.count ? subscripts.items[subscripts.count - 1] : NULL;
  const Rows *rows = last && last->op == OP_LOAD ? last->tensor->rows : NULL;
  double longest =
      rows ? (double)rows->longest : interval_of(graph, int_subtract(graph, index->high, index->low)).most;
  bool is_gpu = scheduler->target->is_gpu;
  double ranks = (double)rank_count(&kernel);
  bool keeps_many = !is_gpu ? ranks > MOST_SHORT_HEAP && ranks * KEYS_FOR_EACH_RANK >= longest
                            : ranks > MAX_RANKS_IN_BLOCK ||
                                  (ranks > MAX_RANKS_IN_REGISTERS && ranks * GPU_KEYS_FOR_EACH_RANK >= longest);
  if (!rows && (key->nesting || !keeps_many)) return false;
  if (!rows && !can_sort(scheduler, longest, key->type)) return lacks_room(scheduler);
  kernel.selection.sorts_all = true;
  kernel.selection.is_ragged = rows != NULL;
  kernel.work = indices_size(graph, kernel.indices) * index_size(graph, index) *
                (WORK_FOR_EACH_KEY + expression_work(graph, key));
  if (is_gpu) return sort_by_merging(scheduler, kernel, rows, (int64_t)longest, scheduled);
  kernel.has_lanes = kernel.lanes_over_keys =
      key->type == TYPE_REAL && allows_lanes(graph->context, key, index);
  kernel.scratch_bytes = (size_t)scratch_for(scheduler, longest, key->type);
  PUSH(graph->context, *scheduled, kernel);
  return true;
}
