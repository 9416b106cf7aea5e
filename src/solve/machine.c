#include "solve/machine.h"

#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "base/embedded.h"
#include "base/memory_limit.h"
#include "base/threads.h"
#include "runtime/loader.h"

enum { BLOCK_THREADS = 256, WARP_THREADS = 32, MAX_SUMMING_BLOCKS = 256, MAX_BLOCKS = 1 << 16 };
enum { MAX_CHUNKS = 64, CHUNK_WORK = 1 << 15, LEAST_SHARED_CHUNKS = 3 };

struct Piece {
  struct Piece *next;
  DLDevice device;
  void *memory;
};

void *pool_take(Machine *machine, Pool *pool, DLDevice device, double bytes) {
  struct Piece *piece = bytes < 0x1p56 ? calloc(1, sizeof *piece) : NULL;
  if (!piece)
    fail(machine->context, RICCI_ERROR_MEMORY, "out of memory: the solver needs %.4g GiB", bytes / 0x1p30);
  *piece = (struct Piece){pool->pieces, device, NULL};
  pool->pieces = piece;
  require_ok(machine->context,
             ricci_memory_create(device, (size_t)bytes, &piece->memory, machine->context->error));
  pool->bytes += (size_t)bytes;
  return piece->memory;
}

void pool_release(Pool *pool) {
  while (pool->pieces) {
    struct Piece *piece = pool->pieces;
    pool->pieces = piece->next;
    ricci_memory_destroy(piece->device, piece->memory);
    free(piece);
  }
  pool->bytes = 0;
}

void *pool_upload(Machine *machine, Pool *pool, const void *from, size_t bytes) {
  void *copy = pool_take(machine, pool, machine->device, (double)bytes);
  copy_memory(machine, machine->device, copy, HOST, from, bytes);
  return copy;
}

static void close_machine(void *machine) { pool_release(&((Machine *)machine)->memory); }

void open_machine(Machine *machine, Context *context, DLDevice device, int threads) {
  if (threads < 0) fail(context, RICCI_ERROR_ARGUMENT, "the number of threads is negative");
  *machine = (Machine){.context = context, .device = device, .is_gpu = device.device_type == kDLCUDA};
  Target cpu = cpu_backend.find_target(context, 0, &(ricci_plan_options){.threads = threads});
  machine->threads = cpu.threads;
  machine->vector_bytes = cpu.vector_bytes;
  machine->sums = machine->fetched;
  context_own(context, close_machine, machine);
  if (!machine->is_gpu) return;
  enum { COUNT = SLOT_COUNT + MAX_SUMMING_BLOCKS + 1 };
  machine->sums = ON_DEVICE(machine, &machine->memory, Sums, COUNT);
  machine->partials = machine->sums + SLOT_COUNT;
  machine->finished_blocks = (unsigned *)(machine->partials + MAX_SUMMING_BLOCKS);
  clear_memory(machine, machine->sums, sizeof(Sums) * COUNT);
  wait_for(machine);
}

double machine_memory_bytes(const Machine *machine) {
  if (!machine->is_gpu) return memory_limit(false);
  GpuDescription gpu;
  require_ok(machine->context, cuda_describe(machine->device.device_id, &gpu, machine->context->error));
  return (double)gpu.bytes;
}

void copy_memory(Machine *machine, DLDevice to_device, void *to, DLDevice from_device, const void *from,
                 size_t bytes) {
  ricci_error *error = machine->context->error;
  bool stays = to_device.device_type == kDLCUDA && from_device.device_type == kDLCUDA;
  if (!bytes) return;
  require_ok(machine->context,
             stays ? cuda_move(to_device.device_id, to, from, bytes, machine->stream, error)
                   : ricci_memory_copy(to_device, to, from_device, from, bytes, machine->stream, error));
}

void copy_vector(Machine *machine, double *to, const double *from, int64_t count) {
  copy_memory(machine, machine->device, to, machine->device, from, sizeof *to * (size_t)count);
}

void clear_memory(Machine *machine, void *memory, size_t bytes) {
  if (!machine->is_gpu) memset(memory, 0, bytes);
  if (machine->is_gpu && bytes)
    require_ok(machine->context,
               cuda_clear(machine->device.device_id, memory, bytes, machine->stream, machine->context->error));
}

