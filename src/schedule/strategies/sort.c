// A selection that keeps a good share of its keys sorts them all, on a CPU.
//
//   y[i,r] = smallest[j](x[i,j], r) where r < size(x, 1)
//
// becomes
//
//   for i:   compute the keys of the row, and sort them a byte at a time
//
// A ragged row's results lie where its keys do, so each row takes the room of its own length.
#include <math.h>

#include "ir/linear.h"
#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// A heap takes about as long to keep this share of the keys.
enum { KEYS_FOR_EACH_RANK = 24, WORK_FOR_EACH_KEY = 100, VECTOR_BYTES = 64 };

// The keys, and twice their orders and positions.
static double scratch_for(const Scheduler *scheduler, double longest, Type type) {
  return 5 * fmax(0, longest) * (type == TYPE_REAL ? dtype_size(scheduler->schedule->real) : 8) + VECTOR_BYTES;
}

bool can_sort(const Scheduler *scheduler, double longest, Type type) {
  // The results take three fifths as much.
  return !scheduler->target->is_gpu && longest < INT32_MAX &&
         1.6 * scratch_for(scheduler, longest, type) <= scheduler->room;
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
  if (!rows && (key->nesting || (double)rank_count(&kernel) * KEYS_FOR_EACH_RANK < longest ||
                !can_sort(scheduler, longest, key->type)))
    return false;
  kernel.selection.sorts_all = true;
  kernel.selection.is_ragged = rows != NULL;
  kernel.has_lanes = kernel.lanes_over_keys =
      key->type == TYPE_REAL && allows_lanes(graph->context, key, index);
  kernel.work = indices_size(graph, kernel.indices) * index_size(graph, index) *
                (WORK_FOR_EACH_KEY + expression_work(graph, key));
  kernel.scratch_bytes = (size_t)scratch_for(scheduler, longest, key->type);
  PUSH(graph->context, *scheduled, kernel);
  return true;
}
