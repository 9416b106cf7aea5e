// A map and the reducers over its rows in one kernel, so that each row comes from memory once.
//
//   m[i] = mean[k](x[i,k]); v[i] = mean[k]((x[i,k] - m[i])^2); y[i,k] = (x[i,k] - m[i]) * rsqrt(v[i])
//
// becomes
//
//   for each i, on one thread's vector or on a group of GPU threads:
//     m = one pass over the row; v = another, from the cache
//     for each k: y[i,k] = ...
//
// A store's own indices are the loops inside the row. A GPU keeps a row in the registers of its threads if it
// fits. It also takes rows that run across memory, as in a softmax over a middle axis: neighbouring threads
// then have neighbouring rows.
#include "schedule/strategies/rows.h"

#include <math.h>

#include "schedule/analysis/work.h"

// A longer row would leave the cache between two passes.
enum { SHORTEST_ROW = 32, LONGEST_ROW = 1 << 16, LEAST_CPU_ROWS = 16, MAX_ROW_STORES = 24 };
enum { TERMS_FOR_EACH_THREAD = 16, MOST_HELD_TERMS = 32, LARGEST_GROUP = 512, MOST_UNROLLED_NODES = 300 };
// Rows side by side fill a cache line if they can, and at least the 32 bytes that a GPU reads at a time.
enum { MOST_ABREAST = 32, LEAST_ABREAST = 8 };
// A larger block of such rows has the registers of a multiprocessor to itself, and so hides none of its waits.
enum { ABREAST_THREADS = 256 };

// The length of the longest reducer, if all read memory in order: along the row, or else along `abreast`.
// Otherwise -1.
static double length_of_rows(Graph *graph, const Kernel *kernel, Nodes rows, const Node *abreast) {
  Context *context = graph->context;
  Nodes reducers = outer_reducers(context, kernel_roots(graph, kernel));
  double longest = 0;
  FOR_EACH (item, reducers) {
    Node *index, *term = open_reducer(graph, *item, &index);
    Nodes nodes = outer_nodes(context, just(context, term));
    bool has_own_row = false;
    FOR_EACH (read, nodes) {
      if ((*read)->op != OP_LOAD || !depends_on(*read, index)) continue;
      if (abreast ? depends_on(*read, abreast) && step_along(graph, *read, abreast) != 1
                  : step_along(graph, *read, index) != 1)
        return -1;
      bool is_own = true;
      FOR_EACH (row, rows) {
        is_own &= depends_on(*read, *row);
      }
      has_own_row |= is_own;
    }
    FOR_EACH (other, kernel->indices) {
      if (depends_on(*item, *other) && nodes_find(&rows, *other) < 0) return -1;
    }
    if (!has_own_row || term->nesting || is_pinned_sum(*item) || op_is_ranked((*item)->op)) return -1;
    longest = fmax(longest, index_size(graph, index));
  }
  return longest;
}

static bool is_whole_map(const Kernel *kernel) {
  return kernel->kind == KERNEL_MAP && is_plain_kernel(kernel) && !kernel->stores.items[0].condition;
}

static double own_length(Graph *graph, const Kernel *kernel) {
  return length_of_rows(graph, kernel, kernel->indices, kernel->abreast);
}

static Node *find_abreast(const Scheduler *scheduler, const Kernel *kernel) {
  Graph *graph = scheduler->graph;
  if (!scheduler->target->is_gpu ||
      indices_size(graph, kernel->indices) < scheduler->target->threads * MOST_ABREAST)
    return NULL;
  FOR_EACH (index, kernel->indices) {
    double length =
        known_size(*index) < 2L * LEAST_ABREAST ? -1 : length_of_rows(graph, kernel, kernel->indices, *index);
    if (length > MAX_UNROLLED && length * LEAST_ABREAST <= LARGEST_GROUP * MOST_HELD_TERMS) return *index;
  }
  return NULL;
}

// If the kernel can take others into its rows, `host` is a copy that notes how those lie.
static bool as_host(const Scheduler *scheduler, const Kernel *kernel, Kernel *host) {
  *host = *kernel;
  if (kernel->kind == KERNEL_ROWS) return kernel->stores.count < MAX_ROW_STORES;
  if (!is_whole_map(kernel)) return false;
  double length = length_of_rows(scheduler->graph, kernel, kernel->indices, NULL);
  host->abreast = length < 0 ? find_abreast(scheduler, kernel) : NULL;
  double least_rows = scheduler->target->is_gpu ? scheduler->target->threads : LEAST_CPU_ROWS;
  return host->abreast ||
         (length >= (scheduler->target->is_gpu ? MAX_UNROLLED + 1 : SHORTEST_ROW) && length <= LONGEST_ROW &&
          indices_size(scheduler->graph, kernel->indices) >= least_rows);
}

bool take_rows_of(Graph *graph, const Kernel *host, Kernel *guest) {
  for (bool has_renamed = true; has_renamed;) {
    Nodes nodes = nodes_under_all(graph->context, kernel_roots(graph, guest));
    has_renamed = false;
    FOR_EACH (item, nodes) {
      const Node *read = *item;
      const Statement *store = read->op == OP_LOAD && !has_renamed ? store_of(host, read->tensor) : NULL;
      for (int axis = 0; store && axis < read->count && !has_renamed; axis++) {
        if (store->indices.count) return false;
        if (read->args[axis] == store->subscripts.items[axis]) continue;
        Node *own = only_index(read->args[axis]), *row = only_index(store->subscripts.items[axis]);
        int at = own ? nodes_find(&guest->indices, own) : -1;
        if (at < 0 || !row || nodes_find(&host->indices, own) >= 0 || nodes_find(&guest->indices, row) >= 0 ||
            known_size(own) != known_size(row) || own->high->is_capacity != row->high->is_capacity)
          return false;
        substitute_in_kernel(graph, guest, own, row);
        guest->indices = nodes_without(graph->context, guest->indices, NULL);
        guest->indices.items[at] = row;
        has_renamed = true;
      }
    }
  }
  FOR_EACH (row, host->indices) {
    if (nodes_find(&guest->indices, *row) < 0) return false;
  }
  return true;
}

