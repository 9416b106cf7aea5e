#include "backend/cuda/pair.h"

#include "backend/cuda/fours.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

enum { STATIC_SHARED_BYTES = 48 << 10, MAX_UNROLLED_WORK = 2048, MAX_EARLY_READS = 3 };

static const char *operand_code(Emitter *emitter, int side, int number, int step) {
  int count = side == FIXED ? 0 : emitter->kernel->pair.operands[side].values.count;
  return format_string(emitter->context, "%s[%d]",
                       side == LEFT    ? "left"
                       : side == RIGHT ? "right"
                                       : "fixed",
                       step * count + number);
}

// An exact division branches, which keeps the weights of a thread from being worked out side by side. Whatever
// is compared, rounded or pinned keeps it.
static Node *with_rough_divisions(Rewriter *rewriter, Node *node) {
  Op op = node->op;
  if (node->type != TYPE_REAL || !node->free.count ||
      (op != OP_ADD && op != OP_MUL && op != OP_CHAIN && op != OP_DIV && op != OP_NEG && op != OP_EXP &&
       op != OP_IFELSE))
    return node;
  node = rewrite_arguments(rewriter, node);
  return node->op == OP_DIV ? make_binary(rewriter->graph, OP_ROUGH_DIV, node->args[0], node->args[1]) : node;
}

static void fill_side(Emitter *emitter, Holes *holes, int side) {
  static const char *const names[][3] = {{"left_reads", "left_read", "left_make"},
                                         {"right_reads", "right_read", "right_make"}};
  Context *context = emitter->context;
  const PairTile *pair = &emitter->kernel->pair;
  const Operands *operands = &pair->operands[side];
  bool is_product = emitter->kernel->panels != NULL;
  Node *line = side == LEFT ? pair->row : pair->column,
       *along = operands->contiguous_in_depth || is_product ? pair->depth : line;
  Nodes nodes = outer_nodes(context, operands->values), reads = {0};
  open_pair_function_at(emitter, line, "line", pair->depth, "depth");
  FOR_EACH (node, nodes) {
    bool in_fours = moves_in_fours(emitter, *node, along);
    bool is_early = (*node)->op == OP_LOAD && (*node)->type == TYPE_REAL && depends_on(*node, along) &&
                    depends_on(*node, line);
    if (reads.count == MAX_EARLY_READS || !(in_fours || is_early)) continue;
    emit_line(emitter, "raw[%d] = %s;", reads.count,
              in_fours ? format_string(context, "%s(%s, count)",
                                       is_16_bit((*node)->tensor->dtype) ? "load_narrow_bits" : "load_four",
                                       address_code(emitter, *node))
                       : four_code(emitter, *node, along));
    PUSH(context, reads, *node);
  }
  fill(emitter, holes, names[side][0], "%d", reads.count);
  fill(emitter, holes, names[side][1], "%s", close_scope(emitter));
  open_pair_function_at(emitter, line, "line", pair->depth, "depth");
  for (int n = 0; n < 4; n++) {
    Rewriter rewriter = at_element(emitter, along, n);
    for (int i = 0; i < reads.count; i++) {
      Dtype dtype = reads.items[i]->tensor->dtype;
      const char *code = is_16_bit(dtype) && moves_in_fours(emitter, reads.items[i], along)
                             ? format_string(context, "widened_at<%s>(raw[%d], %d)", dtype_name(dtype), i, n)
                             : format_string(context, "raw[%d].values[%d]", i, n);
      map_put(context, &rewriter.done, reads.items[i], bind_variable(emitter, code, TYPE_REAL, false));
    }
    for (int i = 0; i < operands->values.count; i++) {
      Node *value = operands->values.items[i];
      if (side == LEFT && pair->bilinear == BILINEAR_DIFFERENCES)
        value = rewrite_with(emitter->graph, value, with_rough_divisions, NULL);
      emit_line(emitter, "made[%d].values[%d] = %s;", i, n, emit_value(emitter, rewrite(&rewriter, value)));
    }
  }
  fill(emitter, holes, names[side][2], "%s", close_scope(emitter));
}

static void fill_epilogue(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;
  open_pair_function_at(emitter, pair->row, "row", pair->column, "column");
  FOR_EACH (store, emitter->kernel->stores) {
    emit_store_of_four(emitter, store, pair->column, just(emitter->context, pair->reducer));
  }
  fill(emitter, holes, "epilogue", "%s", close_scope(emitter));
}

// The terms in one stage of shared memory. The largest tile has few registers left to carry operands in.
static int stage_depth(const PairTile *pair, Dtype real) {
  int bytes = 2 * dtype_size(real) *
              (pair->operands[LEFT].values.count * (pair->block_rows + 4) +
               pair->operands[RIGHT].values.count * (pair->block_columns + 4));
  int depth =
      pair->tile_rows * pair->tile_columns * dtype_size(real) >= 256 ? PAIR_STAGE_TERMS / 2 : PAIR_STAGE_TERMS;
  while (depth * bytes > STATIC_SHARED_BYTES) depth /= 2;
  return depth;
}

void fill_pair_hooks(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;
  // Tensor cores take four terms at a time, wherever those lie.
  if (emitter->kernel->panels) fill(emitter, holes, "left_along_depth", "1");
  if (emitter->kernel->panels) fill(emitter, holes, "right_along_depth", "1");
  fill_pair(emitter, holes, operand_code);
  fill(emitter, holes, "has_whole_stages", "%d", pair->has_whole_stages);
  fill(emitter, holes, "has_tensor_cores", "%d", pair->bilinear != NOT_BILINEAR);
  fill(emitter, holes, "has_rough_roots", "%d",
       pair->bilinear == BILINEAR_SQUARES && emitter->schedule->real == DTYPE_F32);
  fill_side(emitter, holes, LEFT);
  fill_side(emitter, holes, RIGHT);
  open_pair_function_at(emitter, pair->row, "row", pair->column, "column");
  fill_operands(emitter, holes, "fixed_operands", FIXED);
  fill_epilogue(emitter, holes);
  open_pair_function_at(emitter, pair->row, "block.top", pair->column, "block.side");
  emit_line(emitter, "return %s;",
            emitter->kernel->undone ? address_code(emitter, emitter->kernel->undone) : "nullptr");
  fill(emitter, holes, "mark", "%s", close_scope(emitter));
}

const char *write_plain_tile(Emitter *emitter, Holes *holes) {
  Context *context = emitter->context;
  const PairTile *pair = &emitter->kernel->pair;
  fill_pair_hooks(emitter, holes);
  int depth = stage_depth(pair, emitter->schedule->real), unrolled = depth;
  while (unrolled > 1 &&
         unrolled * pair->tile_rows * pair->tile_columns * expression_work(emitter->graph, pair->term) >
             MAX_UNROLLED_WORK)
    unrolled /= 2;
  fill(emitter, holes, "resident_tiles", "%d", resident_tiles(pair));
  fill(emitter, holes, "stage_depth", "%d", depth);
  fill(emitter, holes, "unrolled_terms", "%d", unrolled);
  return instantiate(context, "pair_block.cu pair_hooks.cu pair.cu", holes);
}

const char *write_cuda_pair(Emitter *emitter, Launch *launch) {
  launch->block_size = threads_of_tile(&emitter->kernel->pair);
  launch->tasks = pair_block_count(emitter->graph, emitter->kernel);
  return write_plain_tile(emitter, &(Holes){0});
}
