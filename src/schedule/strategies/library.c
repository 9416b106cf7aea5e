// A large product of 16 or 64 bits, by the GPU's own library of matrix products.
//
//   y[b,r,c] = f(sum[k](left(b,r,k) * right(b,k,c)))
//
// becomes
//
//   store each operand that is not a plain matrix of that type
//   multiply them with cuBLASLt
//   in a derivative, take each result that is not finite again as written
//   unless y is that very product:   store f(product)
#include <math.h>

#include "ir/linear.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// The library's quick kernels of 16 bits need rows that start at multiples of 16 bytes.
enum { ROW_MULTIPLE = 8, LEAST_TERMS = 1 << 28, LEAST_SIDE = 128, SCRATCH_BYTES = 4 << 20 };
// Measured on an H200 and an H100: over so many terms, the library saves the time in which one byte moves.
enum { NARROW_TERMS_FOR_A_BYTE = 100, WIDE_TERMS_FOR_A_BYTE = 20 };
enum { REPAIRING_THREADS = 32 };

static Dtype operand_dtype(const Scheduler *scheduler) {
  return scheduler->schedule->real == DTYPE_F64 ? DTYPE_F64 : scheduler->schedule->operands;
}

// Whether each subscript is a whole index, the elements along one side are neighbours, and rows are aligned.
static bool is_matrix(Graph *graph, const Node *read, Node *first, Node *second, const Node *batch) {
  if (read->op != OP_LOAD || read->tensor->rows || read->tensor->is_local) return false;
  for (int axis = 0; axis < read->count; axis++)
    if (read->args[axis] != first && read->args[axis] != second && read->args[axis] != batch &&
        !is_constant(read->args[axis], 0))
      return false;
  int64_t multiple = read->tensor->dtype == DTYPE_F64 ? 1 : ROW_MULTIPLE;
  bool is_turned = step_along(graph, read, second) != 1;
  int64_t apart = step_along(graph, read, is_turned ? second : first),
          between = batch ? step_along(graph, read, batch) : 0;
  return step_along(graph, read, is_turned ? first : second) == 1 &&
         apart >= known_size(is_turned ? first : second) && apart % multiple == 0 && between >= 0 &&
         between % multiple == 0;
}

// A read of a new matrix, or of one for each value of the batch.
static Node *add_matrix(Scheduler *scheduler, Dtype dtype, Node *batch, Node *slow, Node *fast) {
  Graph *graph = scheduler->graph;
  Nodes outer = nodes_with(graph->context, batch ? just(graph->context, batch) : (Nodes){0}, slow);
  Node *padded =
      make_index(graph, fast->name, fast->low, make_parameter(graph, round_up(known_size(fast), ROW_MULTIPLE)));
  Tensor *tensor = add_intermediate(scheduler, "matrix", TYPE_REAL, nodes_with(graph->context, outer, padded));
  tensor->dtype = dtype;
  return load_at(graph, tensor, nodes_with(graph->context, outer, fast));
}

static Statement store_at(Node *place, Node *value) {
  return (Statement){.tensor = place->tensor, .subscripts = {place->args, place->count, 0}, .value = value};
}

static Kernel map_over(Context *context, Nodes indices, Statement store) {
  Kernel kernel = {.kind = KERNEL_MAP, .indices = indices, .group = 1, .rows_at_once = 1};
  PUSH(context, kernel.stores, store);
  return kernel;
}

static Node *copy_operand(Scheduler *scheduler, const PairTile *pair, int side, Node *batch,
                          Kernels *scheduled) {
  const Operands *operands = &pair->operands[side];
  Node *value = operands->values.items[0], *line = side == LEFT ? pair->row : pair->column;
  Node *copy = add_matrix(scheduler, operand_dtype(scheduler), batch && depends_on(value, batch) ? batch : NULL,
                          operands->contiguous_in_depth ? line : pair->depth,
                          operands->contiguous_in_depth ? pair->depth : line);
  Statement store = store_at(copy, value);
  schedule_map(scheduler,
               map_over(scheduler->context, nodes_without(scheduler->context, store.subscripts, NULL), store),
               scheduled);
  return copy;
}

// The library knows no `chain`, and a copy may overflow. One quick pass finds the rows with a result that is
// not finite, and the loops that take those results again have no steps for any other.
static void add_repairs(Scheduler *scheduler, const PairTile *pair, Nodes batches, Node *product,
                        Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Nodes rows = nodes_with(context, batches, pair->row);
  Node *size = load_at(graph, add_intermediate(scheduler, "size", TYPE_REAL, rows), rows);
  Node *total = make_reducer(graph, OP_SUM, pair->column, make_unary(graph, OP_ABS, product), NULL);
  schedule_map(scheduler, map_over(context, rows, store_at(size, total)), scheduled);

  Node *zero = make_int(graph, 0), *threads = make_int(graph, REPAIRING_THREADS);
  Node *thread = make_index(graph, "thread", zero, threads), *is_sound = make_is_finite(graph, product);
  Node *left = int_offset(graph, int_subtract(graph, pair->column->high, thread), REPAIRING_THREADS - 1);
  Node *turn =
      make_index(graph, "turn", zero,
                 make_ifelse(graph, make_is_finite(graph, size), zero, BINARY(left, FLOOR_DIV, threads)));
  Node *depth =
      make_index(graph, pair->depth->name, zero, make_ifelse(graph, is_sound, zero, pair->depth->high));
  Node *as_written = make_reducer(graph, OP_SUM, depth, reducer_body_at(graph, pair->reducer, depth), NULL);
  Kernel repairs = map_over(context, nodes_with(context, rows, thread),
                            store_at(product, make_ifelse(graph, is_sound, product, as_written)));
  substitute_in_kernel(graph, &repairs, pair->column, int_combine(graph, thread, REPAIRING_THREADS, turn));
  repairs.serial = just(context, turn);
  repairs.has_lanes = true;
  PUSH(context, *scheduled, repairs);
}

