#include "backend/cpu/pair.h"

#include <math.h>

#include "backend/cpu/addresses.h"
#include "backend/cpu/tasks.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

enum { MOST_REREADS = 3, MOST_REREADS_IN_PLACE = 12, LEAST_HELD_WORK = 12, MOST_UNREQUESTED_VECTORS = 3 };

static const char *operand_code(Emitter *emitter, int side, int number, int step) {
  if (side == FIXED) return format_string(emitter->context, "fixed[%d]", number);
  if (side == LEFT)
    return format_string(emitter->context, "v_splat(left[%d * K(LEFT_SIZE) + %d * K(LEFT_STEP)])", number,
                         step);
  return format_string(emitter->context, "(*(const vreal *)(right + %d + %d * K(RIGHT_STEP)))",
                       number * emitter->kernel->pair.tile_columns, step);
}

// A function with the parameters `scalar_name`, and `lane_name` with its `count`.
static void open_with(Emitter *emitter, Node *scalar, const char *scalar_name, Node *lane,
                      const char *lane_name) {
  open_pair_function(emitter);
  bind_leaf(emitter, scalar, scalar_name, false);
  bind_lanes(emitter, lane, lane_name, "count");
}

static void open_side(Emitter *emitter, int side) {
  const PairTile *pair = &emitter->kernel->pair;
  Node *line = side == LEFT ? pair->row : pair->column;
  const char *name = side == LEFT ? "row" : "column";
  if (pair->operands[side].contiguous_in_depth)
    open_with(emitter, line, name, pair->depth, "depth");
  else
    open_with(emitter, pair->depth, "depth", line, name);
}

static void write_left_operands(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;
  const Operands *left = &pair->operands[LEFT];
  Nodes exponents =
      exponents_in(emitter->context, left->values, left->contiguous_in_depth ? pair->depth : pair->row);
  Node *held = exponents.count && expression_work(emitter->graph, exponents.items[0]) >= LEAST_HELD_WORK
                   ? exponents.items[0]
                   : NULL;
  open_side(emitter, LEFT);
  emit_line(emitter, "return %s;", held ? emit_as(emitter, held, true) : "v_splat(0)");
  fill(emitter, holes, "left_exponent", "%s", close_scope(emitter));
  fill(emitter, holes, "holds_exponent", "%d", held != NULL);
  open_side(emitter, LEFT);
  if (held) give_name(emitter, held, "exponent");
  fill_operands(emitter, holes, "left_operands", LEFT);
}

// A small tensor is in the cache anyway, and so is most of a sliding window.
static bool is_far(Emitter *emitter, const Node *read, int most_rereads) {
  const PairTile *pair = &emitter->kernel->pair;
  if (read->op != OP_LOAD || tensor_bytes(read->tensor) < LEAST_FAR_BYTES) return false;
  double reads = indices_size(emitter->graph, read->free);
  // Those of all parts of the sum.
  if (!pair->is_bounded && depends_on(read, pair->depth))
    reads *= index_size(emitter->graph, pair->box) / index_size(emitter->graph, pair->depth);
  return reads <= most_rereads * tensor_elements(read->tensor);
}

// Returns whether there are any.
static bool fill_requests(Emitter *emitter, Holes *holes, const char *hole, Nodes values, const Node *row,
                          const Node *column) {
  Nodes nodes = outer_nodes(emitter->context, values);
  bool has_any = false;
  FOR_EACH (node, nodes) {
    if (!is_far(emitter, *node, MOST_REREADS)) continue;
    const char *address = safe_address(emitter, *node, row, column, true);
    if (address) emit_line(emitter, "REQUEST(%s);", address);
    has_any |= address != NULL;
  }
  fill(emitter, holes, hole, "%s", close_scope(emitter));
  return has_any;
}

static const char *write_requests(Emitter *emitter, Holes *holes) {
  const Kernel *kernel = emitter->kernel;
  const PairTile *pair = &kernel->pair;
  open_pair_function_at(emitter, pair->row, "row", pair->depth, "depth");
  bool is_narrow = pair->reads_in_place &&
                   known_size(pair->column) <= MOST_UNREQUESTED_VECTORS * (int64_t)lane_count(emitter);
  Node *left = pair->operands[LEFT].values.items[0];
  fill(emitter, holes, "looks_down", "%d",
       is_narrow && pair->longest > BLOCK_TERMS && is_far(emitter, left, MOST_REREADS_IN_PLACE));
  fill(emitter, holes, "streams_left", "%d",
       fill_requests(emitter, holes, "left_requests", is_narrow ? (Nodes){0} : pair->operands[LEFT].values,
                     pair->row, pair->depth));
  open_pair_function_at(emitter, pair->column, "column", pair->depth, "depth");
  Nodes right = pair->longest > BLOCK_TERMS ? pair->operands[RIGHT].values : (Nodes){0};
  fill(emitter, holes, "streams_right", "%d",
       fill_requests(emitter, holes, "right_requests", right, pair->column, pair->depth));
  open_pair_function_at(emitter, pair->row, "row", pair->column, "column");
  Nodes results = kernel->kind == KERNEL_PAIR ? kernel_roots(emitter->graph, kernel) : (Nodes){0};
  fill(emitter, holes, "streams_results", "%d",
       fill_requests(emitter, holes, "result_requests", results, pair->row, pair->column));
  return instantiate(emitter->context, "pair_requests.c", holes);
}

