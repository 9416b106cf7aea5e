// The passes of scheduling, in the order they run.
#pragma once

#include "schedule/schedule.h"

typedef struct {
  Context *context;
  Graph *graph;
  Schedule *schedule;
  const Target *target;
  double room;         // the bytes that one intermediate may take
  double slab_room;    // the bytes that one slab of an intermediate should take
  Names declined;      // the strategies that passed over the kernel at hand, with their reasons
  bool stores_scores;  // the products under a softmax did not all go to strips, so none are tried
  bool is_last_resort; // no other attempt is left
  bool has_run_away;   // so this one ends
} Scheduler;

// Puts each definition that is not worth storing where it is read. Empty if that runs away.
Statements inline_statements(Scheduler *scheduler, Statements statements);
// Applies the laws of algebra, and writes out short reducers.
Statements normalise_statements(Scheduler *scheduler, Statements statements);
Node *unroll_reducers(Graph *graph, Node *node);
void unroll_statements(Scheduler *scheduler, Statements statements);
// Whether the node is a reducer that looks only at near points.
bool searches_space(Scheduler *scheduler, Node *node);
// Stores the contractions that several statements need.
Statements share_contractions(Scheduler *scheduler, Statements statements);
// The same for values that gather single numbers.
Statements share_gathers(Scheduler *scheduler, Statements statements);
// Makes one product of long sums that share a large factor. Returns whether it found any.
bool join_siblings(Scheduler *scheduler, Statements *statements);
// Gives reducers kernels of their own where that saves work, and slabs where their results are large.
void hoist_into_stages(Scheduler *scheduler, Statements statements);
// The kernel of one statement; with `labels`, that of a selection.
Kernel make_kernel(Scheduler *scheduler, const Statement *statement, Tensor *labels);
void unroll_short_indices(const Scheduler *scheduler, Kernel *kernel);
void merge_indices(Graph *graph, Kernel *kernel);
// Replaces the digits of grouped indices in addresses, and appends the kernels that make tables for that.
void tabulate_digits(Scheduler *scheduler, Kernel *kernel, Kernels *scheduled);
// Joins kernels that run over the same ranges.
Kernels fuse_kernels(Scheduler *scheduler, Kernels kernels);
// Joins the reducers over rows with what then reads them in the same row.
Kernels fuse_rows(Scheduler *scheduler, Kernels kernels);
// Joins maps with the maps that read them in the same place. Some of their stores are then read no more.
Kernels fuse_readers(Scheduler *scheduler, Kernels kernels);
void drop_unread_stores(Scheduler *scheduler);
void mark_pinned_kernels(Scheduler *scheduler);

