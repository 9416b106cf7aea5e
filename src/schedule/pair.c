// The pair tile: two free indices and a reduction, where no read depends on all three. Any term will do, and
// any epilogue. It serves distances and matrix products, and also their gradients, whose reduction runs over
// rows.
#include <math.h>
#include <stdlib.h>

#include "schedule/scheduler.h"
#include "schedule/work.h"
#include "transform/lower.h"

enum { MAX_OPERANDS = 4, LEAST_BILINEAR_SIDE = 64, LEAST_BILINEAR_DEPTH = 24 };

typedef struct {
  PairTile *pair;
  bool fits;
} Extraction;

static Node *operand_variable(Rewriter *rewriter, Node *node, Operands *operands) {
  Extraction *extraction = rewriter->state;
  Graph *graph = rewriter->graph;
  int position = nodes_add(graph->context, &operands->values, cast(graph, node, TYPE_REAL));
  if (position == operands->variables.count)
    PUSH(graph->context, operands->variables, make_variable(graph, "operand", TYPE_REAL));
  extraction->fits &= node->type != TYPE_INT && operands->values.count <= MAX_OPERANDS;
  return cast(graph, operands->variables.items[position], node->type);
}

// Replaces each largest part of the term that lacks one of the three indices.
static Node *with_operands(Rewriter *rewriter, Node *node) {
  Extraction *extraction = rewriter->state;
  PairTile *pair = extraction->pair;
  bool row = depends_on(node, pair->row), column = depends_on(node, pair->column),
       depth = depends_on(node, pair->depth);
  if (!row && !column && !depth) return node;
  if (!row || !column || !depth)
    return operand_variable(rewriter, node, &pair->operands[!depth ? FIXED : column ? RIGHT : LEFT]);
  extraction->fits &= node->op != OP_LOAD && node->type != TYPE_INT;
  return extraction->fits ? rewrite_arguments(rewriter, node) : node;
}

static bool any_depends_on(Nodes nodes, const Node *index) {
  FOR_EACH (node, nodes) {
    if (depends_on(*node, index)) return true;
  }
  return false;
}

static bool is_contiguous_in_depth(Graph *graph, Nodes values, const Node *depth, const Node *across) {
  Nodes nodes = outer_nodes(graph->context, values);
  int votes = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD)
      votes += (step_along(graph, *node, depth) == 1) - (step_along(graph, *node, across) == 1);
  }
  return votes >= 0;
}

static bool match(Graph *graph, Node *reducer, Node *row, Node *column, PairTile *pair) {
  *pair = (PairTile){.row = row, .column = column, .reducer = reducer};
  Node *term = open_reducer(graph, reducer, &pair->depth);
  Extraction extraction = {pair, true};
  pair->term = rewrite_with(graph, term, with_operands, &extraction);
  for (int side = LEFT; side <= RIGHT; side++) {
    Operands *operands = &pair->operands[side];
    extraction.fits &= any_depends_on(operands->values, side == LEFT ? row : column);
    operands->contiguous_in_depth =
        is_contiguous_in_depth(graph, operands->values, pair->depth, side == LEFT ? row : column);
  }
  return extraction.fits;
}

// Takes the largest pair of indices that fits, with the later one as the column. `best` starts empty.
static bool find_pair(Graph *graph, Nodes indices, Node *reducer, PairTile *best) {
  Op op = reducer->op;
  Node *low = reducer->args[ARG_LOW], *high = reducer->args[ARG_HIGH];
  if ((op != OP_SUM && op != OP_MINIMUM && op != OP_MAXIMUM) || reducer->type != TYPE_REAL ||
      reducer->args[ARG_BODY]->nesting || !low->known || !high->known)
    return false;
  double largest = 0;
  for (int i = 0; i < indices.count; i++) {
    for (int j = i + 1; j < indices.count; j++) {
      Node *row = indices.items[i], *column = indices.items[j];
      if (!has_known_range(row) || !has_known_range(column) ||
          smaller(known_size(row), known_size(column)) <= MAX_UNROLLED)
        continue;
      double size = (double)known_size(row) * (double)known_size(column);
      PairTile pair;
      if (size < largest || !match(graph, reducer, row, column, &pair)) continue;
      largest = size;
      *best = pair;
    }
  }
  return best->row != NULL;
}