const char *write_pair_block(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;

  fill_pair(emitter, holes, operand_code);
  fill(emitter, holes, "block_vectors", "%d", CPU_BLOCK_ROW_BYTES / emitter->schedule->target.vector_bytes);
  fill(emitter, holes, "bounded_rows", "%d", CPU_BOUNDED_PANELS * CPU_PANEL_ROWS);
  fill(emitter, holes, "panel_rows", "%d", CPU_PANEL_ROWS);
  fill(emitter, holes, "unrolled_terms", "%d", expression_work(emitter->graph, pair->term) <= 8 ? 4 : 1);
  fill(emitter, holes, "is_sum", "%d", pair->reducer->op == OP_SUM);
  fill(emitter, holes, "has_trial", "%d", has_trial(pair));
  fill(emitter, holes, "is_squares", "%d", pair->bilinear == BILINEAR_SQUARES);
  fill(emitter, holes, "least_depth", "%d", LEAST_BILINEAR_DEPTH);
  fill(emitter, holes, "block_rows", "%s", emit_parameter(emitter, pair->block_rows));
  fill(emitter, holes, "block_columns", "%s", emit_parameter(emitter, pair->block_columns));
  write_left_operands(emitter, holes);
  open_side(emitter, RIGHT);
  fill_operands(emitter, holes, "right_operands", RIGHT);
  open_with(emitter, pair->row, "row", pair->column, "column");
  fill_operands(emitter, holes, "fixed_operands", FIXED);
  open_pair_function_at(emitter, pair->row, "row", pair->depth, "depth");
  emit_line(emitter, "return %s;",
            pair->reads_in_place ? emit_address(emitter, pair->operands[LEFT].values.items[0]) : "0");
  fill(emitter, holes, "left_place", "%s", close_scope(emitter));
  fill(emitter, holes, "reads_in_place", "%d", pair->reads_in_place);
  fill(emitter, holes, "requests", "%s", write_requests(emitter, holes));
  fill(emitter, holes, "half_vectors", "%d", pair->half_vectors);
  fill(emitter, holes, "twos", "%s",
       pair->half_vectors ? instantiate(emitter->context, "pair_twos.c", holes) : "");
  fill(emitter, holes, "trial", "%s",
       has_trial(pair) ? instantiate(emitter->context, pair->is_centred ? "centred.c" : "pair_bfloats.c", holes)
                       : "");
  return instantiate(emitter->context, "pair_block.c", holes);
}

static void open_finish(Emitter *emitter) {
  const PairTile *pair = &emitter->kernel->pair;
  open_with(emitter, pair->row, "row", pair->column, "column");
  give_name(emitter, pair->reducer, "sum");
}

const char *write_cpu_pair(Emitter *emitter, Launch *launch) {
  Holes holes = {0};
  const char *block = write_pair_block(emitter, &holes);
  open_finish(emitter);
  emit_stores(emitter, emitter->kernel->stores, "");
  fill(emitter, &holes, "epilogue", "%s", close_scope(emitter));
  launch->tasks = pair_block_count(emitter->graph, emitter->kernel);
  return format_string(emitter->context, "%s\n%s", block, instantiate(emitter->context, "pair.c", &holes));
}

const char *write_cpu_pair_selection(Emitter *emitter, Launch *launch) {
  const PairTile *pair = &emitter->kernel->pair;
  Holes holes = {0};
  const char *block = write_pair_block(emitter, &holes);
  open_finish(emitter);
  fill_selection_key(emitter, &holes, true);
  fill(emitter, &holes, "term", "%s", close_scope(emitter));
  open_finish(emitter);
  fill_selection_row(emitter, &holes, true);
  fill(emitter, &holes, "row", "%s", close_scope(emitter));
  launch->tasks = llround(indices_size(emitter->graph, emitter->kernel->indices)) *
                  divide_up(known_size(pair->column), pair->block_columns);
  return format_string(emitter->context, "%s\n%s", block,
                       instantiate(emitter->context, "heap.h pair_select.c", &holes));
}
