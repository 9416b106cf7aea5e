// Several elements of a map for each thread or vector, so that their reads are under way together.
//
//   along a second index:             neighbouring rows of a stencil share what they read, and a GPU's
//                                     transposed read uses whole cache lines
//   across the lanes, on a CPU:       a transposed read comes a square at a time
//   along short indices, on a CPU:    the channels of a pixel, or the axes of space, are taken together
//   along the lanes:                  a long map keeps a GPU's memory busy, and a CPU reads a row at once
//
// The last patch overlaps the one before it, so that no element needs a test. Where a task ends inside that
// overlap, two threads store the same bits.
#include "ir/linear.h"
#include "schedule/analysis/region.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum {
  LEAST_PATCHED_ELEMENTS = 1 << 20,
  LEAST_SHARED_ELEMENTS = 1 << 12,
  MAX_PATCH_NODES = 1600,
  MAX_LIGHT_NODES = 24,
  PATCH = 4,
  CPU_VECTORS = 8,
  LEAST_STENCIL_READS = 9,
  LEAST_RUNS = 16 // so that the overlap of the last one is a small share
};
// A smaller tensor may be in a GPU's cache.
enum { LEAST_STREAMED_ELEMENTS = 1 << 23 };
// A warp of a transposition writes 4 lines of 8 elements, and each thread takes 8 elements.
enum { WARP_LINES = 4, WARP_ALONG = 8, TURNED_PATCH = 8 };

static void replace_index(Context *context, Kernel *kernel, const Node *old, Node *new) {
  kernel->indices = nodes_without(context, kernel->indices, NULL);
  kernel->indices.items[nodes_find(&kernel->indices, old)] = new;
}

static void move_last(Context *context, Kernel *kernel, Node *index) {
  kernel->indices = nodes_ending_in(context, kernel->indices, index);
}

// Repeats the stores with `index` at first + n * step, for each n below `count`.
static void repeat_stores(Graph *graph, Kernel *kernel, Node *index, Node *first, Node *step, int count) {
  Nodes places = {0};
  for (int n = 0; n < count; n++) PUSH(graph->context, places, int_combine(graph, first, n, step));
  store_at_each(graph, kernel, index, places);
  FOR_EACH (store, kernel->stores) {
    store->value = in_linear_form(graph, store->value);
  }
}

// Replaces the index by one that counts runs of `size`, and returns where a run starts.
static Node *in_runs(Graph *graph, Kernel *kernel, Node *index, int64_t size) {
  Node *run =
      make_index(graph, index->name, index->low, make_parameter(graph, divide_up(known_size(index), size)));
  replace_index(graph->context, kernel, index, run);
  return make_binary(graph, OP_MIN, make_binary(graph, OP_MUL, run, make_int(graph, size)),
                     int_offset(graph, index->high, -size));
}

void take_patch_along(Graph *graph, Kernel *kernel, Node *index, int count) {
  repeat_stores(graph, kernel, index, in_runs(graph, kernel, index, count), make_int(graph, 1), count);
}

// The lanes take the first of `count` shares of their index.
static void take_shares(Graph *graph, Kernel *kernel, Node *lane, int count, int64_t multiple) {
  int64_t share = round_up(divide_up(known_size(lane), count), multiple);
  Node *first = make_index(graph, lane->name, lane->low, make_parameter(graph, share));
  Nodes places = just(graph->context, first);
  for (int64_t n = 1; n < count; n++) {
    Node *offset = make_parameter(graph, smaller(n * share, known_size(lane) - share));
    PUSH(graph->context, places, make_binary(graph, OP_ADD, first, offset));
  }
  store_at_each(graph, kernel, lane, places);
  replace_index(graph->context, kernel, lane, first);
}

// Each vector, or warp, takes `count` of its kind that follow each other along the index.
static void take_runs(Graph *graph, Kernel *kernel, Node *lane, int64_t lanes, int64_t count) {
  int64_t span = smaller(count * lanes, known_size(lane));
  Node *along = make_index(graph, lane->name, lane->low, make_int(graph, lanes));
  Node *first = int_combine(graph, in_runs(graph, kernel, lane, span), 1, along);
  Nodes places = {0};
  for (int64_t n = 0; n < count; n++)
    PUSH(graph->context, places, int_offset(graph, first, smaller(n * lanes, span - lanes)));
  store_at_each(graph, kernel, lane, places);
  kernel->indices = nodes_with(graph->context, kernel->indices, along);
}

