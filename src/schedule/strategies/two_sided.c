// Sums for each row and for each column of the same pairs, such as the two gradients of a distance.
//
//   ga[i] = sum[j](u(i,j));   gb[j] = sum[i](v(i,j))
//
// becomes
//
//   for each block of i and j:   compute what u and v share, once;   add u to ga[i] and v to gb[j]
#include <math.h>

#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/strategies/sweep.h"

enum { LEAST_CPU_SIDE = 256, LEAST_GPU_SIDE = 512, MAX_GROUPS = 64, MAX_WIDE_MEMBERS = 4 };
enum { GPU_ROW_REGISTERS = 80, WARPS_FOR_EACH_MULTIPROCESSOR = 256 };

typedef struct {
  Kernel kernel;
  Candidates taken;
  LIST(bool) by_column; // for each of them
  Map nodes;            // of their terms
  int plain_count, wide_count;
  PairTile lanes; // on trial
} Group;

static bool is_of_pair(const Sweep *sweep, const Node *node) {
  return depends_on(node, sweep->row) && depends_on(node, sweep->column);
}

static int shared_work(Context *context, const Group *group, Nodes terms) {
  Nodes nodes = outer_nodes(context, terms);
  int work = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_LOAD && is_of_pair(&group->kernel.sweep, *node) && map_get(&group->nodes, *node))
      work += operations[(*node)->op].cost;
  }
  return work;
}

// Counts the reads of a pair, and how many more are contiguous along the columns than along the rows.
static int pair_reads(Graph *graph, const Sweep *sweep, Nodes terms, int *along_columns) {
  Nodes nodes = outer_nodes(graph->context, terms);
  int count = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_LOAD || !is_of_pair(sweep, *node)) continue;
    *along_columns +=
        (step_along(graph, *node, sweep->column) == 1) - (step_along(graph, *node, sweep->row) == 1);
    count++;
  }
  return count;
}

// A GPU's threads take rows, and pass the columns round; it has no room for lanes or reads of a pair.
static bool suits_gpu(Graph *graph, const Group *group, const Candidate *candidate, Nodes terms) {
  return !candidate->is_wide && !outer_reducers(graph->context, terms).count &&
         !pair_reads(graph, &group->kernel.sweep, terms, &(int){0});
}

static bool try_to_add(Scheduler *scheduler, Group *group, const Candidate *candidate, bool by_column) {
  Graph *graph = scheduler->graph;
  Group trial = *group;
  Nodes terms = terms_in_sweep(graph, &trial.kernel, candidate, by_column);
  *(candidate->is_wide ? &trial.wide_count : &trial.plain_count) += terms.count;
  trial.lanes.column = trial.kernel.sweep.lanes.column;
  if (!terms.count || candidate->reducer->op != OP_SUM || trial.plain_count > MAX_MEMBERS ||
      trial.wide_count > MAX_WIDE_MEMBERS ||
      (scheduler->target->is_gpu && !suits_gpu(graph, group, candidate, terms)) ||
      !take_inner_tile(graph, &trial.kernel, terms) ||
      (candidate->is_wide && !extract_operands(graph, &trial.lanes, terms.items[0])))
    return false;
  *group = trial;
  PUSH(graph->context, group->taken, *candidate);
  PUSH(graph->context, group->by_column, by_column);
  Nodes nodes = outer_nodes(graph->context, terms);
  FOR_EACH (node, nodes) {
    map_visit(graph->context, &group->nodes, *node);
  }
  return true;
}

