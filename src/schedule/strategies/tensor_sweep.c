// Reducers over squared distances on Hopper's tensor cores, with no pair stored.
//
//   v[i] = sum[j](f(sum[k]((x[i,k] - y[j,k])^2)))        g[i,k] = sum[j](w(i,j) * (x[i,k] - y[j,k]))
//
// becomes
//
//   find a centre of the points, and pack y about it
//   for each block of i:   for each tile of j:   products of x and y give the distances, and those of w and y
//   give g
//
// Differences that are taken this way can cancel. A block that cannot rule that out starts again: in float64,
// and at last as written.
#include <math.h>

#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/strategies/sweep.h"
#include "transform/lower.h"

enum { LEAST_PAIRS = 1 << 17, MAX_INNER_TERMS = 128, MAX_PLAIN_MEMBERS = 8, LEAST_PART_TILES = 4 };

static bool match_wide_term(Graph *graph, Sweep *sweep, Node *term) {
  PairTile lanes = sweep->lanes;
  Node *product = extract_operands(graph, &lanes, term);
  if (!product) return false;
  sweep->difference_sign = difference_sign(&lanes, product);
  return sweep->difference_sign || is_only_operand(&lanes, RIGHT, weighted_part(&lanes, product));
}

// Later candidates must have the inner tile of the first.
static bool try_to_add(Graph *graph, Kernel *kernel, const Candidate *candidate, int *plain_count) {
  Kernel trial = *kernel;
  Sweep *sweep = &trial.sweep;
  bool wide = candidate->is_wide;
  if (wide && (sweep->lanes.column || candidate->reducer->op != OP_SUM)) return false;
  Nodes terms = terms_in_sweep(graph, &trial, candidate, false);
  int added = wide ? 0 : terms.count << op_gives_position(candidate->reducer->op);
  if (!terms.count || !outer_reducers(graph->context, terms).count ||
      *plain_count + added > MAX_PLAIN_MEMBERS || !take_inner_tile(graph, &trial, terms) ||
      (wide && !match_wide_term(graph, sweep, terms.items[0])))
    return false;
  trial.pair.bilinear = bilinear_form(&trial.pair);
  if (!trial.pair.bilinear || trial.pair.longest > MAX_INNER_TERMS) return false;
  *kernel = trial;
  *plain_count += added;
  return true;
}

static int64_t lane_chunks(const Sweep *sweep) {
  return sweep->lanes.column ? divide_up(known_size(sweep->lanes.column), TENSOR_TILE) : 1;
}

// In reals, for each column: two halves, a length and an excess for the inner sum, operands, two parts and a
// sign for the lanes.
static int64_t column_size(const Kernel *kernel, int operands) {
  const Sweep *sweep = &kernel->sweep;
  return round_up(kernel->pair.longest, 16) + 2 + operands + (sweep->lanes.column ? 2 * TENSOR_TILE : 0) +
         (sweep->difference_sign ? TENSOR_TILE / 2 : 0);
}

// One block fills a multiprocessor, so the columns are divided until the last wave of blocks is nearly full.
static int64_t choose_parts(const Scheduler *scheduler, const Sweep *sweep, int64_t sweeps) {
  int64_t blocks = divide_up(known_size(sweep->row), sweep->task_rows) * lane_chunks(sweep) * sweeps,
          tiles = divide_up(known_size(sweep->column), TENSOR_TILE), slots = scheduler->target->threads,
          best = 1;
  double least = INFINITY;
  for (int64_t parts = 1; parts <= slots && parts * blocks <= larger(blocks, 8 * slots); parts++) {
    double time =
        (double)divide_up(parts * blocks, slots) * (double)(divide_up(tiles, parts) + LEAST_PART_TILES);
    if (time >= 0.9 * least) continue;
    least = time;
    best = parts;
  }
  return best;
}

// Returns whether there is room.
static bool size_sweep(const Scheduler *scheduler, Kernel *kernel, int plain_count) {
  Graph *graph = scheduler->graph;
  Sweep *sweep = &kernel->sweep;
  int64_t columns = known_size(sweep->column), sweeps = llround(indices_size(graph, kernel->indices));
  sweep->task_rows = sweep->lanes.column || kernel->pair.longest > 64 || plain_count > 2 ? 128 : 256;
  sweep->task_columns = round_up(divide_up(columns, choose_parts(scheduler, sweep, sweeps)), TENSOR_TILE);
  int64_t parts = divide_up(columns, sweep->task_columns);
  sweep->part = make_index(graph, "part", make_int(graph, 0), make_parameter(graph, parts));
  double packed = (double)(round_up(columns, TENSOR_TILE) * lane_chunks(sweep)) *
                  (double)column_size(kernel, MAX_SHARED_OPERANDS);
  double results = (double)(parts * known_size(sweep->row)) *
                   (2.0 * plain_count + (sweep->lanes.column ? (double)known_size(sweep->lanes.column) : 0));
  return sizeof(float) * (double)sweeps * (packed + results) <= 0.9 * scheduler->room;
}

typedef struct {
  Scheduler *scheduler;
  Kernel *kernel;
  const Candidate *candidate;
} Taking;