void group_rows(const Scheduler *scheduler, Kernel *kernel) {
  kernel->stages_terms = scheduler->target->is_gpu;
  take_shares(scheduler->graph, kernel, kernel->indices.items[kernel->indices.count - 1], kernel->rows_at_once,
              kernel->stages_terms ? BLOCK_TERMS : 1);
}

// The index along which a read or store is contiguous that the lanes cross; NULL if there is none.
static Node *crossing_index(Graph *graph, const Kernel *kernel, Nodes nodes, const Node *lane) {
  FOR_EACH (read, nodes) {
    if ((*read)->op != OP_LOAD || !depends_on(*read, lane) || contiguity(graph, *read, lane) > 0) continue;
    FOR_EACH (index, kernel->indices) {
      if (step_along(graph, *read, *index) == 1 && !(*index)->high->is_capacity &&
          known_size(*index) >= WARP_ALONG)
        return *index;
    }
  }
  return NULL;
}

static void patch_transposition(Graph *graph, Kernel *kernel, Node *lane, Node *crossing, int count) {
  Context *context = graph->context;
  while (count > 1 &&
         (count * (int64_t)WARP_LINES > known_size(crossing) ||
          5 * known_size(crossing) < 4 * round_up(known_size(crossing), count * (int64_t)WARP_LINES)))
    count /= 2;
  Node *line = make_index(graph, crossing->name, lane->low, make_int(graph, WARP_LINES)),
       *along = make_index(graph, lane->name, lane->low, make_int(graph, WARP_ALONG));
  // The other indices run slower, so that the lines that both sides have begun are still in the cache.
  move_last(context, kernel, crossing);
  move_last(context, kernel, lane);
  Node *first_line = in_runs(graph, kernel, crossing, (int64_t)count * WARP_LINES);
  substitute_in_kernel(graph, kernel, lane,
                       int_combine(graph, in_runs(graph, kernel, lane, WARP_ALONG), 1, along));
  repeat_stores(graph, kernel, crossing, int_combine(graph, first_line, 1, line), line->high, count);
  kernel->indices = nodes_with(context, nodes_with(context, kernel->indices, line), along);
}

static void patch_for_gpu(Graph *graph, Kernel *kernel, Nodes nodes, Node *lane) {
  if (indices_size(graph, kernel->indices) < LEAST_PATCHED_ELEMENTS || lane->high->is_capacity) return;
  Node *crossing = known_size(lane) >= WARP_ALONG ? crossing_index(graph, kernel, nodes, lane) : NULL;
  Node *other = kernel->indices.count > 1 ? kernel->indices.items[kernel->indices.count - 2] : NULL;
  int count = nodes.count < MAX_LIGHT_NODES && known_size(lane) >= 1024 ? 2 * PATCH : PATCH;
  if (crossing)
    patch_transposition(graph, kernel, lane, crossing,
                        nodes.count * TURNED_PATCH <= MAX_PATCH_NODES / 4 ? TURNED_PATCH : PATCH);
  else if (other && !other->high->is_capacity && known_size(other) >= 4 * (int64_t)PATCH)
    take_patch_along(graph, kernel, other, PATCH);
  else if (known_size(lane) >= (int64_t)LEAST_RUNS * count * 32)
    take_runs(graph, kernel, lane, 32, count);
  else if (known_size(lane) >= (int64_t)PATCH * 4 * 32)
    take_shares(graph, kernel, lane, count, 32);
}

static bool looks_up_rows(Graph *graph, Nodes nodes, const Node *lane) {
  FOR_EACH (read, nodes) {
    if (is_looked_up(*read) && step_along(graph, *read, lane) == 1) return true;
  }
  return false;
}