void wait_for(Machine *machine) {
  if (machine->is_gpu)
    require_ok(machine->context,
               cuda_copy(machine->device.device_id, NULL, NULL, 0, machine->stream, machine->context->error));
}

Sums fetch_sums(Machine *machine, Slot slot) {
  if (machine->is_gpu && !machine->is_fetched)
    copy_memory(machine, HOST, machine->fetched, machine->device, machine->sums, sizeof machine->fetched);
  machine->is_fetched = true;
  return machine->fetched[slot];
}

void stop_if_cancelled(Machine *machine) {
  Watch watch;
  begin_watch(&watch);
  is_cancelled();
  require_ok(machine->context, end_watch(&watch, RICCI_OK, machine->context->error));
}

typedef struct {
  Routine *routine;
  int device;
} Loading;

// Each file of routines is compiled when the first of them is needed.
static void load_on_gpu(Context *context, void *argument) {
  const Loading *loading = argument;
  const EmbeddedFile *file = embedded_kernels;
  const char *definition = format_string(context, "(%s,", loading->routine->name);
  while (!strstr(file->name, "_routines.h") || !strstr(file->text, definition)) file++;
  const char *source = format_string(context, "%s%s%s", embedded_text(embedded_kernels, "routine_prelude.cu"),
                                     embedded_text(embedded_kernels, "routine_common.h"), file->text);
  Launch launch = {.name = loading->routine->name};
  Module module = {.source = source, .launches = {&launch, 1, 1}};
  Target target = cuda_backend.find_target(context, loading->device, &(ricci_plan_options){0});
  require_ok(context, load_module(&cuda_backend, &target, loading->device, &module, context->error));
  loading->routine->on_gpu[loading->device] = launch.entry;
}

static void run_on_gpu(Machine *machine, Routine *routine, Head *head) {
  Context *context = machine->context;
  int device = machine->device.device_id;
  if (!routine->on_gpu[device])
    require_ok(context, run_job(load_on_gpu, &(Loading){routine, device}, context->error));
  int64_t blocks = divide_up(head->count * (routine->has_teams ? WARP_THREADS : 1), BLOCK_THREADS);
  blocks = larger(1, smaller(blocks, head->total ? MAX_SUMMING_BLOCKS : MAX_BLOCKS));
  head->partials = machine->partials;
  head->finished_blocks = machine->finished_blocks;
  machine->is_fetched &= !head->total;
  require_ok(context, cuda_launch(device, routine->on_gpu[device], (unsigned)blocks, BLOCK_THREADS, 0, head,
                                  machine->stream, context->error));
}

typedef struct {
  Loop loop;
  const Head *head;
  int64_t count;
  Sums *sums;
} Chunks;

static void run_chunk(void *argument, int64_t chunk, int worker) {
  (void)worker;
  const Chunks *chunks = argument;
  int64_t items = chunks->head->count;
  chunks->sums[chunk] =
      chunks->loop(chunks->head, items * chunk / chunks->count, items * (chunk + 1) / chunks->count);
}

// The chunks depend on the sizes alone, so that the number of threads never changes a sum.
void run_routine(Machine *machine, Routine *routine, double work, Head *arguments) {
  if (machine->is_gpu) {
    run_on_gpu(machine, routine, arguments);
    return;
  }
  Sums sums[MAX_CHUNKS];
  Chunks chunks = {machine->vector_bytes >= 32 ? routine->wide : routine->plain, arguments, 1, sums};
  int64_t wanted = (int64_t)at_most((double)arguments->count * work / CHUNK_WORK, MAX_CHUNKS);
  if (smaller(wanted, arguments->count) < LEAST_SHARED_CHUNKS) {
    sums[0] = chunks.loop(arguments, 0, arguments->count);
  } else {
    chunks.count = smaller(wanted, arguments->count);
    Watch watch;
    if (machine->is_cancellable) begin_watch(&watch);
    parallel_for(machine->threads, chunks.count, run_chunk, &chunks);
    if (machine->is_cancellable)
      require_ok(machine->context, end_watch(&watch, RICCI_OK, machine->context->error));
  }
  for (int chunk = 1; arguments->total && chunk < chunks.count; chunk++)
    for (int k = 0; k < COUNT_OF(sums->of); k++) sums[0].of[k] += sums[chunk].of[k];
  if (arguments->total) *arguments->total = sums[0];
}
