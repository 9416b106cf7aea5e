#include "backend/cuda/distances.h"

#include <math.h>

#include "backend/cuda/fours.h"
#include "backend/cuda/pair.h"
#include "backend/cuda/product.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

// Four stages of three panels leave room for a second block.
enum { SLOTS = 12 };
enum { PACKING_THREADS = 128, PACKED_LINES = 8 };

const char *write_cuda_directions(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  const char *operand = write_packed_operand(emitter, &holes), *format = write_format(emitter, &holes);
  fill(emitter, &holes, "packing_threads", "%d", PACKING_THREADS);
  fill(emitter, &holes, "packed_lines", "%d", PACKED_LINES);
  launch->block_size = PACKING_THREADS;
  launch->tasks = llround(indices_size(emitter->graph, kernel->indices)) *
                  round_up(known_size(kernel->pair.column), DIRECTION_LINES) / PACKED_LINES;
  return format_string(emitter->context, "%s\n%s\n%s", operand, format,
                       instantiate(emitter->context, "directions_pack.cu", &holes));
}

const char *write_cuda_distances(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  int slot_bytes = stage_bytes(&kernel->pair, DIRECTION_LINES);
  Holes holes = {0};
  fill_pair_hooks(emitter, &holes);
  open_pair_function(emitter);
  fill(emitter, &holes, "row_panels", "%s", address_code(emitter, kernel->row_panels));
  fill(emitter, &holes, "panels", "%s", address_code(emitter, kernel->panels));
  fill(emitter, &holes, "find_panels", "%s", close_scope(emitter));
  fill(emitter, &holes, "run_terms", "%d", MAX_DIRECTION_TERMS);
  fill(emitter, &holes, "slots", "%d", SLOTS);
  fill(emitter, &holes, "slot_bytes", "%d", slot_bytes);
  launch->shared_bytes = SLOTS * slot_bytes + BARRIER_BYTES;
  launch->block_size = threads_of_tile(&kernel->pair);
  launch->tasks = pair_block_count(emitter->graph, kernel);
  const char *format = write_format(emitter, &holes);
  return format_string(
      emitter->context, "%s\n%s", format,
      instantiate(emitter->context,
                  "pair_block.cu pair_hooks.cu pair_repairs.cu product_rows.h product_copies.cu distances.cu",
                  &holes));
}
