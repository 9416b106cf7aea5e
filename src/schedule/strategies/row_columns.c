// Sums down the columns of a large matrix, in the GPU kernel that already reads its rows.
//
//   s[i] = sum[k](x[i,k] * w[k]); g[k] = sum[i](f(s[i]) * x[i,k])
//
// becomes
//
//   for each part, on a group of threads:
//     for each of its rows i:   s = one pass over the row;   add f(s) * x[i,k] to a register for each k
//     parts[part,k] = those registers
//   g[k] = sum[part](parts[part,k])
#include "schedule/strategies/rows.h"

#include "schedule/analysis/work.h"

// A smaller matrix is still in the cache for a second kernel.
enum { LEAST_ELEMENTS = 1 << 23, LEAST_PART_ROWS = 8, MAX_SUM_REGISTERS = 32 };

// Whether the row's group of threads has all that the term reads. Counts the rows that it would read again.
static bool suits_rows(Graph *graph, const Kernel *host, Node *term, const Node *column, int *shared) {
  Tensors read_by_host = {0};
  kernel_tensors(graph, host, &read_by_host, &(Tensors){0});
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (item, nodes) {
    const Node *read = *item;
    if (read->op != OP_LOAD) continue;
    const Statement *store = store_of(host, read->tensor);
    if (store && (store->indices.count || read != load_at(graph, store->tensor, store->subscripts)))
      return false;
    if (!depends_on(read, column)) continue;
    if (step_along(graph, read, column) != 1) return false;
    *shared += depends_on(read, host->indices.items[0]) && tensors_contain(&read_by_host, read->tensor);
  }
  return !term->nesting && term->type == TYPE_REAL && !can_fault(graph->context, just(graph->context, term));
}

static bool sums_whole_columns(Graph *graph, const Kernel *host, Nodes sums, const Node *column) {
  Node *row = host->indices.items[0];
  int shared = 0;
  FOR_EACH (item, sums) {
    const Node *high = (*item)->args[ARG_HIGH];
    if ((*item)->op != OP_SUM || is_pinned_sum(*item) || !is_constant((*item)->args[ARG_LOW], 0) ||
        !high->known || high->is_capacity || high->value.integer != known_size(row) ||
        !depends_on(*item, column) ||
        !suits_rows(graph, host, reducer_body_at(graph, *item, row), column, &shared))
      return false;
  }
  return shared > 0;
}

// As many as leave enough parts to fill the GPU.
static int64_t rows_of_part(const Scheduler *scheduler, int64_t rows, int group) {
  int64_t each = BLOCK_TERMS;
  while (each > 1 && 2 * rows * group < each * scheduler->target->threads * THREADS_PER_MULTIPROCESSOR)
    each /= 2;
  return each;
}

void join_columns(Scheduler *scheduler, Kernel *host, Kernel *guest) {
  Graph *graph = scheduler->graph;
  if (host->indices.count != 1 || guest->indices.count != 1) return;
  Node *row = host->indices.items[0], *column = guest->indices.items[0];
  if (row == column || row->high->is_capacity || column->high->is_capacity) return;
  Nodes sums = outer_reducers(graph->context, kernel_roots(graph, guest));
  int group = row_group(graph, host);
  int64_t each = rows_of_part(scheduler, known_size(row), group), count = divide_up(known_size(row), each);
  double bytes = (double)(count * known_size(column)) * sums.count * dtype_size(scheduler->schedule->real);
  if (host->part || each < LEAST_PART_ROWS || bytes > scheduler->room / 4 ||
      index_size(graph, row) * index_size(graph, column) < LEAST_ELEMENTS ||
      sums.count * divide_up(known_size(column), group) > MAX_SUM_REGISTERS ||
      !sums_whole_columns(graph, host, sums, column))
    return;

  host->kind = KERNEL_ROWS;
  host->part = make_index(graph, "part", make_int(graph, 0), make_parameter(graph, count));
  host->column = column;
  host->task_rows = each;
  Nodes axes = nodes_with(graph->context, just(graph->context, host->part), column);
  Rewriter joiner = {.graph = graph};
  FOR_EACH (sum, sums) {
    Tensor *parts = add_intermediate(scheduler, "parts", TYPE_REAL, axes);
    PUSH(graph->context, host->stores,
         (Statement){parts, guest->indices, axes, reducer_body_at(graph, *sum, row), false, NULL});
    map_put(graph->context, &joiner.done, *sum,
            make_reducer(graph, OP_SUM, host->part, load_at(graph, parts, axes), NULL));
  }
  Statements joined = {0};
  FOR_EACH (store, guest->stores) {
    PUSH(graph->context, joined, *store);
    joined.items[joined.count - 1].value = rewrite(&joiner, store->value);
  }
  guest->stores = joined;
}
