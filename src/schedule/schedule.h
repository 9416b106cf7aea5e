// From a lowered program to kernels, in the order they run, and the workspace that they share.
#pragma once

#include "schedule/kernel.h"
#include "transform/segments/segments.h"

// How a GPU's tensor cores are driven: by each warp, or by groups of four warps from shared memory.
typedef enum { NO_TENSOR_CORES, WARP_TENSOR_CORES, GROUP_TENSOR_CORES } TensorCores;

typedef struct {
  bool is_gpu;
  int vector_bytes, vector_registers; // of a CPU
  bool multiplies_bfloats;            // two in each lane
  int threads;                        // CPU threads, or GPU multiprocessors
  int architecture;                   // of a GPU, such as 90
  TensorCores tensor_cores;
  double memory_bytes;       // 0 if it is not known
  int shared_bytes;          // that a block of GPU threads can have
  bool (*has_library)(void); // of matrix products. To ask opens it. May be NULL.
  bool deterministic;
} Target;

// The workspace starts with the record of the first subscript that was out of bounds: its site plus 1, and its
// value.
enum { FAULT_RECORD_BYTES = 16 };

// Kernels that run once, or once for each slab of an index. The last slab overlaps the one before it. The slabs
// of a scan are its steps.
typedef struct {
  Kernels kernels;
  Node *start; // stands for the first position of the slab; NULL without slabs
  int64_t extent, slab;
  bool is_scan, is_reverse;
  const Rows *rows;      // of a ragged scan, which has as many steps as the longest
  const Tensor *counter; // if not NULL, the stages that have it are a pass, which runs for each segment
} Stage;

typedef struct {
  Program *program;
  Target target;
  Dtype real;
  Dtype operands; // if it has 16 bits, those of products may be rounded to it
  LIST(Stage) stages;
  Segments segments;
  bool can_fault, has_queues;
  Turn last_turn; // what the first queue waits for in the end
  int64_t workspace_limit;
  size_t workspace_bytes, scratch_offset, scratch_bytes; // the last is for each of `scratch_threads`
  int scratch_threads;
  double state_bytes; // of the scans' tensors, which the limit does not count
  Names recomputed;   // what is computed again for want of room
  bool lacks_room_to_sort;
} Schedule;

// Completes a schedule that has no stages yet. It may raise the limit up to `spare`, and fails if none fits.
Schedule *schedule_program(Schedule blank, double spare);

static inline bool adds_atomically(const Target *target) { return target->is_gpu && !target->deterministic; }

static inline int target_lanes(const Target *target, Dtype real) {
  return target->is_gpu ? 32 : target->vector_bytes / dtype_size(real);
}

// Whether the kernels are right for all totals up to the capacities that they were made for.
bool takes_any_totals(const Schedule *schedule);
