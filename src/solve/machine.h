// The device that a solver works on: its memory, and the running of routines there.
#pragma once

#include "ir/layout.h"
#include "ricci/ranks.h"
#include "solve/routine.h"

// Where sums are left. They stay on the device, for later routines to read, until the host asks for one.
typedef enum {
  SLOT_COST,
  SLOT_POINT,
  SLOT_STEP,
  SLOT_CURVATURE,
  SLOT_OTHER,
  SLOT_PULL,
  SLOT_CG_DIRECTION,
  SLOT_CG_EVEN,
  SLOT_CG_ODD,
  SLOT_COUNT
} Slot;

// Memory that is released together; all zero is empty.
typedef struct {
  struct Piece *pieces;
  size_t bytes;
} Pool;

typedef struct {
  Context *context; // whose exit a failure takes
  DLDevice device;
  void *stream;
  int threads, vector_bytes; // of the CPU
  bool is_gpu;
  bool is_cancellable; // a routine may be left half done, which an optimiser's may not
  Pool memory;
  Sums *sums, *partials, fetched[SLOT_COUNT];
  unsigned *finished_blocks;
  bool is_fetched;
  struct Handles *handles; // of cuBLAS and cuSOLVER
  ricci_ranks ranks;       // all zero for a process on its own
  void *host_copy;         // of what goes to them from a GPU
  size_t host_copy_bytes;
} Machine;

static const DLDevice HOST = {kDLCPU, 0};

// It is closed when the context is released.
void open_machine(Machine *machine, Context *context, DLDevice device, int threads);
double machine_memory_bytes(const Machine *machine);

// Not zeroed.
void *pool_take(Machine *machine, Pool *pool, DLDevice device, double bytes) __attribute__((returns_nonnull));
void pool_release(Pool *pool);
#define ON_DEVICE(machine, pool, Type, count)                                                                  \
  ((Type *)pool_take(machine, pool, (machine)->device, (double)sizeof(Type) * (double)(count)))
#define ON_HOST(machine, pool, Type, count)                                                                    \
  ((Type *)pool_take(machine, pool, HOST, (double)sizeof(Type) * (double)(count)))
// A copy of host memory on the device.
void *pool_upload(Machine *machine, Pool *pool, const void *from, size_t bytes);

// It waits only if one side is on the host.
void copy_memory(Machine *machine, DLDevice to_device, void *to, DLDevice from_device, const void *from,
                 size_t bytes);
void clear_memory(Machine *machine, void *memory, size_t bytes);
void copy_vector(Machine *machine, double *to, const double *from, int64_t count);
// Until all that was started has ended.
void wait_for(Machine *machine);

// For long work outside routines: fails if the call has been cancelled.
void stop_if_cancelled(Machine *machine);

// `work` is about the number of operations for each item. The arguments start with their head.
void run_routine(Machine *machine, Routine *routine, double work, Head *arguments);
#define RUN_HEAVY(machine, name, items, work, ...)                                                             \
  run_routine(machine, &name##_routine, work,                                                                  \
              &(&(name##_arguments){.head = {.count = items}, __VA_ARGS__})->head)
#define RUN(machine, name, items, ...) RUN_HEAVY(machine, name, items, 1, __VA_ARGS__)
#define RUN_SUMMING(machine, name, items, slot, ...)                                                           \
  run_routine(                                                                                                 \
      machine, &name##_routine, 1,                                                                             \
      &(&(name##_arguments){.head = {.count = items, .total = (machine)->sums + (slot)}, __VA_ARGS__})->head)

// One wait brings all slots to the host.
Sums fetch_sums(Machine *machine, Slot slot);
