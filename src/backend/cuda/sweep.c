#include "backend/cuda/sweep.h"

#include <math.h>

#include "backend/cuda/fours.h"
#include "backend/cuda/sweep_state.h"
#include "backend/emit/holes.h"
#include "backend/emit/sweep_holes.h"
#include "schedule/analysis/work.h"

enum { MAX_EARLY_READS = 2, MAX_STAGES = 4, MAX_SHARED_BYTES = 227 << 10, PIPELINE_BYTES = 128 };

static void add_file(Text *code, const char *file, const Holes *holes) {
  text_add(code, "%s\n", instantiate(code->context, file, holes));
}

// `blocks` is their number for each value of the batch.
static void add_hooks(Emitter *emitter, Launch *launch, int64_t blocks, Holes *holes, Text *code) {
  launch->tasks = blocks * llround(indices_size(emitter->graph, emitter->kernel->indices));
  fill(emitter, holes, "own_blocks", "%s", emit_parameter(emitter, blocks));
  open_batch(emitter, holes);
  fill(emitter, holes, "find_batch", "%s", close_scope(emitter));
  add_file(code, "sweep_hooks.cu", holes);
}

const char *write_cuda_two_sided(Emitter *emitter, Launch *launch) {
  const Sweep *sweep = &emitter->kernel->sweep;
  Holes holes = {0};
  Text code = {.context = emitter->context};
  fill_sweep(emitter, &holes, (Nodes){0});
  fill(emitter, &holes, "is_on_tensor_cores", "0");
  fill(emitter, &holes, "tile_rows", "%d", emitter->kernel->rows_at_once);
  fill(emitter, &holes, "plain_members", "%s", members_code(emitter, sweep->plain));
  int64_t warps = divide_up(known_size(sweep->row), sweep->task_rows) *
                  divide_up(known_size(sweep->column), sweep->task_columns);
  launch->block_size = 128;
  add_hooks(emitter, launch, divide_up(warps, 4), &holes, &code);
  add_file(&code, "two_sided.cu", &holes);
  return text_string(&code);
}

static void open_line(Emitter *emitter, Node *line, Node *along) {
  open_pair_function(emitter);
  bind_leaf(emitter, line, "line", false);
  bind_leaf(emitter, along, "position", false);
}

static void fill_four(Emitter *emitter, Holes *holes, const char *name, Nodes values, Node *line, Node *along) {
  if (!values.count) {
    fill(emitter, holes, name, "return Four{};\n");
    return;
  }
  open_line(emitter, line, along);
  emit_line(emitter, "return %s;", four_code(emitter, values.items[0], along));
  fill(emitter, holes, name, "%s", close_scope(emitter));
}

static void fill_term(Emitter *emitter, Holes *holes, const char *name, const PairTile *pair, Node *term) {
  static const char *const names[] = {[LEFT] = "left", [RIGHT] = "right", [FIXED] = "fixed"};
  open_sweep_function(emitter);
  for (int side = 0; side < SIDES; side++) {
    FOR_EACH (variable, pair->operands[side].variables) {
      bind_leaf(emitter, *variable, names[side], false);
    }
  }
  emit_line(emitter, "return %s;", term ? emit_value(emitter, term) : "1");
  fill(emitter, holes, name, "%s", close_scope(emitter));
}

static void fill_tiles(Emitter *emitter, Holes *holes) {
  const Sweep *sweep = &emitter->kernel->sweep;
  const PairTile *inner = &emitter->kernel->pair, *lanes = &sweep->lanes;
  fill(emitter, holes, "is_on_tensor_cores", "1");
  fill(emitter, holes, "inner_steps", "%d", (int)divide_up(inner->longest, 16));
  fill(emitter, holes, "is_squares", "%d", inner->bilinear == BILINEAR_SQUARES);
  fill(emitter, holes, "difference_sign", "%d", sweep->difference_sign);
  fill(emitter, holes, "has_lanes", "%d", sweep->wide.count);
  fill(emitter, holes, "lanes", "%s", sweep->wide.count ? emit_value(emitter, lanes->column->high) : "1LL");
  fill(emitter, holes, "low", "%s", emit_value(emitter, inner->depth->low));
  fill(emitter, holes, "high", "%s", emit_value(emitter, inner->depth->high));
  fill(emitter, holes, "centres", "%s", tensor_field(emitter, sweep->centres));
  fill(emitter, holes, "centre_count", "%s", emit_parameter(emitter, sweep->centres->shape[1]));
  fill(emitter, holes, "tiles", "%s", tensor_field(emitter, sweep->tiles));
  fill_four(emitter, holes, "inner_left", inner->operands[LEFT].values, sweep->row, inner->depth);
  fill_four(emitter, holes, "inner_right", inner->operands[RIGHT].values, sweep->column, inner->depth);
  fill_four(emitter, holes, "lane_right", lanes->operands[RIGHT].values, sweep->column, lanes->column);
  fill_four(emitter, holes, "lane_fixed", lanes->operands[FIXED].values, sweep->row, lanes->column);
}

// They are under way while a thread waits for its tile.
static Nodes early_reads(Emitter *emitter) {
  const Sweep *sweep = &emitter->kernel->sweep;
  Nodes nodes = outer_nodes(emitter->context, pair_values(emitter, true)), reads = {0};
  FOR_EACH (item, nodes) {
    Node *node = *item;
    if (node->op == OP_LOAD && node->type == TYPE_REAL && depends_on(node, sweep->row) &&
        depends_on(node, sweep->column) && !node->nesting && reads.count < MAX_EARLY_READS)
      PUSH(emitter->context, reads, node);
  }
  return reads;
}