// Chooses among the strategies.
void schedule_kernel(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
// Notes for `explain` why a strategy passes over a kernel of its kind, and returns false.
bool decline(Scheduler *scheduler, const char *strategy, const char *reason);

// Each of these appends the kernel, with any that it needs before or after it. All but the last may decline.
bool schedule_nested(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
bool schedule_sort(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
bool schedule_select(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
bool schedule_prefix(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
bool schedule_scatter(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
bool schedule_pair(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
bool schedule_library(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
bool schedule_product(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);
void schedule_map(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);

// Whether the products in the reducer's terms can stay in its kernel, which `schedule_nested` then takes.
bool has_nested_products(const Scheduler *scheduler, Nodes indices, Node *reducer);
// Joins a sum to the kernel of the maximum that it is measured from, or a map to that of the sums it reads.
bool follow_nested(Scheduler *scheduler, Kernel *host, Kernel guest);
// Whether two independent kernels of nested products are better off as one.
bool shares_inner_products(Scheduler *scheduler, Kernel host, Kernel guest);
// Renames the guest's indices to the host's, in their order. False unless they have the same ranges.
bool take_indices_of(Graph *graph, const Kernel *host, Kernel *guest);
// Renames the guest's indices to the host's. False unless it reads the host's results in its own row alone.
bool take_rows_of(Graph *graph, const Kernel *host, Kernel *guest);

// The right operand of a product on tensor cores: its width, the indices that it has of the kernel's batch, its
// size, and the kernel that stores it. The last gives a read of its start.
int panel_width(int64_t columns);
Nodes batch_of_panels(Context *context, const Kernel *kernel, const PairTile *pair);
double panel_bytes(const Scheduler *scheduler, const Kernel *kernel, const PairTile *pair);
Node *add_panels(Scheduler *scheduler, const Kernel *kernel, const PairTile *pair, Kernels *scheduled);

// Appends a quicker attempt at the kernel's squared distances, if that pays. Returns a read of its marks, or
// NULL.
Node *try_distances_by_directions(Scheduler *scheduler, Kernel kernel, Kernels *scheduled);

// Whether the reducer gains one term with each value of one of the indices.
bool is_running(Graph *graph, Nodes indices, Node *reducer);
// Whether no two values of the index add into one element.
bool owns_its_targets(Graph *graph, const Statement *statement, Node *index);
// Gives each thread `rows_at_once` values of the last index.
void group_rows(const Scheduler *scheduler, Kernel *kernel);
// Gives it several elements of a map, where that pays.
void take_patches(const Scheduler *scheduler, Kernel *kernel);
void take_patch_along(Graph *graph, Kernel *kernel, Node *index, int count);
// A GPU keeps so many under way.
enum { THREADS_PER_MULTIPROCESSOR = 2048 };
// These keep the memory of a GPU busy if each has several reads under way.
enum { LEAST_GPU_THREADS = 1 << 19 };
// Gives each thread of a GPU several results, if they share most of their reads.
void share_reads(const Scheduler *scheduler, Kernel *kernel);
// Whether a GPU's thread reads enough neighbours, as it stands, to move them together.
bool has_short_rows(const Scheduler *scheduler, const Kernel *kernel);
// Gives a GPU's thread neighbours along the last index, or among the terms of sums, where memory allows that.
bool take_neighbouring_lanes(const Scheduler *scheduler, Kernel *kernel);
bool take_neighbouring_terms(const Scheduler *scheduler, Kernel *kernel);

// These take reducers out of a statement, and of those that follow it, into sweeps. They give no kernels if
// they decline.
Kernels schedule_tensor_sweep(Scheduler *scheduler, Statement *statement, Statements following);
Kernels schedule_two_sided(Scheduler *scheduler, Statement *statement, Statements following);
Kernels schedule_strips(Scheduler *scheduler, Statement *statement, Statements following);
// Whether the value has many short sums, which strips may do without storing.
bool suits_strips(const Scheduler *scheduler, Node *value);
// Whether strips have left nothing of the statement.
bool is_done(Graph *graph, const Statement *statement);
// The kernels of a definition that is one reducer with a cutoff; none for any other.
Kernels schedule_cells(Scheduler *scheduler, const Statement *statement);
// The same for a reducer that picks the nearest points. The first `preparing` kernels are the same for all
// rows.
Kernels schedule_tree(Scheduler *scheduler, const Statement *statement, Tensor *labels, int *preparing);
// Whether the node is an order statistic that is best written out, and the value with those written out.
bool is_short_rank(Graph *graph, const Node *node);
Node *count_short_ranks(Graph *graph, Node *value);
// Whether there is room to sort a row of such keys.
bool can_sort(const Scheduler *scheduler, double longest, Type type);
// Whether the keys of an ordering will come straight from a pair tile, and so need no storage.
bool selects_from_pairs(Scheduler *scheduler, const Statement *ordering);

// The pair of a kernel with one reducer, with its columns along the results in memory if that can be.
bool find_kernel_pair(Graph *graph, Kernel *kernel, PairTile *pair);
// Appends the kernel with this tile. With several parts, it also appends one that joins them.
void add_tiled_kernel(Scheduler *scheduler, Kernel kernel, int64_t parts, int64_t multiple, Kernels *scheduled);
int64_t tile_count(const Kernel *kernel, const PairTile *pair, Graph *graph);
// Whether both sides are long enough for a bilinear form.
bool is_large_tile(const Scheduler *scheduler, const PairTile *pair);
// Swaps the sides of a CPU's tile, if it then need not pack the longer one.
void prefer_rows_in_place(const Scheduler *scheduler, PairTile *pair);
// Makes a CPU's blocks smaller, as far as that shares the work out better.
void cut_for_threads(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, int64_t parts);
// The register tile and the largest block of a CPU, and the scratch memory that a block takes.
void size_cpu_tile(const Scheduler *scheduler, PairTile *pair);
size_t cpu_tile_bytes(const Scheduler *scheduler, const PairTile *pair);
// Quicker forms of a CPU's product. The first comes before the tile is sized, and the second after.
void round_operands_if_allowed(const Scheduler *scheduler, Kernel *kernel);
void read_twos_if_narrow(const Scheduler *scheduler, Kernel *kernel);
// The size of a GPU's plain tile. Returns how many parts its reducer should be split into.
int64_t size_gpu_tile(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair);
// Estimates for the kernel's product, in microseconds. The second needs the size of its blocks.
double time_of_plain_tile(const Scheduler *scheduler, const Kernel *kernel);
double time_on_tensor_cores(const Scheduler *scheduler, const Kernel *kernel);
static inline OperandFormat narrow_format(const Scheduler *scheduler) {
  return is_16_bit(scheduler->schedule->operands) ? ROUNDED_OPERANDS : SPLIT_OPERANDS;
}
static inline bool has_tensor_cores(const Scheduler *scheduler) {
  return scheduler->target->tensor_cores == GROUP_TENSOR_CORES;
}

// Divides the terms of the kernel's reducers among a new first index. Returns the kernel that joins the parts.
Kernel split_reducers(Scheduler *scheduler, Kernel *kernel, int64_t parts, int64_t multiple);
// The most parts that `split_reducers` has room for; 1 if it cannot split the kernel.
int64_t most_parts(Scheduler *scheduler, const Kernel *kernel);
// Stores what the kernel would compute, or read out of order, many times over.
void stage_operands(Scheduler *scheduler, Kernel *kernel, Kernels *scheduled);
// Whether it would store a part with so many elements.
bool repays_staging(const Scheduler *scheduler, double elements, double evaluations);
// Stages the operands of a kernel of which only the indices and the values need be set.
void stage_parts(Scheduler *scheduler, Kernel *kernel, bool has_reducers, Kernels *scheduled);
void replace_reducer(Graph *graph, Statements stores, Node *old, Node *new);
// Makes the kernel's tile read the copies of its operands. Returns the kernel's new reducer.
Node *replace_operands(Rewriter *copies, Kernel *kernel, const PairTile *pair);
// Stores the operands of a GPU's pair tile that first look up where to read, or that are scattered in memory.
// Returns the kernel's new reducer.
Node *stage_tile_operands(Scheduler *scheduler, Kernel *kernel, const PairTile *pair, Kernels *scheduled);
// Gives a CPU's pair tile copies of the operands in which a batch index runs fastest, or of their gathered
// parts.
void turn_operands(Scheduler *scheduler, Kernel *kernel, Kernels *scheduled);
// The read of such a copy of one operand, on any target; NULL if none pays.
Node *turned_operand(Scheduler *scheduler, Node *operand, Node *line, Node *depth, bool is_reread,
                     Kernels *scheduled);
// The same for the results of a tile. Returns the kernels that then have to follow it.
Kernels turn_results(Scheduler *scheduler, Kernel *kernel);
void append_kernels(Context *context, Kernels *scheduled, Kernels more);

// Moves the kernels that are the same for all slabs of a stage, or all steps, before it.
void run_invariants_once(Scheduler *scheduler);
void form_relays(Scheduler *scheduler);
// A mistake in the order of the kernels would give wrong numbers, and nothing else would show it.
void check_order(const Schedule *schedule);
// Tensors of up to `unshared_bytes` leave their memory to no later one, which would have to wait for them.
void lay_out_workspace(Schedule *schedule, int64_t limit, int64_t unshared_bytes);
// Tensors of up to so many bytes should have memory of their own, so that kernels can overlap; 0 without
// queues.
int64_t unshared_for_queues(const Schedule *schedule);
void assign_queues(Schedule *schedule);

// Completes a schedule that has no stages yet. If none fits the limit, it returns one that does not. It returns
// NULL if to compute tensors again runs away.
Schedule *schedule_statements(Schedule blank, Statements written, bool is_last_resort);
static inline bool fits_its_limit(const Schedule *schedule) {
  return schedule->workspace_bytes <=
         (size_t)larger(schedule->workspace_limit + (int64_t)schedule->state_bytes, FAULT_RECORD_BYTES);
}

// An intermediate with an axis for each index.
Tensor *add_intermediate(Scheduler *scheduler, const char *name, Type type, Nodes indices);