bool has_pair_shape(Scheduler *scheduler, Nodes indices, Node *reducer) {
  return find_pair(scheduler->graph, indices, reducer, &(PairTile){0});
}

static int64_t tile_count(const Kernel *kernel, const PairTile *pair, Graph *graph) {
  double batch =
      indices_size(graph, kernel->indices) / (double)known_size(pair->row) / (double)known_size(pair->column);
  return llround(batch) * divide_up(known_size(pair->row), pair->block_rows) *
         divide_up(known_size(pair->column), pair->block_columns);
}

// The epilogue also runs on results that are then repaired, so it must not be able to fault.
static Bilinear bilinear_form(const Scheduler *scheduler, const Kernel *kernel, const PairTile *pair,
                              double depth) {
  Nodes left = pair->operands[LEFT].variables, right = pair->operands[RIGHT].variables;
  bool has_cores = scheduler->target->architecture == 90 && scheduler->schedule->real == DTYPE_F32;
  bool is_large = smaller(known_size(pair->row), known_size(pair->column)) >= LEAST_BILINEAR_SIDE &&
                  depth >= LEAST_BILINEAR_DEPTH;
  if (!has_cores || !is_large || pair->reducer->op != OP_SUM || left.count + right.count != 2 ||
      pair->operands[FIXED].values.count)
    return NOT_BILINEAR;
  Nodes epilogue = outer_nodes(scheduler->context, kernel_roots(scheduler->graph, kernel));
  FOR_EACH (node, epilogue) {
    if ((*node)->op == OP_CHECKED && !is_constant((*node)->args[2], 0)) return NOT_BILINEAR;
  }
  const Node *term = pair->term;
  bool is_square = term->op == OP_MUL && term->args[0] == term->args[1];
  const Node *joint = is_square ? term->args[0] : term;
  if (joint->count != 2 || joint->args[0]->op != OP_VARIABLE || joint->args[1]->op != OP_VARIABLE)
    return NOT_BILINEAR;
  if (is_square) return joint->op == OP_SUB ? BILINEAR_SQUARES : NOT_BILINEAR;
  return joint->op == OP_MUL || joint->op == OP_CHAIN ? BILINEAR_PRODUCT : NOT_BILINEAR;
}

// Returns how many parts the reduction should be split into.
static int64_t size_for_gpu(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, double depth) {
  int operands = pair->operands[LEFT].values.count + pair->operands[RIGHT].values.count;
  int words = dtype_size(scheduler->schedule->real) / 4;
  int held = (1 + pair->operands[FIXED].values.count) * words; // registers for each element of the tile
  int elements = operands * words > 4 || held > 2 ? 16
                 : held == 1 && operands * words <= 2 && expression_work(scheduler->graph, pair->term) < 30
                     ? 64
                     : 32;
  int64_t wanted = 2 * (int64_t)scheduler->target->threads;
  pair->bilinear = bilinear_form(scheduler, kernel, pair, depth);
  for (elements = pair->bilinear ? 64 : elements;; elements /= 2) {
    // Wide before tall: the left operand of a gradient is large and dear, and is made once for each column of
    // blocks.
    pair->tile_columns = pair->bilinear || (elements > 16 && known_size(pair->column) > 64) ? 8 : 4;
    pair->tile_rows =
        pair->bilinear || (elements >= 8 * pair->tile_columns && known_size(pair->row) > 64) ? 8 : 4;
    pair->block_rows = 16 * pair->tile_rows;
    pair->block_columns = 16 * pair->tile_columns;
    int64_t tiles = tile_count(kernel, pair, scheduler->graph);
    int64_t parts = larger(1, smaller(wanted / tiles, (int64_t)depth / BLOCK_TERMS));
    if (2 * tiles * parts > wanted || elements == 16 || pair->bilinear) return parts;
  }
}