static bool has_plain_ranges(Context *context, const Kernel *kernel) {
  Nodes indices = nodes_with(context, kernel->indices, kernel->pair.depth);
  FOR_EACH (index, indices) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0) || (*index)->high->is_capacity ||
        known_size(*index) > INT32_MAX)
      return false;
  }
  return indices.count <= 4 && !kernel->pair.needed;
}

bool schedule_library(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  PairTile *pair = &kernel.pair;
  Dtype dtype = operand_dtype(scheduler), real = scheduler->schedule->real;
  const char *name = "cuBLASLt";
  if (!scheduler->target->has_library || (!is_16_bit(dtype) && dtype != DTYPE_F64) ||
      !find_kernel_pair(graph, &kernel, pair) || !sums_products(pair))
    return false;
  if (scheduler->target->deterministic)
    return decline(scheduler, name, "its order of additions depends on where tensors lie");
  if (!has_plain_ranges(context, &kernel))
    return decline(scheduler, name, "the product has ranges or batches of its own");
  Nodes batches = nodes_without(context, nodes_without(context, kernel.indices, pair->row), pair->column);
  Node *batch = batches.count ? batches.items[0] : NULL, *lines[] = {pair->row, pair->column};
  double results = indices_size(graph, kernel.indices), copied = 0;
  kernel.work = results * index_size(graph, pair->depth);
  if (kernel.work < LEAST_TERMS || smaller(known_size(pair->row), known_size(pair->column)) < LEAST_SIDE)
    return false;
  bool is_plain[2];
  for (int side = LEFT; side <= RIGHT; side++) {
    Node *value = pair->operands[side].values.items[0];
    is_plain[side] = is_matrix(graph, value, lines[side], pair->depth, batch) && value->tensor->dtype == dtype;
    copied += is_plain[side] ? 0 : kernel.work / index_size(graph, lines[!side]);
  }
  const Statement *store = kernel.stores.items;
  Node *target = load_at(graph, store->tensor, store->subscripts);
  bool needs_guard = pair->term->op != OP_MUL || (copied > 0 && dtype == DTYPE_F16);
  bool is_direct = kernel.stores.count == 1 && store->value == pair->reducer &&
                   step_along(graph, target, pair->column) == 1 &&
                   is_matrix(graph, target, pair->row, pair->column, batch) &&
                   (store->tensor->dtype == dtype || store->tensor->dtype == real);
  double copy_bytes = copied * dtype_size(dtype),
         result_bytes = results * dtype_size(is_direct ? store->tensor->dtype : real);
  double stored = copy_bytes + (is_direct ? 0 : result_bytes);
  double moved = 2 * stored + copy_bytes + (needs_guard ? result_bytes : 0);
  if (moved * (real == DTYPE_F64 ? WIDE_TERMS_FOR_A_BYTE : NARROW_TERMS_FOR_A_BYTE) > kernel.work)
    return decline(scheduler, name, "its copies would cost more than it saves");
  if (stored + SCRATCH_BYTES > scheduler->room / 2)
    return decline(scheduler, name, "workspace_limit leaves no room for its copies");
  if (!scheduler->target->has_library()) return decline(scheduler, name, "it is not installed");

  Node *matrices[2];
  for (int side = LEFT; side <= RIGHT; side++)
    matrices[side] = is_plain[side] ? pair->operands[side].values.items[0]
                                    : copy_operand(scheduler, pair, side, batch, scheduled);
  Node *product = is_direct ? target : add_matrix(scheduler, real, batch, pair->row, pair->column);
  Node *reducer = make_reducer(graph, OP_SUM, pair->depth,
                               make_binary(graph, OP_MUL, matrices[LEFT], matrices[RIGHT]), NULL);
  Kernel call = map_over(context, batches, store_at(product, reducer));
  call.kind = KERNEL_LIBRARY;
  call.work = kernel.work;
  call.pair = *pair;
  for (int side = LEFT; side <= RIGHT; side++) call.pair.operands[side].values = just(context, matrices[side]);
  Node *zero = make_int(graph, 0),
       *within = make_index(graph, "scratch", zero, make_parameter(graph, SCRATCH_BYTES / dtype_size(real)));
  call.library_scratch = add_intermediate(scheduler, "scratch", TYPE_REAL, just(context, within));
  PUSH(context, *scheduled, call);
  if (needs_guard) add_repairs(scheduler, pair, batches, product, scheduled);
  if (is_direct) return true;
  replace_reducer(graph, kernel.stores, pair->reducer, product);
  kernel.indices = nodes_with(context, nodes_with(context, batches, pair->row), pair->column);
  kernel.pair = (PairTile){0};
  schedule_map(scheduler, kernel, scheduled);
  return true;
}
