// Measures of expressions and kernels, for the choices of the scheduler.
#pragma once

#include <math.h>

#include "ir/interval.h"
#include "schedule/schedule.h"

// Reducers, and indices around them, with at most this many values are written out.
enum { MAX_UNROLLED = 16 };
// A kernel takes no more stores once it has so many operations.
enum { MAX_KERNEL_NODES = 2000 };
// A read of a larger tensor misses a core's own cache, and costs as much as so many operations.
enum { CACHED_ELEMENTS = 1 << 18, FAR_READ_WORK = 4 };

// The simple operations that one evaluation takes.
double expression_work(Graph *graph, Node *node);
// The same for all of a map. Its reducers over one range share a loop, and what their terms have in common.
double kernel_work(Graph *graph, const Kernel *kernel);
// The nodes under the roots, arguments first, without the bodies of reducers or the parts of known values.
Nodes outer_nodes(Context *context, Nodes roots);
Nodes outer_reducers(Context *context, Nodes roots);

bool has_operation(Context *context, Nodes roots, Op op);
// Whether a tensor could hold the node for all values of its indices, given the room.
bool has_box(Graph *graph, Node *node);
// The largest real parts that read memory and depend on `index` but not on `other`.
enum { MAX_SHARED_OPERANDS = 8 };
Nodes shared_operands(Context *context, Nodes roots, const Node *index, const Node *other, int most);
// The arguments of exponentials that depend on `index`.
Nodes exponents_in(Context *context, Nodes roots, const Node *index);

// The one index that the node depends on; NULL if it has none or several.
Node *only_index(const Node *node);
// The share of the lanes that a loop of this length keeps busy.
static inline double busy_share(double length, double lanes) { return length / lanes / ceil(length / lanes); }
// Whether the node is a read with a subscript from data.
bool is_looked_up(const Node *node);

// Whether each result of the sum reads rows of its own, which a few threads of a GPU take quicker than one.
bool sums_looked_up_rows(Graph *graph, Node *node);

enum { IRREGULAR_STEP = INT32_MIN };
// How many elements a read moves when the index grows by one.
int64_t step_along(Graph *graph, const Node *read, const Node *index);
enum { WIDEST_ACCESS_BYTES = 16 };
// How many of a thread's neighbours in the tensor one instruction moves.
static inline int moved_together(const Tensor *tensor, int neighbours) {
  return (int)smaller(neighbours, WIDEST_ACCESS_BYTES / dtype_size(tensor->dtype));
}
// The most that the kernel moves so; may be 0.
int neighbours_moved(const Kernel *kernel, const Tensor *tensor);
// Where the access lies in a group of `count` neighbours that is aligned to its size, if the tensor is; or -1.
int place_among_neighbours(Graph *graph, const Node *access, int count);
// The read of a table of offsets, if that is the only way in which `read` depends on the index. `step` receives
// how far neighbours mostly lie apart.
Node *listed_offset(Graph *graph, const Node *read, const Node *index, int64_t *step);
// From 0 to 1: the share of a cache line of the read that neighbouring values of the index use.
double contiguity(Graph *graph, const Node *read, const Node *index);
// The indices of the node as the axes of the last tensor that it reads with all of them, or else outermost
// first.
Nodes in_order_of_reads(Graph *graph, Node *node);
// Whether all that the nodes do with two indices is to address memory that they run through as one.
bool run_as_one(Graph *graph, Nodes nodes, const Node *outer, const Node *inner);
// Whether the terms of the reducer must be added one after the other, in the same blocks in every kernel.
static inline bool is_pinned_sum(const Node *reducer) {
  return reducer->op == OP_SUM && reducer->args[ARG_BODY]->op == OP_PINNED;
}
// Whether vector code can take the values of `index` as its lanes.
bool allows_lanes(Context *context, Node *node, const Node *index);

// The real reads of a kernel that are contiguous along `across`, and far apart along the lanes.
Nodes crossing_reads(Graph *graph, const Kernel *kernel, const Node *lane, const Node *across);

// Of a scheduled pair kernel, over its whole batch.
int64_t pair_block_count(Graph *graph, const Kernel *kernel);
// How many ranks a selection keeps.
int64_t rank_count(const Kernel *kernel);

// The values, conditions and, as reads, the targets of the stores; also the bounds of inner loops.
Nodes kernel_roots(Graph *graph, const Kernel *kernel);
void substitute_in_kernel(Graph *graph, Kernel *kernel, Node *from, Node *to);
// Repeats the stores, with `index` at each of the places.
void store_at_each(Graph *graph, Kernel *kernel, Node *index, Nodes places);
// Repeats the stores for each value of one of the kernel's indices.
void unroll_index(Graph *graph, Kernel *kernel, Node *index);
// Appends the tensors that the kernel reads, and those that it writes, each once.
void kernel_tensors(Graph *graph, const Kernel *kernel, Tensors *read, Tensors *written);
bool tensors_contain(const Tensors *tensors, const Tensor *tensor);
// The first store into the tensor; NULL if there is none.
const Statement *store_of(const Kernel *kernel, const Tensor *tensor);
// The last of the few kernels before it whose results it reads; NULL if there is none.
Kernel *find_source(Graph *graph, const Kernels *earlier, const Kernel *kernel);