static int64_t size_for_cpu(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair, double depth) {
  const Target *target = scheduler->target;
  int lanes = target_lanes(target, scheduler->schedule->real);
  int64_t rows = known_size(pair->row), columns = known_size(pair->column);
  double work = expression_work(scheduler->graph, pair->term);
  int vectors = target->vector_registers >= 32 && columns > 3 * (int64_t)lanes ? 4 : 2;
  pair->tile_columns = vectors * lanes;
  pair->tile_rows = work <= 2 && pair->term->op == OP_MUL && !pair->operands[FIXED].values.count ? 6
                    : work <= 30                                                                 ? 4
                                                                                                 : 2;
  bool one_block = depth <= BLOCK_TERMS;
  pair->block_columns = (int)smaller(round_up(columns, pair->tile_columns),
                                     (one_block ? 1024 : 512) / dtype_size(scheduler->schedule->real));
  pair->block_rows =
      (int)smaller(round_up(rows, CPU_PANEL_ROWS), (int64_t)(one_block ? 32 : 6) * CPU_PANEL_ROWS);
  double elements = indices_size(scheduler->graph, kernel->indices);
  int64_t parts = elements <= 128 * 128 ? smaller(16, (int64_t)depth / 1024) : 1;
  while (pair->block_rows > CPU_PANEL_ROWS &&
         tile_count(kernel, pair, scheduler->graph) * larger(1, parts) < 8 * (int64_t)target->threads)
    pair->block_rows = (int)round_up(pair->block_rows / 2, CPU_PANEL_ROWS);
  return parts;
}

static size_t cpu_scratch_bytes(const PairTile *pair, Dtype real, double depth) {
  size_t panels = (size_t)pair->operands[LEFT].values.count * CPU_PANEL_ROWS +
                  (size_t)pair->operands[RIGHT].values.count * (size_t)pair->block_columns;
  size_t totals =
      depth > BLOCK_TERMS ? (size_t)pair->block_rows * (size_t)pair->block_columns * sizeof(double) : 0;
  return panels * (BLOCK_TERMS + 16) * (size_t)dtype_size(real) + totals;
}

bool schedule_pair(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Nodes reducers = outer_reducers(graph->context, kernel_roots(graph, &kernel));
  PairTile pair = {0};
  if (reducers.count != 1 || kernel.stores.items[0].accumulates ||
      !find_pair(graph, kernel.indices, reducers.items[0], &pair))
    return false;
  const Statement *store = &kernel.stores.items[0];
  Node *target = load_at(graph, store->tensor, store->subscripts);
  if (llabs(step_along(graph, target, pair.row)) < llabs(step_along(graph, target, pair.column)) &&
      !match(graph, pair.reducer, pair.column, pair.row, &pair))
    return false;
  double depth = index_size(graph, pair.depth);
  int64_t parts = (scheduler->target->is_gpu ? size_for_gpu : size_for_cpu)(scheduler, &kernel, &pair, depth);
  if (!scheduler->target->is_gpu)
    kernel.scratch_bytes = cpu_scratch_bytes(&pair, scheduler->schedule->real, depth);
  if ((double)kernel.scratch_bytes > scheduler->room / 2) return false;
  parts = smaller(parts, most_parts(scheduler, &kernel));
  kernel.work = indices_size(graph, kernel.indices) * depth * (1 + expression_work(graph, pair.term));
  Kernel joining = parts > 1 ? split_reducers(scheduler, &kernel, parts, PAIR_STAGE_TERMS) : kernel;
  match(graph, parts > 1 ? kernel.stores.items[0].value : pair.reducer, pair.row, pair.column, &kernel.pair);
  kernel.pair.has_whole_stages = known_size(pair.depth) % PAIR_STAGE_TERMS == 0;
  kernel.pair.bilinear = pair.bilinear;
  kernel.pair.tile_rows = pair.tile_rows;
  kernel.pair.tile_columns = pair.tile_columns;
  kernel.pair.block_rows = pair.block_rows;
  kernel.pair.block_columns = pair.block_columns;
  kernel.pair.longest = (int64_t)ceil(index_size(graph, kernel.pair.depth));
  kernel.kind = KERNEL_PAIR;
  kernel.indices =
      nodes_without(graph->context, nodes_without(graph->context, kernel.indices, pair.row), pair.column);
  PUSH(graph->context, *scheduled, kernel);
  if (parts > 1) schedule_map(scheduler, joining, scheduled);
  return true;
}