static void fill_reduction(Emitter *emitter, Holes *holes, Nodes reads) {
  const Sweep *sweep = &emitter->kernel->sweep;
  const PairTile *inner = &emitter->kernel->pair;
  const Member *wide = sweep->wide.count ? sweep->wide.items : NULL;
  fill(emitter, holes, "task_rows", "%d", (int)sweep->task_rows);
  fill_term(emitter, holes, "inner_step", inner, inner->term);
  fill_term(emitter, holes, "lane_step", &sweep->lanes, wide ? wide->term : NULL);
  fill_term(emitter, holes, "weight_factor", &sweep->lanes, sweep->weight_factor);
  open_sweep_function(emitter);
  if (wide) {
    bind_leaf(emitter, sweep->part, "part", false);
    bind_leaf(emitter, sweep->lanes.column, "position", false);
    emit_line(emitter, "store_four(%s, count, sums);", address_code(emitter, wide->place));
  }
  fill(emitter, holes, "store_lanes", "%s", close_scope(emitter));
  open_line(emitter, sweep->row, sweep->column);
  for (int i = 0; i < reads.count; i++)
    emit_line(emitter, "fours[%d] = %s;", i, four_code(emitter, reads.items[i], sweep->column));
  fill(emitter, holes, "read_pairs", "%s", close_scope(emitter));
  fill_state(emitter, holes);
}

// What the sweep in float64 keeps in shared memory. The direct one keeps less.
static int widened_bytes(const Kernel *kernel, int tiles) {
  int64_t terms = round_up(kernel->pair.longest, 16), wide = kernel->sweep.wide.count * (int64_t)TENSOR_TILE;
  int64_t column = 2 * (terms + 1 + wide) + kernel->sweep.column_operands.count + 1;
  return (int)(sizeof(float) * (terms * (kernel->sweep.task_rows + 4) + TENSOR_TILE * (2 + tiles * column)));
}

static void add_reduction(Emitter *emitter, Holes *holes, Text *code) {
  add_file(code, "tensor_block.cu tensor_state.cu tensor_pipeline.cu tensor_inner.cu", holes);
  if (emitter->kernel->sweep.wide.count) add_file(code, "tensor_results.cu tensor_lanes.cu", holes);
  add_file(code, "tensor_rows.cu tensor_direct.cu tensor_wide.cu tensor_reduce.cu", holes);
}

static int64_t blocks_of_one_sweep(const Kernel *kernel) {
  const Sweep *sweep = &kernel->sweep;
  int64_t lanes = sweep->wide.count ? known_size(sweep->lanes.column) : 1,
          chunks = divide_up(lanes, TENSOR_TILE);
  if (kernel->kind == KERNEL_TENSOR_CENTRE)
    return (kernel->pair.bilinear == BILINEAR_SQUARES ? kernel->pair.longest : 0) +
           (sweep->difference_sign ? lanes : 0);
  if (kernel->kind == KERNEL_TENSOR_PACK) return divide_up(known_size(sweep->column), TENSOR_TILE) * chunks;
  return divide_up(known_size(sweep->row), sweep->task_rows) * chunks * known_size(sweep->part);
}

const char *write_tensor_sweep(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  const Sweep *sweep = &kernel->sweep;
  int tile_bytes = (int)sweep->tiles->shape[1] * (int)sizeof(float);
  Nodes reads = early_reads(emitter);
  Holes holes = {0};
  Text code = {.context = emitter->context};
  fill_sweep(emitter, &holes, reads);
  fill_tiles(emitter, &holes);
  fill(emitter, &holes, "tile_bytes", "%d", tile_bytes);
  add_hooks(emitter, launch, blocks_of_one_sweep(kernel), &holes, &code);
  add_file(&code, "tensor_tiles.cu", &holes);
  launch->block_size = 256;
  if (kernel->kind == KERNEL_TENSOR_CENTRE) {
    add_file(&code, "tensor_centre.cu", &holes);
  } else if (kernel->kind == KERNEL_TENSOR_PACK) {
    launch->shared_bytes = tile_bytes;
    add_file(&code, "tensor_pack.cu", &holes);
  } else {
    int64_t other_bytes =
        PIPELINE_BYTES + round_up(kernel->pair.longest, 16) * sweep->task_rows * (int)sizeof(float);
    int stages = (int)smaller(MAX_STAGES, (MAX_SHARED_BYTES - other_bytes) / tile_bytes);
    launch->block_size = 2 * (int)sweep->task_rows;
    int wide_tiles = widened_bytes(kernel, 2) <= MAX_SHARED_BYTES ? 2 : 1;
    launch->shared_bytes =
        (int)larger((int64_t)stages * tile_bytes + other_bytes, widened_bytes(kernel, wide_tiles));
    fill(emitter, &holes, "wide_tiles", "%d", wide_tiles);
    fill(emitter, &holes, "stages", "%d", stages);
    fill(emitter, &holes, "shared_bytes", "%d", launch->shared_bytes);
    fill_reduction(emitter, &holes, reads);
    add_reduction(emitter, &holes, &code);
  }
  return text_string(&code);
}
