#include "backend/cuda/product.h"

#include <math.h>

#include "backend/cuda/fours.h"
#include "backend/cuda/pair.h"
#include "backend/emit/holes.h"
#include "schedule/work.h"

enum { THREADS = 256, MOST_SLOTS = 4, BARRIER_BYTES = 128, RESERVED_SHARED_BYTES = 1024 };

static void fill_panels(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;
  open_pair_function(emitter);
  fill(emitter, holes, "panels", "%s", address_code(emitter, emitter->kernel->panels));
  fill(emitter, holes, "find_panels", "%s", close_scope(emitter));
  fill(emitter, holes, "panel_columns", "%d", pair->block_columns);
}

const char *write_cuda_panels(Emitter *emitter, Launch *launch) {
  const PairTile *pair = &emitter->kernel->pair;
  Holes holes = {0};
  fill_panels(emitter, &holes);
  fill_batch(emitter, &holes);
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
static void fill_instruction(Emitter *emitter, Holes *holes, int sums) {
  Names numbers = {0}, operands = {0};
  for (int n = 0; n < sums; n++) {
    PUSH(emitter->context, numbers, format_string(emitter->context, "%%%d", n));
    PUSH(emitter->context, operands, format_string(emitter->context, "\"+f\"(sums[%d])", n));
  }
  fill(emitter, holes, "sum_operands", "%s", names_join(emitter->context, &operands));
  fill(emitter, holes, "product_operands", "{%s}, {%%%d, %%%d, %%%d, %%%d}, %%%d",
       names_join(emitter->context, &numbers), sums, sums + 1, sums + 2, sums + 3, sums + 4);
  fill(emitter, holes, "adds_number", "%%%d", sums + 5);
}

const char *write_cuda_product(Emitter *emitter, Launch *launch) {
  const Target *target = &emitter->schedule->target;
  const PairTile *pair = &emitter->kernel->pair;
  const char *const files[] = {
      "pair_hooks.cu", "product_panel.h",
      target->tensor_cores == GROUP_TENSOR_CORES ? "product_groups.cu" : "product_warps.cu", "product.cu"};
  Holes holes = {0};
  fill_pair_hooks(emitter, &holes);
  fill_panels(emitter, &holes);
  fill_instruction(emitter, &holes, pair->block_columns / 2);
  int panel_bytes = 2 * PRODUCT_STAGE_TERMS * pair->block_columns * (int)sizeof(float);
  int resident =
      resident_products(pair) > 1 && target->shared_bytes / 2 > 2 * panel_bytes + RESERVED_SHARED_BYTES ? 2 : 1;
  int slots = (int)smaller(MOST_SLOTS, (target->shared_bytes / resident - RESERVED_SHARED_BYTES) / panel_bytes);
  fill(emitter, &holes, "resident_blocks", "%d", resident);
  fill(emitter, &holes, "slots", "%d", slots);
  fill(emitter, &holes, "has_runs", "%d", pair->longest > PRODUCT_RUN_TERMS);
  fill(emitter, &holes, "has_wide_totals", "%d", pair->longest > MAX_NARROW_TERMS);
  fill(emitter, &holes, "is_turned", "%d", pair->term->args[0] != pair->operands[LEFT].variables.items[0]);
  launch->shared_bytes = slots * panel_bytes + BARRIER_BYTES;
  launch->block_size = THREADS;
  launch->tasks = pair_block_count(emitter->graph, emitter->kernel);
  Text code = {.context = emitter->context};
  for (int i = 0; i < COUNT_OF(files); i++)
    text_add(&code, "%s\n", instantiate(emitter->context, files[i], &holes));
  return text_string(&code);
}
