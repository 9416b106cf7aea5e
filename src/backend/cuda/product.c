#include "backend/cuda/product.h"

#include <math.h>

#include "backend/cuda/fours.h"
#include "backend/cuda/pair.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

enum {
  THREADS = 256,
  MOST_SLOTS = 6,
  PIPELINE_BYTES = 128 << 10,
  BARRIER_BYTES = 128,
  RESERVED_SHARED_BYTES = 1024
};

static void fill_panels(Emitter *emitter, Holes *holes) {
  open_pair_function(emitter);
  fill(emitter, holes, "panels", "%s", address_code(emitter, emitter->kernel->panels));
  fill(emitter, holes, "find_panels", "%s", close_scope(emitter));
}

const char *write_cuda_panels(Emitter *emitter, Launch *launch) {
  const PairTile *pair = &emitter->kernel->pair;
  Holes holes = {0};
  fill_panels(emitter, &holes);
  fill_batch(emitter, &holes);
  fill(emitter, &holes, "panel_columns", "%d", pair->block_columns);
  fill(emitter, &holes, "is_split", "%d", !emitter->schedule->rounds_operands);
  open_pair_function_at(emitter, pair->column, "column", pair->depth, "depth");
  emit_line(emitter, "return %s;", four_code(emitter, pair->operands[RIGHT].values.items[0], pair->depth));
  fill(emitter, &holes, "right_four", "%s", close_scope(emitter));
  launch->block_size = THREADS;
  // Each thread stores two parts of half a stage.
  launch->tasks =
      divide_up(llround(tensor_elements(emitter->kernel->panels->tensor)) / PRODUCT_STAGE_TERMS, THREADS);
  return format_string(emitter->context, "%s\n%s", instantiate(emitter->context, "product_panel.h", &holes),
                       instantiate(emitter->context, "product_pack.cu", &holes));
}

// The instruction names each of a thread's sums.
static const char *write_instruction(Emitter *emitter, int columns) {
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
  return instantiate(emitter->context, "product_instruction.cu", &holes);
}

const char *write_pipeline(Emitter *emitter, Holes *holes, Launch *launch, int resident) {
  Context *context = emitter->context;
  const Target *target = &emitter->schedule->target;
  int columns = emitter->kernel->pair.block_columns,
      inner = emitter->kernel->kind == KERNEL_NESTED ? NESTED_TILE : columns;
  int slot_bytes = 2 * PRODUCT_STAGE_TERMS * (int)larger(columns, inner) * (int)sizeof(float);
  if (target->shared_bytes / resident < 2 * slot_bytes + RESERVED_SHARED_BYTES) resident = 1;
  // What is left of the shared memory serves as the cache of the left operands.
  int64_t room = smaller(target->shared_bytes / resident - RESERVED_SHARED_BYTES, PIPELINE_BYTES);
  int slots = (int)smaller(resident > 1 ? MOST_SLOTS / 2 : MOST_SLOTS, room / slot_bytes);
  fill(emitter, holes, "panel_columns", "%d", columns);
  fill(emitter, holes, "is_split", "%d", !emitter->schedule->rounds_operands);
  fill(emitter, holes, "resident_blocks", "%d", resident);
  fill(emitter, holes, "slots", "%d", slots);
  fill(emitter, holes, "slot_bytes", "%d", slot_bytes);
  launch->shared_bytes = slots * slot_bytes + BARRIER_BYTES;
  launch->block_size = THREADS;
  launch->tasks = pair_block_count(emitter->graph, emitter->kernel);
  Text code = {.context = context};
  text_add(&code, "%s\n%s\n", instantiate(context, "product_panel.h", holes),
           instantiate(context, "product_rows.h", holes));
  bool has_groups = target->tensor_cores == GROUP_TENSOR_CORES;
  if (has_groups) text_add(&code, "%s\n", write_instruction(emitter, columns));
  if (has_groups && inner != columns) text_add(&code, "%s\n", write_instruction(emitter, inner));
  text_add(&code, "%s", instantiate(context, has_groups ? "product_groups.cu" : "product_warps.cu", holes));
  return text_string(&code);
}

const char *write_cuda_product(Emitter *emitter, Launch *launch) {
  Context *context = emitter->context;
  const PairTile *pair = &emitter->kernel->pair;
  Holes holes = {0};
  fill_pair_hooks(emitter, &holes);
  fill_panels(emitter, &holes);
  fill(emitter, &holes, "has_runs", "%d", pair->longest > PRODUCT_RUN_TERMS);
  fill(emitter, &holes, "has_wide_totals", "%d", pair->longest > MAX_NARROW_TERMS);
  fill(emitter, &holes, "is_turned", "%d", is_turned(pair));
  const char *pipeline = write_pipeline(emitter, &holes, launch, resident_products(pair));
  return format_string(context, "%s\n%s\n%s\n%s", instantiate(context, "pair_block.cu", &holes),
                       instantiate(context, "pair_hooks.cu", &holes), pipeline,
                       instantiate(context, "product.cu", &holes));
}
