// Kernels that read the same rows of a large matrix take them in a relay, so that the matrix comes from memory
// once. The gradient of a linear model has this form.
//
//   s[i] = sum[k](X[i,k] * w[k]); c[i] = f(s[i]); parts[p,k] = sum[i in part p](c[i] * X[i,k])
//
// becomes, on a CPU,
//
//   for each run of rows, on one thread:
//     s for those rows; c for those rows; their parts, with the rows still in the cache
//
// The kernels stay as they are. Only their tasks are cut alike, so no bit of a result changes.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// How far back a relay may start, and what its rows may take of a core's own cache.
enum { RELAY_REACH = 8, MOST_RUN_BYTES = 256 << 10, LEAST_RUNS = 64 };

static bool ends_relay(const Kernel *kernel) {
  return kernel->kind == KERNEL_MAP && kernel->streams_columns && kernel->part_terms && !kernel->scratch_bytes;
}

// The axis of the store that the kernel's one index runs along, or -1.
static int axis_of_rows(const Kernel *kernel, const Statement *store) {
  return nodes_find(&store->subscripts, kernel->indices.items[0]);
}

static bool works_row_by_row(const Kernel *kernel, int64_t rows, int64_t runs) {
  bool is_map = kernel->kind == KERNEL_MAP || shares_terms(kernel);
  if (!is_map || !is_plain_kernel(kernel) || kernel->indices.count != 1 || kernel->scratch_bytes ||
      kernel->task_rows)
    return false;
  FOR_EACH (store, kernel->stores) {
    if (axis_of_rows(kernel, store) < 0) return false;
  }
  const Node *row = kernel->indices.items[0];
  return !row->high->is_capacity && divide_up(known_size(row), rows) == runs;
}

static bool reads_only_row(Context *context, Nodes roots, const Node *row, const Kernel *writer) {
  Nodes nodes = nodes_under_all(context, roots);
  FOR_EACH (read, nodes) {
    FOR_EACH (store, writer->stores) {
      if ((*read)->op == OP_LOAD && (*read)->tensor == store->tensor &&
          (*read)->args[axis_of_rows(writer, store)] != row)
        return false;
    }
  }
  return true;
}

// Whether each task reads only what the writer's task of the same number has stored.
static bool keeps_in_step(Graph *graph, const Kernel *reader, const Kernel *writer) {
  Context *context = graph->context;
  Nodes roots = kernel_roots(graph, reader);
  if (!ends_relay(reader)) return reads_only_row(context, roots, reader->indices.items[0], writer);
  Nodes reducers = outer_reducers(context, roots);
  FOR_EACH (reducer, reducers) {
    Node *row, *term = open_reducer(graph, *reducer, &row);
    if (!reads_only_row(context, just(context, term), row, writer)) return false;
  }
  return true;
}

static bool have_one_in_common(const Tensors *some, const Tensors *others) {
  FOR_EACH (tensor, *some) {
    if (tensors_contain(others, *tensor)) return true;
  }
  return false;
}

// Whether the kernel reads one of these tensors, and that is a matrix whose runs of rows fit the cache.
static bool shares_matrix(Graph *graph, const Kernel *kernel, const Tensors *matrices, int64_t runs) {
  Tensors read = {0};
  kernel_tensors(graph, kernel, &read, &(Tensors){0});
  FOR_EACH (tensor, read) {
    double bytes = tensor_bytes(*tensor);
    if (tensors_contain(matrices, *tensor) && (*tensor)->rank > 1 && bytes > LEAST_RUNS * 4096.0 &&
        bytes <= (double)runs * MOST_RUN_BYTES)
      return true;
  }
  return false;
}

// Marks the kernels before `last` that it needs or that share its matrix, and that can run in step with it,
// back to the earliest of the latter. Gives the position of that one, or `last`.
static int find_members(Graph *graph, const Kernel *kernels, int last, int64_t rows, int64_t runs,
                        bool *is_member) {
  Tensors matrices = {0}, used = {0};
  kernel_tensors(graph, &kernels[last], &matrices, &(Tensors){0});
  kernel_tensors(graph, &kernels[last], &used, &used);
  int first = last;
  is_member[last] = true;
  for (int i = last - 1; i >= 0 && i >= last - RELAY_REACH && !kernels[i].task_rows; i--) {
    Tensors written = {0};
    kernel_tensors(graph, &kernels[i], &(Tensors){0}, &written);
    bool fits = works_row_by_row(&kernels[i], rows, runs),
         shares = fits && shares_matrix(graph, &kernels[i], &matrices, runs);
    if (!shares && !have_one_in_common(&written, &used)) continue;
    if (!fits) break;
    for (int later = i + 1; later <= last; later++)
      if (is_member[later] && !keeps_in_step(graph, &kernels[later], &kernels[i])) return first;
    is_member[i] = true;
    kernel_tensors(graph, &kernels[i], &used, &used);
    if (shares) first = i;
  }
  return first;
}

// The kernels in between, which the relay does not need, come after it.
static void form_relay(Scheduler *scheduler, Kernel *kernels, int last) {
  // A run has whole vectors and whole parts.
  int64_t part = kernels[last].part_terms, rows = part;
  while (rows % target_lanes(scheduler->target, scheduler->schedule->real)) rows *= 2;
  int64_t runs = divide_up(known_size(kernels[last].indices.items[0]), rows / part);
  bool *is_member = NEW(scheduler->context, bool, last + 1);
  int first = runs < LEAST_RUNS ? last : find_members(scheduler->graph, kernels, last, rows, runs, is_member);
  if (first == last) return;
  Kernels others = {0};
  int next = first;
  for (int i = first; i <= last; i++) {
    kernels[i].task_rows = !is_member[i] ? 0 : i == last ? rows / part : rows;
    if (is_member[i])
      kernels[next++] = kernels[i];
    else
      PUSH(scheduler->context, others, kernels[i]);
  }
  kernels[first].followers = next - first - 1;
  FOR_EACH (other, others) {
    kernels[next++] = *other;
  }
}

void form_relays(Scheduler *scheduler) {
  FOR_EACH (stage, scheduler->schedule->stages) {
    for (int last = 0; !stage->start && last < stage->kernels.count; last++)
      if (ends_relay(&stage->kernels.items[last])) form_relay(scheduler, stage->kernels.items, last);
  }
}