static bool join_rows(Scheduler *scheduler, Kernel *kernel, Kernel guest) {
  Graph *graph = scheduler->graph;
  Kernel joined, *host = &joined;
  if (!is_whole_map(&guest) || !as_host(scheduler, kernel, host)) return false;
  double length =
      take_rows_of(graph, host, &guest) ? length_of_rows(graph, &guest, host->indices, host->abreast) : -1;
  if (length < 0) return false;
  FOR_EACH (row, host->indices) {
    guest.indices = nodes_without(graph->context, guest.indices, *row);
  }
  merge_indices(graph, &guest);
  Node *loop = guest.indices.count ? guest.indices.items[guest.indices.count - 1] : NULL;
  // Rows that are read only once do as well in a plain map.
  if (host->abreast && host->kind != KERNEL_ROWS && !loop && !length) return false;
  Node *lane = loop && host->abreast ? host->abreast : loop;
  FOR_EACH (store, guest.stores) {
    if (loop && (step_along(graph, load_at(graph, store->tensor, store->subscripts), lane) != 1 ||
                 known_size(loop) < SHORTEST_ROW / 2 ||
                 indices_size(graph, guest.indices) > fmin(LONGEST_ROW, 4 * own_length(graph, host))))
      return false;
  }
  Nodes nodes = outer_nodes(graph->context, kernel_roots(graph, &guest));
  FOR_EACH (read, nodes) {
    // A transposed read needs blocks of rows.
    if (loop && (*read)->op == OP_LOAD && depends_on(*read, loop) &&
        step_along(graph, *read, lane) > SHORTEST_ROW && step_along(graph, *read, lane) != IRREGULAR_STEP)
      return false;
  }
  host->kind = KERNEL_ROWS;
  FOR_EACH (store, guest.stores) {
    Statement taken = *store;
    taken.indices = guest.indices;
    PUSH(graph->context, host->stores, taken);
  }
  *kernel = joined;
  return true;
}

// Rows of one shape run together even if neither needs the other, so that what needs both can follow.
static bool join_alike(Scheduler *scheduler, Kernel *host, Kernel guest) {
  Graph *graph = scheduler->graph;
  Kernel first, second;
  return is_whole_map(&guest) && as_host(scheduler, host, &first) && as_host(scheduler, &guest, &second) &&
         own_length(graph, &first) == own_length(graph, &second) && take_indices_of(graph, host, &guest) &&
         join_rows(scheduler, host, guest);
}

int row_group(Graph *graph, const Kernel *kernel) {
  double length = own_length(graph, kernel);
  int group = kernel->abreast ? 1 : 8;
  while (group < LARGEST_GROUP && group * TERMS_FOR_EACH_THREAD < length) {
    // More threads for each row would leave fewer rows side by side.
    if (kernel->abreast && group * MOST_ABREAST >= ABREAST_THREADS && group * MOST_HELD_TERMS >= length) break;
    group *= 2;
  }
  return group;
}

static void size_groups(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  kernel->group = row_group(graph, kernel);
  double terms = own_length(graph, kernel) / kernel->group;
  bool is_short = nodes_under_all(graph->context, kernel_roots(graph, kernel)).count <= MOST_UNROLLED_NODES;
  // A block of twice the size pays only if its registers then hold the row.
  if (is_short && terms > MOST_HELD_TERMS && terms <= 2 * MOST_HELD_TERMS && !kernel->part &&
      !kernel->abreast && scheduler->schedule->real == DTYPE_F32)
    kernel->group *= 2, terms /= 2;
  if (is_short && terms <= MOST_HELD_TERMS)
    kernel->held_terms = (int)round_up((int64_t)ceil(terms), HELD_MULTIPLE);
  if (!kernel->abreast) return;
  kernel->rows_abreast = (int)smaller(MOST_ABREAST, larger(LEAST_ABREAST, ABREAST_THREADS / kernel->group));
  kernel->indices = nodes_ending_in(graph->context, kernel->indices, kernel->abreast);
}

static void size_rows(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  FOR_EACH (store, kernel->stores) {
    kernel->work += indices_size(graph, kernel->indices) * indices_size(graph, store->indices) *
                    expression_work(graph, store->value);
  }
  if (scheduler->target->is_gpu) size_groups(scheduler, kernel);
}

Kernels fuse_rows(Scheduler *scheduler, Kernels kernels) {
  Kernels fused = {0};
  FOR_EACH (kernel, kernels) {
    Kernel *host = is_whole_map(kernel) || kernel->kind == KERNEL_NESTED
                       ? find_source(scheduler->graph, &fused, kernel)
                       : NULL;
    if (host && follow_nested(scheduler, host, *kernel)) continue;
    Kernel *last = fused.count ? &fused.items[fused.count - 1] : NULL;
    if (last && last != host && join_alike(scheduler, last, *kernel)) continue;
    if (host && join_rows(scheduler, host, *kernel)) continue;
    if (!host) host = last;
    Kernel rows;
    if (scheduler->target->is_gpu && host && is_whole_map(kernel) && as_host(scheduler, host, &rows) &&
        !rows.abreast)
      join_columns(scheduler, host, kernel);
    PUSH(scheduler->context, fused, *kernel);
  }
  FOR_EACH (kernel, fused) {
    if (kernel->kind == KERNEL_ROWS) size_rows(scheduler, kernel);
  }
  return fused;
}
