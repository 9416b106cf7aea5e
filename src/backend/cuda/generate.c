#include "backend/cuda/generate.h"

#include <math.h>

#include "backend/emit/holes.h"
#include "schedule/work.h"

enum { STATIC_SHARED_BYTES = 48 << 10, MAX_UNROLLED_WORK = 2048 };

static void set_blocks(Emitter *emitter, Launch *launch, double blocks) {
  if (blocks > INT32_MAX) fail(emitter->context, RICCI_ERROR_ARGUMENT, "the call has too many elements for one GPU launch");
  launch->tasks = llround(blocks);
}

// A thread, or a group of them, for each value of the indices. Opens the scope in which they are bound.
static void begin_units(Emitter *emitter, Holes *holes, Launch *launch, Nodes indices, int block_size) {
  double units = indices_size(emitter->graph, indices), threads = units * emitter->kernel->group;
  // Dividing 64-bit integers is slow.
  const char *counter = threads < INT32_MAX ? "unsigned" : "whole";
  launch->block_size = block_size;
  set_blocks(emitter, launch, ceil(threads / block_size));
  open_scope(emitter);
  emit_unravel(emitter, indices, "unit", counter);
  fill(emitter, holes, "block_size", "%d", block_size);
  fill(emitter, holes, "counter", "%s", counter);
  fill(emitter, holes, "units", "%s", emit_parameter(emitter, llround(units)));
}

static const char *write_map(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  bool one_thread = kernel->collides && emitter->schedule->target.deterministic;
  Nodes serial = nodes_without(emitter->context, one_thread ? kernel->indices : (Nodes){0}, NULL);
  FOR_EACH(index, kernel->serial) { PUSH(emitter->context, serial, *index); }
  begin_units(emitter, &holes, launch, one_thread ? (Nodes){0} : kernel->indices, kernel->rows_at_once > 1 ? 128 : 256);
  emit_in_loops(emitter, serial, kernel->group > 1 ? "if (stores) " : "");
  fill(emitter, &holes, "element", "%s", close_scope(emitter));
  fill(emitter, &holes, "group", "%d", kernel->group);
  return instantiate(emitter->context, "map.cu", &holes);
}

static const char *write_selection(Emitter *emitter, Launch *launch) {
  Holes holes = {0};
  begin_units(emitter, &holes, launch, emitter->kernel->indices, 128);
  fill_selection_row(emitter, &holes, false);
  open_scope(emitter);
  bind_leaf(emitter, emitter->kernel->selection.index, "position", false);
  fill_selection_key(emitter, &holes, false);
  fill(emitter, &holes, "term", "%s", close_scope(emitter));
  fill(emitter, &holes, "row", "%s", close_scope(emitter));
  const char *heap = instantiate(emitter->context, "heap.h", &holes);
  return format_string(emitter->context, "%s\n%s", heap, instantiate(emitter->context, "select.cu", &holes));
}

static const char *operand_code(Emitter *emitter, int side, int number, int step) {
  (void)step;
  return format_string(emitter->context, "%s[%d]", side == LEFT ? "left" : side == RIGHT ? "right" : "fixed", number);
}

static void open_with(Emitter *emitter, Node *first, const char *first_name, Node *second, const char *second_name) {
  open_pair_function(emitter);
  bind_leaf(emitter, first, first_name, false);
  bind_leaf(emitter, second, second_name, false);
}

// The terms in one stage of shared memory. The largest tile has few registers left to carry operands in.
static int stage_depth(const PairTile *pair, Dtype real) {
  int bytes = 2 * dtype_size(real) * (pair->operands[LEFT].values.count * (pair->block_rows + 4) + pair->operands[RIGHT].values.count * (pair->block_columns + 4));
  int depth = pair->tile_rows * pair->tile_columns * dtype_size(real) >= 256 ? 8 : 16;
  while (depth * bytes > STATIC_SHARED_BYTES) depth /= 2;
  return depth;
}

static const char *write_pair(Emitter *emitter, Launch *launch) {
  const PairTile *pair = &emitter->kernel->pair;
  Holes holes = {0};
  fill_pair(emitter, &holes, operand_code);
  int depth = stage_depth(pair, emitter->schedule->real), unrolled = depth;
  while (unrolled > 1 && unrolled * pair->tile_rows * pair->tile_columns * expression_work(emitter->graph, pair->term) > MAX_UNROLLED_WORK) unrolled /= 2;
  fill(emitter, &holes, "stage_depth", "%d", depth);
  fill(emitter, &holes, "unrolled_terms", "%d", unrolled);
  open_with(emitter, pair->row, "row", pair->depth, "depth");
  fill_operands(emitter, &holes, "left_operands", LEFT);
  open_with(emitter, pair->column, "column", pair->depth, "depth");
  fill_operands(emitter, &holes, "right_operands", RIGHT);
  open_with(emitter, pair->row, "row", pair->column, "column");
  fill_operands(emitter, &holes, "fixed_operands", FIXED);
  open_with(emitter, pair->row, "row", pair->column, "column");
  fill_epilogue(emitter, &holes);
  launch->block_size = 256;
  set_blocks(emitter, launch, indices_size(emitter->graph, emitter->kernel->indices) * (double)divide_up(known_size(pair->row), pair->block_rows) *
                                  (double)divide_up(known_size(pair->column), pair->block_columns));
  return instantiate(emitter->context, "pair.cu", &holes);
}

static const char *write_kernel(Emitter *emitter, Launch *launch) {
  KernelKind kind = emitter->kernel->kind;
  return (kind == KERNEL_PAIR ? write_pair : kind == KERNEL_SELECT ? write_selection : write_map)(emitter, launch);
}

Module generate_cuda_module(const Schedule *schedule) {
  Context *context = schedule->program->graph->context;
  const char *prelude = instantiate(context, "cuda_prelude.h", &(Holes){0});
  return write_module(schedule, format_string(context, "%s%s", prelude, instantiate(context, "scalar.h", &(Holes){0})), write_kernel);
}