static Node *store_part(Op op, void *state) {
  const Taking *taking = state;
  const Candidate *candidate = taking->candidate;
  Graph *graph = taking->scheduler->graph;
  Sweep *sweep = &taking->kernel->sweep;
  Nodes axes =
      nodes_with(graph->context, nodes_with(graph->context, candidate->batch, sweep->part), candidate->own);
  Nodes row =
      nodes_with(graph->context, nodes_with(graph->context, taking->kernel->indices, sweep->part), sweep->row);
  if (candidate->lane) PUSH(graph->context, axes, candidate->lane);
  Tensor *results =
      add_intermediate(taking->scheduler, "parts", op_gives_position(op) ? TYPE_INT : TYPE_REAL, axes);
  Nodes terms = terms_in_sweep(graph, taking->kernel, candidate, false);
  for (int i = 0; i < terms.count; i++) {
    Nodes place =
        nodes_with(graph->context, row, candidate->is_wide ? sweep->lanes.column : make_int(graph, i));
    Member member = {op, terms.items[i], {0}, false, make_load(graph, results, place.items, axes.count)};
    add_member(taking->scheduler, taking->kernel, member, candidate->is_wide);
  }
  return load_at(graph, results, axes);
}

static Tensor *add_buffer(Scheduler *scheduler, const char *name, int64_t rows, int64_t width) {
  Graph *graph = scheduler->graph;
  Node *axes[] = {make_index(graph, name, make_int(graph, 0), make_parameter(graph, rows)),
                  make_index(graph, name, make_int(graph, 0), make_parameter(graph, width))};
  return add_intermediate(scheduler, name, TYPE_REAL, (Nodes){axes, 2, 2});
}

// An exact division branches, which would keep the reads of a tile from being under way together.
static Node *with_reciprocals(Rewriter *rewriter, Node *original) {
  const Sweep *sweep = rewriter->state;
  if (op_is_reducer(original->op) || !depends_on(original, sweep->row) || !depends_on(original, sweep->column))
    return original;
  Node *node = rewrite_arguments(rewriter, original);
  bool is_reciprocal = node->op == OP_DIV && is_constant(node->args[0], 1);
  return is_reciprocal ? make_unary(rewriter->graph, OP_RECIPROCAL, node->args[1]) : node;
}

static Kernels take_all(Scheduler *scheduler, Kernel kernel, Candidates taken) {
  Sweep *sweep = &kernel.sweep;
  FOR_EACH (candidate, taken) {
    Taking taking = {scheduler, &kernel, candidate};
    replace_candidate(scheduler->graph, candidate,
                      join_parts(scheduler->graph, candidate->reducer->op, sweep->part, store_part, &taking));
  }
  prepare_terms(scheduler, &kernel);
  FOR_EACH (weight, sweep->quick_weights) {
    *weight = rewrite_with(scheduler->graph, *weight, with_reciprocals, sweep);
  }
  int64_t sweeps = llround(indices_size(scheduler->graph, kernel.indices));
  sweep->centres = add_buffer(scheduler, "centres", sweeps, MAX_INNER_TERMS + lane_chunks(sweep) * TENSOR_TILE);
  sweep->tiles = add_buffer(scheduler, "tiles",
                            sweeps * divide_up(known_size(sweep->column), TENSOR_TILE) * lane_chunks(sweep),
                            TENSOR_TILE * column_size(&kernel, sweep->column_operands.count));
  Kernels kernels = {0};
  bool has_centres = kernel.pair.bilinear == BILINEAR_SQUARES || sweep->difference_sign;
  for (int kind = has_centres ? KERNEL_TENSOR_CENTRE : KERNEL_TENSOR_PACK; kind <= KERNEL_TENSOR_REDUCE;
       kind++) {
    kernel.kind = (KernelKind)kind;
    PUSH(scheduler->context, kernels, kernel);
  }
  return kernels;
}

Kernels schedule_tensor_sweep(Scheduler *scheduler, Statement *statement, Statements following) {
  if (!has_tensor_cores(scheduler) || scheduler->schedule->real != DTYPE_F32) return (Kernels){0};
  Graph *graph = scheduler->graph;
  Candidates candidates = find_candidates(scheduler, KERNEL_TENSOR_REDUCE, statement, following);
  FOR_EACH (first, candidates) {
    Kernel kernel = begin_sweep(graph, KERNEL_TENSOR_REDUCE, first);
    int plain_count = 0;
    if (first->statement != statement ||
        index_size(graph, kernel.sweep.row) * index_size(graph, kernel.sweep.column) < LEAST_PAIRS ||
        !try_to_add(graph, &kernel, first, &plain_count))
      continue;
    Candidates taken = {0};
    PUSH(graph->context, taken, *first);
    FOR_EACH (candidate, candidates) {
      if (!is_taken(&taken, candidate) && try_to_add(graph, &kernel, candidate, &plain_count))
        PUSH(graph->context, taken, *candidate);
    }
    if (size_sweep(scheduler, &kernel, plain_count)) return take_all(scheduler, kernel, taken);
  }
  return (Kernels){0};
}
