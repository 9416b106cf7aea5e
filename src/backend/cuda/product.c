#include "backend/cuda/product.h"

#include <math.h>

#include "backend/cuda/fours.h"
#include "backend/cuda/pair.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"

enum {
  THREADS = 256,
  TERMS_OF_A_THREAD = 16,
  NARROW_RUNS = 64, // so many are added in float32
  LEAST_SLOTS = 3,
  MOST_SLOTS = 6,
  MOST_NESTED_SLOTS = 12,
  PIPELINE_BYTES = 133 << 10,
  RESERVED_SHARED_BYTES = 1024
};

static void fill_panels(Emitter *emitter, Holes *holes) {
  open_pair_function(emitter);
  fill(emitter, holes, "panels", "%s", address_code(emitter, emitter->kernel->panels));
  fill(emitter, holes, "find_panels", "%s", close_scope(emitter));
}

const char *write_format(Emitter *emitter, Holes *holes) {
  static const char *const files[] = {[SPLIT_OPERANDS] = "product_split.h",
                                      [ROUNDED_OPERANDS] = "product_rounded.h",
                                      [WIDE_OPERANDS] = "product_wide.h",
                                      [DIRECTION_OPERANDS] = "directions_panel.h"};
  const PairTile *pair = &emitter->kernel->pair;
  bool is_half = emitter->schedule->operands == DTYPE_F16, is_rounded = pair->format == ROUNDED_OPERANDS;
  fill(emitter, holes, "panel_columns", "%d",
       pair->format == DIRECTION_OPERANDS ? DIRECTION_LINES : pair->block_columns);
  fill(emitter, holes, "stage_terms", "%d", product_stage_terms(pair));
  fill(emitter, holes, "two_in_a_word", "%s", is_half ? "as_halves" : "as_bfloats");
  fill(emitter, holes, "type", "%s", !is_rounded ? "tf32" : is_half ? "f16" : "bf16");
  fill(emitter, holes, "depth", "%s", is_rounded ? "k16" : "k8");
  fill(emitter, holes, "is_wide", "%d", pair->format == WIDE_OPERANDS);
  fill(emitter, holes, "is_squares", "%d", pair->bilinear == BILINEAR_SQUARES);
  fill(emitter, holes, "difference_sign", "%d",
       pair->bilinear == BILINEAR_DIFFERENCES ? difference_sign(pair, pair->term) : 0);
  return format_string(emitter->context, "%s\n%s", instantiate(emitter->context, "product_panel.h", holes),
                       instantiate(emitter->context, files[pair->format], holes));
}

const char *write_packed_operand(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;
  fill_panels(emitter, holes);
  fill_batch(emitter, holes);
  open_pair_function_at(emitter, pair->column, "column", pair->depth, "depth");
  emit_line(emitter, "return %s;", four_code(emitter, pair->operands[RIGHT].values.items[0], pair->depth));
  fill(emitter, holes, "right_four", "%s", close_scope(emitter));
  return instantiate(emitter->context, "product_right.cu", holes);
}

const char *write_cuda_panels(Emitter *emitter, Launch *launch) {
  Holes holes = {0};
  const char *operand = write_packed_operand(emitter, &holes);
  launch->block_size = THREADS;
  launch->tasks = divide_up(llround(tensor_bytes(emitter->kernel->panels->tensor)) /
                                panel_operand_bytes(&emitter->kernel->pair) / TERMS_OF_A_THREAD,
                            THREADS);
  const char *format = write_format(emitter, &holes);
  return format_string(emitter->context, "%s\n%s\n%s", operand, format,
                       instantiate(emitter->context, "product_pack.cu", &holes));
}

// The instruction names each of a thread's sums.
static const char *write_instruction(Emitter *emitter, const Holes *format, int columns) {
  Holes holes = {0};
  Names numbers = {0}, operands = {0};
  int sums = columns / 2;
  for (int n = 0; n < sums; n++) {
    PUSH(emitter->context, numbers, format_string(emitter->context, "%%%d", n));
    PUSH(emitter->context, operands, format_string(emitter->context, "\"+f\"(sums[%d])", n));
  }
  fill(emitter, &holes, "columns", "%d", columns);
  fill(emitter, &holes, "sums", "%s", names_join(emitter->context, &operands));
  fill(emitter, &holes, "operands", "{%s}, {%%%d, %%%d, %%%d, %%%d}, %%%d",
       names_join(emitter->context, &numbers), sums, sums + 1, sums + 2, sums + 3, sums + 4);
  fill(emitter, &holes, "adds_number", "%%%d", sums + 5);
  fill(emitter, &holes, "modifiers", "1, 1%s",
       emitter->kernel->pair.format == ROUNDED_OPERANDS ? format_string(emitter->context, ", %%%d", sums + 6)
                                                        : "");
  FOR_EACH (hole, *format) {
    PUSH(emitter->context, holes, *hole);
  }
  return instantiate(emitter->context, "product_instruction.cu", &holes);
}