// A CPU's lanes go along the stores, and each of its vectors takes a square.
static void turn_squares(Graph *graph, Kernel *kernel, int64_t lanes) {
  Nodes roots = kernel_roots(graph, kernel);
  Node *lane = NULL;
  FOR_EACH (index, kernel->indices) {
    bool fits = known_size(*index) >= lanes && !(*index)->high->is_capacity;
    FOR_EACH (store, kernel->stores) {
      fits &= step_along(graph, load_at(graph, store->tensor, store->subscripts), *index) == 1;
    }
    FOR_EACH (root, roots) {
      fits = fits && allows_lanes(graph->context, *root, *index);
    }
    if (fits) lane = *index;
  }
  for (int i = 0; lane && i < kernel->indices.count; i++) {
    Node *across = kernel->indices.items[i],
         *line = make_index(graph, across->name, across->low, make_int(graph, lanes));
    if (known_size(across) < lanes || across->high->is_capacity ||
        !crossing_reads(graph, kernel, lane, across).count)
      continue;
    move_last(graph->context, kernel, across);
    move_last(graph->context, kernel, lane);
    substitute_in_kernel(graph, kernel, across,
                         int_combine(graph, in_runs(graph, kernel, across, lanes), 1, line));
    kernel->serial = just(graph->context, line);
    kernel->turns_squares = kernel->has_lanes = true;
    return;
  }
}

static int count_along(Graph *graph, const Kernel *kernel, const Node *lane, Op op) {
  Nodes nodes = nodes_under_all(graph->context, kernel_roots(graph, kernel));
  int count = 0;
  FOR_EACH (node, nodes) {
    count += (*node)->op == op && depends_on(*node, lane);
  }
  return count;
}

// A CPU takes several rows if that halves their reads. A product that rows share might be fused into a sum in
// only some of them, and then those that overlap would differ.
static void share_rows_of_stencil(Graph *graph, Kernel *kernel, const Node *lane) {
  if (kernel->indices.count < 2) return;
  Node *other = kernel->indices.items[kernel->indices.count - 2];
  if (other->high->is_capacity || known_size(other) < 4 * (int64_t)PATCH) return;
  Kernel patched = *kernel;
  take_patch_along(graph, &patched, other, PATCH);
  int reads = count_along(graph, kernel, lane, OP_LOAD);
  if (reads < LEAST_STENCIL_READS || 2 * count_along(graph, &patched, lane, OP_LOAD) > PATCH * reads ||
      count_along(graph, &patched, lane, OP_MUL) < PATCH * count_along(graph, kernel, lane, OP_MUL))
    return;
  *kernel = patched;
  kernel->shares_reads = true;
}

// The reads in the reducer's term that move with its index.
static Nodes reads_of_terms(Graph *graph, Node *reducer, Node **index) {
  Nodes nodes = outer_nodes(graph->context, just(graph->context, open_reducer(graph, reducer, index))),
        reads = {0};
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && depends_on(*read, *index)) PUSH(graph->context, reads, *read);
  }
  return reads;
}

// Whether a reducer reads a row of its own for each term, of which one vector is only a small part.
static bool reads_rows(Graph *graph, Nodes reducers, const Node *lane) {
  FOR_EACH (reducer, reducers) {
    Node *index;
    Nodes reads = reads_of_terms(graph, *reducer, &index);
    FOR_EACH (read, reads) {
      if (step_along(graph, *read, lane) == 1) return !(*reducer)->args[ARG_BODY]->nesting;
    }
  }
  return false;
}

static bool is_short(const Node *index) {
  return known_size(index) <= MAX_UNROLLED && !index->high->is_capacity;
}

// Whether some access uses a cache line only over several values of the index.
static bool shares_lines(Graph *graph, Nodes nodes, const Node *index, const Node *last) {
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && depends_on(*read, last) && step_along(graph, *read, index) == 1) return true;
  }
  return false;
}

// A short index becomes a loop inside each element, if it would make short rows or many passes over memory.
static void take_short_indices(Graph *graph, Kernel *kernel, Nodes nodes) {
  Context *context = graph->context;
  for (int i = kernel->indices.count - 1; i >= 0 && kernel->indices.count > 1; i--) {
    Node *index = kernel->indices.items[i], *last = kernel->indices.items[kernel->indices.count - 1];
    bool is_inner = index == last ? !kernel->has_lanes : shares_lines(graph, nodes, index, last);
    if (!is_inner || !is_short(index) ||
        indices_size(graph, kernel->indices) < LEAST_SHARED_ELEMENTS * index_size(graph, index))
      continue;
    kernel->indices = nodes_without(context, kernel->indices, index);
    kernel->serial = nodes_joined(context, just(context, index), kernel->serial);
  }
}

