// The two kernels of a product on tensor cores.
#pragma once

#include "backend/emit/module.h"

// Of the shared memory, what follows the slots of a pipeline.
enum { BARRIER_BYTES = 256 };

// Panels and operands, and the holes that name their instructions.
const char *write_format(Emitter *emitter, Holes *holes);
// The code that reads the operand of a kernel of panels. It also fills the holes for their place.
const char *write_packed_operand(Emitter *emitter, Holes *holes);
const char *write_cuda_panels(Emitter *emitter, Launch *launch);
const char *write_cuda_product(Emitter *emitter, Launch *launch);

// The code that brings panels to the tensor cores, for so many blocks on a multiprocessor. It sizes the launch,
// with `further_bytes` of shared memory after its own.
const char *write_pipeline(Emitter *emitter, Holes *holes, Launch *launch, int resident, int further_bytes);
// How many of those would not slow it down.
int64_t room_beside_pipeline(const Emitter *emitter, int resident);
// Whether the right operand is the first factor as written.
static inline bool is_turned(const PairTile *pair) {
  return pair->term->args[0] != pair->operands[LEFT].variables.items[0];
}
// The panels that such a pipeline holds.
int pipeline_slots(const Emitter *emitter, int resident, int further_bytes);