static int slot_bytes_of(const Emitter *emitter) {
  const PairTile *pair = &emitter->kernel->pair;
  bool holds_inner = emitter->kernel->kind == KERNEL_NESTED && pair->block_columns < NESTED_TILE;
  return stage_bytes(pair, holds_inner ? NESTED_TILE : pair->block_columns);
}

int64_t room_beside_pipeline(const Emitter *emitter, int resident) {
  return emitter->schedule->target.shared_bytes / resident - RESERVED_SHARED_BYTES -
         (int64_t)LEAST_SLOTS * slot_bytes_of(emitter);
}

int pipeline_slots(const Emitter *emitter, int resident, int further_bytes) {
  // What is left of the shared memory serves as the cache of the left operands.
  int64_t room =
      smaller(emitter->schedule->target.shared_bytes / resident - RESERVED_SHARED_BYTES - further_bytes,
              PIPELINE_BYTES / resident);
  return (int)smaller(emitter->kernel->kind == KERNEL_NESTED ? MOST_NESTED_SLOTS : MOST_SLOTS,
                      room / slot_bytes_of(emitter));
}

const char *write_pipeline(Emitter *emitter, Holes *holes, Launch *launch, int resident, int further_bytes) {
  Context *context = emitter->context;
  const Target *target = &emitter->schedule->target;
  int columns = emitter->kernel->pair.block_columns, slot_bytes = slot_bytes_of(emitter),
      inner = emitter->kernel->kind == KERNEL_NESTED ? NESTED_TILE : columns;
  if (target->shared_bytes / resident < 2 * slot_bytes + RESERVED_SHARED_BYTES) resident = 1;
  int slots = pipeline_slots(emitter, resident, further_bytes);
  fill(emitter, holes, "run_terms", "%d", product_run_terms(&emitter->kernel->pair));
  fill(emitter, holes, "resident_blocks", "%d", resident);
  fill(emitter, holes, "slots", "%d", slots);
  fill(emitter, holes, "slot_bytes", "%d", slot_bytes);
  fill(emitter, holes, "pipeline_bytes", "%d", slots * slot_bytes + BARRIER_BYTES);
  launch->shared_bytes = slots * slot_bytes + BARRIER_BYTES + further_bytes;
  launch->block_size = THREADS;
  launch->tasks = pair_block_count(emitter->graph, emitter->kernel);
  Text code = {.context = context};
  text_add(&code, "%s\n", write_format(emitter, holes));
  text_add(&code, "%s\n", instantiate(context, "product_rows.h", holes));
  bool has_groups = target->tensor_cores == GROUP_TENSOR_CORES;
  if (has_groups) text_add(&code, "%s\n", instantiate(context, "product_copies.cu", holes));
  if (emitter->kernel->pair.format == WIDE_OPERANDS) return text_string(&code);
  if (has_groups) text_add(&code, "%s\n", write_instruction(emitter, holes, columns));
  if (has_groups && inner != columns) text_add(&code, "%s\n", write_instruction(emitter, holes, inner));
  text_add(&code, "%s", instantiate(context, has_groups ? "product_groups.cu" : "product_warps.cu", holes));
  return text_string(&code);
}

static const char *write_wide_product(Emitter *emitter, Launch *launch) {
  Context *context = emitter->context;
  Holes holes = {0};
  const char *tile = write_plain_tile(emitter, &holes);
  fill_panels(emitter, &holes);
  const char *pipeline = write_pipeline(emitter, &holes, launch, resident_products(&emitter->kernel->pair), 0);
  return format_string(context, "%s\n%s\n%s\n%s", tile, instantiate(context, "pair_repairs.cu", &holes),
                       pipeline, instantiate(context, "product_operands.cu bilinear.cu", &holes));
}

const char *write_cuda_product(Emitter *emitter, Launch *launch) {
  Context *context = emitter->context;
  const PairTile *pair = &emitter->kernel->pair;
  if (pair->format == WIDE_OPERANDS) return write_wide_product(emitter, launch);
  Holes holes = {0};
  int64_t run_terms = product_run_terms(pair);
  fill_pair_hooks(emitter, &holes);
  fill_panels(emitter, &holes);
  fill(emitter, &holes, "narrow_runs", "%d", NARROW_RUNS);
  fill(emitter, &holes, "has_runs", "%d", pair->longest > run_terms);
  fill(emitter, &holes, "has_wide_totals", "%d", pair->longest > NARROW_RUNS * run_terms);
  fill(emitter, &holes, "is_turned", "%d", is_turned(pair));
  const char *pipeline = write_pipeline(emitter, &holes, launch, resident_products(pair), 0);
  return format_string(context, "%s\n%s\n%s", instantiate(context, "pair_block.cu pair_hooks.cu", &holes),
                       pipeline,
                       instantiate(context, "product_operands.cu product_results.cu product.cu", &holes));
}
