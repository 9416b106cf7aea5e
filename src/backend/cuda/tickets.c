#include "backend/cuda/tickets.h"

#include <math.h>

#include "backend/emit/skeleton.h"
#include "schedule/analysis/work.h"

// The number of slots that counters share is a prime, so that those of a regular pattern do not meet.
enum { DRAWING_THREADS = 1024, LEAST_ROWS_OF_BLOCK = 2 * DRAWING_THREADS, SHARED_SLOTS = 4093 };
// Within a wave, tickets come in any order. Its sorted rows stay in the cache until their lines are full.
enum { MOST_ROWS_OF_WAVE = 5 << 19 };

const char *write_tickets(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  const Target *target = &emitter->schedule->target;
  Node *ticket = kernel->stores.items[0].value;
  double rows = indices_size(emitter->graph, kernel->indices),
         counters = tensor_elements(kernel->scatter.counts);
  bool is_narrow = fmax(rows, counters) < INT32_MAX;
  const char *counter = is_narrow ? "unsigned" : "unsigned long long";
  int slot_bytes = is_narrow ? 4 : 8;
  bool shares_slots = counters * slot_bytes > target->shared_bytes;
  launch->shared_bytes = shares_slots ? SHARED_SLOTS * (slot_bytes + 4) : (int)counters * slot_bytes;
  launch->block_size = DRAWING_THREADS;
  int64_t waves = larger(1, llround(ceil(rows / MOST_ROWS_OF_WAVE))),
          wave_rows = divide_up(llround(rows), waves);
  int64_t wave_blocks =
      smaller(target->threads * (shares_slots ? 2L : 1L), divide_up(wave_rows, LEAST_ROWS_OF_BLOCK));
  launch->tasks = waves * wave_blocks;

  Holes holes = {0};
  open_scope(emitter);
  emit_unravel(emitter, kernel->indices, "unit", counter);
  emit_line(emitter, "return %s;", emit_value(emitter, element_offset(emitter, ticket->args[0])));
  fill(emitter, &holes, "key", "%s", close_scope(emitter));
  open_scope(emitter);
  emit_unravel(emitter, kernel->indices, "unit", counter);
  give_name(emitter, ticket, "ticket");
  emit_stores(emitter, kernel->stores, "");
  fill(emitter, &holes, "element", "%s", close_scope(emitter));
  fill(emitter, &holes, "counter", "%s", counter);
  fill(emitter, &holes, "counts", "%s", tensor_field(emitter, kernel->scatter.counts));
  fill(emitter, &holes, "units", "%s", emit_count(emitter, kernel->indices));
  fill(emitter, &holes, "wave_rows", "%s", emit_parameter(emitter, wave_rows));
  fill(emitter, &holes, "wave_blocks", "%s", emit_parameter(emitter, wave_blocks));
  fill(emitter, &holes, "block_size", "%d", DRAWING_THREADS);
  fill(emitter, &holes, "shares_slots", "%d", shares_slots);
  fill(emitter, &holes, "slots", "%s",
       shares_slots ? format_string(emitter->context, "%d", SHARED_SLOTS)
                    : emit_parameter(emitter, (int64_t)counters));
  return instantiate(emitter->context, "tickets.cu", &holes);
}