// Returns whether it has members on both sides that share enough. With little to compute, a matrix is better
// read in order.
static bool gather_group(Scheduler *scheduler, Group *group, const Candidate *first, Candidates candidates) {
  Graph *graph = scheduler->graph;
  *group = (Group){.kernel = begin_sweep(graph, KERNEL_TWO_SIDED, first)};
  Sweep *sweep = &group->kernel.sweep;
  if (smaller(known_size(sweep->row), known_size(sweep->column)) <
      (scheduler->target->is_gpu ? LEAST_GPU_SIDE : LEAST_CPU_SIDE))
    return false;
  int along_columns = 0;
  Kernel probe = group->kernel;
  int reads = pair_reads(graph, sweep, terms_in_sweep(graph, &probe, first, false), &along_columns);
  if (along_columns < 0) *sweep = (Sweep){.row = probe.sweep.column, .column = probe.sweep.row};
  group->lanes = sweep->lanes = (PairTile){.row = sweep->row, .depth = sweep->column};
  if (!try_to_add(scheduler, group, first, along_columns < 0)) return false;
  int most_shared = 0;
  FOR_EACH (candidate, candidates) {
    int work[2];
    for (int side = 0; side < 2; side++) {
      probe = group->kernel;
      work[side] = shared_work(graph->context, group, terms_in_sweep(graph, &probe, candidate, side));
    }
    bool by_column = work[1] > work[0];
    if (!work[by_column] || is_taken(&group->taken, candidate) ||
        !try_to_add(scheduler, group, candidate, by_column) || by_column == group->by_column.items[0])
      continue;
    most_shared = (int)larger(most_shared, work[by_column]);
  }
  bool is_light = reads && !group->wide_count && !group->kernel.pair.reducer;
  return most_shared >= (is_light ? operations[OP_DIV].cost : 1);
}

// A batch gives tasks too, so each of its sweeps needs fewer.
static int64_t group_size(const Scheduler *scheduler, const Kernel *kernel, const Node *index) {
  int64_t groups = (int64_t)ceil(MAX_GROUPS / fmax(1, indices_size(scheduler->graph, kernel->indices)));
  return round_up(divide_up(known_size(index), groups), BLOCK_TERMS);
}

// CPU tasks run in rounds, in which no two share a group of rows or of columns. The side with fewer groups has
// copies of its sums, so that all groups of the other find one.
static int64_t copies_of(const Scheduler *scheduler, const Kernel *kernel, bool by_column) {
  const Node *sides[] = {kernel->sweep.row, kernel->sweep.column};
  int64_t groups[2];
  for (int side = 0; side < 2; side++)
    groups[side] = divide_up(known_size(sides[side]), group_size(scheduler, kernel, sides[side]));
  return scheduler->target->is_gpu ? 1 : divide_up(groups[!by_column], groups[by_column]);
}

static Dtype total_dtype(const Scheduler *scheduler, const Sweep *sweep) {
  bool is_long = larger(known_size(sweep->row), known_size(sweep->column)) > MAX_NARROW_TERMS;
  return is_long || scheduler->target->is_gpu ? DTYPE_F64 : scheduler->schedule->real;
}

// The axes of a candidate's sums: the batch, a short lane, the copies, its own index, a wide lane.
static Nodes axes_of_sums(const Scheduler *scheduler, const Kernel *kernel, const Candidate *candidate,
                          bool by_column) {
  Graph *graph = scheduler->graph;
  Node *copies = make_parameter(graph, copies_of(scheduler, kernel, by_column));
  Nodes axes = nodes_joined(graph->context, candidate->batch,
                            just(graph->context, candidate->is_wide ? NULL : candidate->lane));
  PUSH(graph->context, axes, make_index(graph, "copy", make_int(graph, 0), copies));
  PUSH(graph->context, axes, candidate->own);
  if (candidate->is_wide) PUSH(graph->context, axes, candidate->lane);
  return axes;
}

// Returns the kernel that clears the sums.
static Kernel take_candidate(Scheduler *scheduler, Kernel *kernel, const Candidate *candidate, bool by_column) {
  Graph *graph = scheduler->graph;
  Nodes axes = axes_of_sums(scheduler, kernel, candidate, by_column);
  Tensor *sums = add_intermediate(scheduler, "sums", TYPE_REAL, axes);
  sums->dtype = total_dtype(scheduler, &kernel->sweep);
  bool is_short = candidate->lane && !candidate->is_wide;
  Nodes terms = terms_in_sweep(graph, kernel, candidate, by_column);
  for (int i = 0; i < terms.count; i++) {
    Nodes corner = nodes_with(graph->context, kernel->indices, make_int(graph, i));
    while (corner.count < axes.count) PUSH(graph->context, corner, make_int(graph, 0));
    Member member = {OP_SUM, terms.items[i], {0}, by_column, load_at(graph, sums, corner)};
    add_member(scheduler, kernel, member, candidate->is_wide);
  }
  replace_candidate(graph, candidate,
                    make_reducer(graph, OP_SUM, axes.items[candidate->batch.count + is_short],
                                 load_at(graph, sums, axes), NULL));
  return make_kernel(scheduler, &(Statement){sums, axes, axes, make_real(graph, 0), false, NULL}, NULL);
}