// Each element takes a run of neighbouring vectors, so that it uses whole cache lines.
static void take_whole_rows(const Scheduler *scheduler, Kernel *kernel, Nodes reducers, Node *lane) {
  Graph *graph = scheduler->graph;
  int64_t lanes = target_lanes(scheduler->target, scheduler->schedule->real), size = known_size(lane);
  int64_t most = CPU_VECTORS / kernel->stores.count, vectors = divide_up(size, lanes);
  if (most < 2 || vectors < 2 || lane->high->is_capacity || kernel->streams_columns ||
      !reads_rows(graph, reducers, lane))
    return;
  take_runs(graph, kernel, lane, lanes, divide_up(vectors, divide_up(vectors, most)));
}

// The reads in terms that take each element of their tensor about once, and so find nothing in a cache.
static Nodes reads_past_the_cache(Graph *graph, const Kernel *kernel, Nodes reducers) {
  Nodes streamed = {0};
  FOR_EACH (reducer, reducers) {
    Node *index;
    Nodes reads = reads_of_terms(graph, *reducer, &index);
    double terms = indices_size(graph, kernel->indices) * index_size(graph, index);
    FOR_EACH (read, reads) {
      if (2 * tensor_elements((*read)->tensor) > terms) PUSH(graph->context, streamed, *read);
    }
  }
  return streamed;
}

// A GPU's thread takes several elements of such rows, while there are threads enough. Down the columns of a
// large matrix, two are quickest, if their reads are asked for early.
static void patch_reducers_for_gpu(const Scheduler *scheduler, Kernel *kernel, Nodes reducers, Node *lane) {
  Graph *graph = scheduler->graph;
  if (lane->high->is_capacity || known_size(lane) < WARP_ALONG) return;
  Nodes streamed = reads_past_the_cache(graph, kernel, reducers);
  Node *crossing = crossing_index(graph, kernel, streamed, lane);
  if (crossing) {
    patch_transposition(graph, kernel, lane, crossing, PATCH);
    return;
  }
  FOR_EACH (read, streamed) {
    kernel->reads_early |=
        step_along(graph, *read, lane) == 1 && tensor_elements((*read)->tensor) >= LEAST_STREAMED_ELEMENTS;
  }
  if (kernel->stores.count == 1 && reads_rows(graph, reducers, lane) &&
      take_neighbouring_lanes(scheduler, kernel))
    return;
  double share = indices_size(graph, kernel->indices) / LEAST_GPU_THREADS;
  int64_t count = kernel->reads_early ? 1 + (share >= 1.5) : smaller(PATCH, (int64_t)share);
  count = smaller(count, known_size(lane) / WARP_ALONG);
  if (count > 1 && kernel->stores.count == 1 && reads_rows(graph, reducers, lane))
    take_shares(graph, kernel, lane, (int)count, 1);
}

void take_patches(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  if (!kernel->indices.count || !is_plain_kernel(kernel) || kernel->work < LEAST_PATCHED_ELEMENTS) return;
  Nodes roots = kernel_roots(graph, kernel), nodes = nodes_under_all(graph->context, roots);
  Nodes reducers = outer_reducers(graph->context, roots);
  Node *lane = kernel->indices.items[kernel->indices.count - 1];
  bool may_repeat = kernel->stores.count <= PATCH && nodes.count * PATCH <= MAX_PATCH_NODES;
  if (scheduler->target->is_gpu) {
    if (may_repeat && kernel->has_lanes && !reducers.count &&
        !(looks_up_rows(graph, nodes, lane) && take_neighbouring_lanes(scheduler, kernel)))
      patch_for_gpu(graph, kernel, nodes, lane);
    if (may_repeat && kernel->has_lanes && reducers.count)
      patch_reducers_for_gpu(scheduler, kernel, reducers, lane);
  } else if (reducers.count) {
    if (may_repeat && kernel->has_lanes) take_whole_rows(scheduler, kernel, reducers, lane);
  } else {
    if (may_repeat) turn_squares(graph, kernel, target_lanes(scheduler->target, scheduler->schedule->real));
    if (!kernel->turns_squares) take_short_indices(graph, kernel, nodes);
    lane = kernel->indices.items[kernel->indices.count - 1];
    if (!kernel->has_lanes || kernel->serial.count) return;
    if (may_repeat) share_rows_of_stencil(graph, kernel, lane);
    if (!kernel->shares_reads && !lane->high->is_capacity && suits_an_interior(graph, kernel->stores, lane))
      kernel->interior = interior_stores(graph, kernel->stores, (Region){lane, {0}}, MAP_EDGE);
  }
}