static size_t cpu_scratch_bytes(const Scheduler *scheduler, const Group *group) {
  const PairTile *inner = &group->kernel.pair;
  size_t planes = (size_t)(inner->reducer != NULL) + (size_t)group->wide_count +
                  (size_t)operand_variables(scheduler->context, &group->lanes).count;
  size_t vectors = (size_t)(group->plain_count + MAX_SHARED_OPERANDS) * BLOCK_TERMS;
  size_t bytes = vectors * (size_t)scheduler->target->vector_bytes +
                 planes * BLOCK_TERMS * (BLOCK_TERMS + 16) * (size_t)dtype_size(scheduler->schedule->real);
  return bytes + (inner->reducer ? cpu_tile_bytes(scheduler, inner) : 0);
}

static void size_for_cpu(const Scheduler *scheduler, Group *group) {
  Kernel *kernel = &group->kernel;
  if (kernel->pair.reducer) {
    size_cpu_tile(scheduler, &kernel->pair);
    kernel->pair.block_rows = (int)round_up(BLOCK_TERMS, CPU_PANEL_ROWS);
    kernel->pair.block_columns = BLOCK_TERMS;
  }
  kernel->rows_at_once = scheduler->target->vector_registers / 4;
  kernel->sweep.task_rows = group_size(scheduler, kernel, kernel->sweep.row);
  kernel->sweep.task_columns = group_size(scheduler, kernel, kernel->sweep.column);
  kernel->scratch_bytes = cpu_scratch_bytes(scheduler, group);
}

static void size_for_gpu(const Scheduler *scheduler, Kernel *kernel) {
  Sweep *sweep = &kernel->sweep;
  int registers = sweep->row_operands.count;
  FOR_EACH (member, sweep->plain) {
    registers += member->by_column ? 0 : 2;
  }
  kernel->rows_at_once = 8;
  while (kernel->rows_at_once > 1 && kernel->rows_at_once * registers > GPU_ROW_REGISTERS)
    kernel->rows_at_once /= 2;
  sweep->task_rows = 32 * (int64_t)kernel->rows_at_once;
  int64_t parts = divide_up((int64_t)scheduler->target->threads * WARPS_FOR_EACH_MULTIPROCESSOR,
                            divide_up(known_size(sweep->row), sweep->task_rows));
  sweep->task_columns =
      smaller(round_up(divide_up(known_size(sweep->column), parts), 32), MAX_NARROW_TERMS / 2);
}

static bool has_room(const Scheduler *scheduler, const Group *group) {
  double bytes = (double)group->kernel.scratch_bytes;
  for (int i = 0; i < group->taken.count; i++) {
    Nodes axes = axes_of_sums(scheduler, &group->kernel, &group->taken.items[i], group->by_column.items[i]);
    bytes += indices_size(scheduler->graph, axes) * dtype_size(total_dtype(scheduler, &group->kernel.sweep));
  }
  return bytes <= scheduler->room / 2;
}

Kernels schedule_two_sided(Scheduler *scheduler, Statement *statement, Statements following) {
  Kernels kernels = {0};
  const Target *target = scheduler->target;
  // A GPU adds atomically. In float64, for float32 results, their order hardly ever shows.
  if (target->is_gpu && (target->deterministic || scheduler->schedule->real != DTYPE_F32)) return kernels;
  Candidates candidates = find_candidates(scheduler, KERNEL_TWO_SIDED, statement, following);
  FOR_EACH (first, candidates) {
    Group group;
    if (first->statement != statement || !gather_group(scheduler, &group, first, candidates)) continue;
    if (!target->is_gpu) size_for_cpu(scheduler, &group);
    if (!has_room(scheduler, &group)) continue;
    for (int side = 0; side < 2; side++)
      for (int i = 0; i < group.taken.count; i++)
        if (group.by_column.items[i] == side)
          PUSH(scheduler->context, kernels,
               take_candidate(scheduler, &group.kernel, &group.taken.items[i], side));
    prepare_terms(scheduler, &group.kernel);
    if (target->is_gpu) size_for_gpu(scheduler, &group.kernel);
    PUSH(scheduler->context, kernels, group.kernel);
    break;
  }
  return kernels;
}
