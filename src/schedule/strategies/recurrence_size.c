// How a recurrence lies on a device: the threads that hold its weights, and the memory of its chains.
#include <math.h>

#include "schedule/analysis/work.h"
#include "schedule/scans.h"

// A step this wide keeps a core busy by itself, and other chains would only crowd its cache.
enum { CPU_WIDE_STEP = 128 };
enum { CPU_SLOTS = 32, CPU_LOCAL_BYTES = 1 << 20, LOCAL_ALIGNMENT = 64 };
enum {
  WARP = 32,
  SCHEDULERS = 4,
  REGISTERS_OF_A_LANE = 512, // in one scheduler, for all its warps
  MAX_REGISTERS = 248,
  WORKING_REGISTERS = 32, // beside the weights
  MAX_THREADS = 1024,
  MAX_CLUSTER = 8,
  MAP_THREADS = 128,
  MAX_SLOTS = 4,
  MAX_READ_PARTS = 16,
  STREAMING_THREADS = 384,
  STREAMING_SLOTS = 8
};

static int64_t widest_map(const Scheduler *scheduler, const Recurrence *recurrence) {
  double widest = 1;
  FOR_EACH (phase, recurrence->phases) {
    widest = fmax(widest, indices_size(scheduler->graph, (*phase)->indices));
  }
  return (int64_t)fmin(widest, INT32_MAX);
}

static bool has_products(const Recurrence *recurrence) {
  FOR_EACH (phase, recurrence->phases) {
    if ((*phase)->product) return true;
  }
  return false;
}

static void lay_out_locals(Recurrence *recurrence, int64_t alignment) {
  recurrence->local_bytes = 0;
  FOR_EACH (item, recurrence->locals) {
    Local *local = *item;
    if (!local->is_read) continue;
    local->offset = recurrence->local_bytes;
    local->bytes = round_up(local->elements * dtype_size(local->now->dtype), alignment);
    recurrence->local_bytes += local->bytes * (local->is_double ? 2 : 1);
  }
  recurrence->local_bytes = larger(recurrence->local_bytes, alignment);
}

static bool size_for_cpu(const Scheduler *scheduler, Recurrence *recurrence, size_t *scratch_bytes) {
  int64_t panel = (int64_t)cpu_panel_vectors(scheduler->target->vector_registers) *
                  target_lanes(scheduler->target, scheduler->schedule->real);
  int64_t weights = 0;
  FOR_EACH (phase, recurrence->phases) {
    StepProduct *product = (*phase)->product;
    if (!product) continue;
    product->results->elements = round_up(product->row_count, panel);
    weights += product->results->elements * product->depth * dtype_size(scheduler->schedule->real);
  }
  lay_out_locals(recurrence, LOCAL_ALIGNMENT);
  // An odd number of lines, so that the chains fall into different cache sets.
  recurrence->local_bytes |= LOCAL_ALIGNMENT;
  recurrence->slots = (int)smaller(CPU_SLOTS, CPU_LOCAL_BYTES / recurrence->local_bytes);
  if (!weights && widest_map(scheduler, recurrence) >= CPU_WIDE_STEP)
    recurrence->slots = (int)smaller(1, recurrence->slots);
  *scratch_bytes = (size_t)(weights + recurrence->slots * recurrence->local_bytes);
  return recurrence->slots > 0 && (double)*scratch_bytes <= scheduler->room / 2;
}

// Chooses the tile that takes the fewest cycles, and returns them; infinity if none fits the threads.
static double choose_tile(StepProduct *product, int threads, int cluster, int registers, int words) {
  double least = INFINITY;
  for (int rows = 1; rows <= 8; rows *= 2) {
    for (int split = 1, shuffles = 0; split <= WARP; split *= 2, shuffles++) {
      int64_t terms = round_up(divide_up(product->depth, split), 4);
      int64_t warps = divide_up(divide_up(product->row_count, (int64_t)rows * cluster) * split, WARP);
      if (warps * WARP > threads || rows * terms * words > registers || terms > BLOCK_TERMS) continue;
      int64_t instructions = rows * terms * words + terms / 4 + 2L * rows;
      double issuing = (double)(divide_up(warps, SCHEDULERS) * instructions);
      double reading = (double)(warps * terms * words), waiting = 4.0 * (double)terms;
      double cycles = fmax(issuing, fmax(reading, waiting)) + 30 * shuffles;
      if (cycles >= least) continue;
      least = cycles;
      product->tile_rows = rows;
      product->tile_terms = (int)terms;
      product->split = split;
    }
  }
  return least;
}

// Each product gets registers in proportion to its weights.
static double choose_tiles(const Scheduler *scheduler, const Recurrence *recurrence, int threads) {
  int warps = (int)divide_up((threads + recurrence->map_threads) / WARP, SCHEDULERS);
  int64_t registers = smaller(MAX_REGISTERS, (int64_t)REGISTERS_OF_A_LANE / warps / 8 * 8) - WORKING_REGISTERS;
  double weights = 0, cycles = 0;
  for (int pass = 0; pass < 2; pass++) {
    FOR_EACH (phase, recurrence->phases) {
      StepProduct *product = (*phase)->product;
      if (!product) continue;
      double own = (double)product->row_count * (double)product->depth;
      weights += pass ? 0 : own;
      if (pass)
        cycles += choose_tile(product, threads, recurrence->cluster, (int)((double)registers * own / weights),
                              dtype_size(scheduler->schedule->real) / 4);
    }
  }
  return cycles;
}

// Takes the smallest cluster whose registers hold the weights.
static bool hold_weights(const Scheduler *scheduler, Recurrence *recurrence, int max_cluster) {
  for (recurrence->cluster = 1; recurrence->cluster <= max_cluster; recurrence->cluster *= 2) {
    double least = INFINITY;
    for (int threads = WARP; threads + recurrence->map_threads <= MAX_THREADS; threads += WARP) {
      double cycles = choose_tiles(scheduler, recurrence, threads);
      if (cycles < least) recurrence->product_threads = threads;
      least = fmin(least, cycles);
    }
    if (isfinite(least)) return isfinite(choose_tiles(scheduler, recurrence, recurrence->product_threads));
  }
  return false;
}

static void stream_weights(Recurrence *recurrence, int cluster) {
  recurrence->streams_weights = true;
  recurrence->cluster = cluster;
  recurrence->product_threads = STREAMING_THREADS;
  FOR_EACH (phase, recurrence->phases) {
    StepProduct *product = (*phase)->product;
    if (!product) continue;
    product->tile_rows = 4;
    product->split = 8;
    product->tile_terms = (int)round_up(divide_up(product->depth, product->split), 4);
  }
}

// Each shuffle that adds up a tile waits for the one before. A map that reads only a few parts does it sooner.
static void leave_parts(const Scheduler *scheduler, const Recurrence *recurrence, StepProduct *product) {
  int64_t reads = product->split * divide_up(product->row_count, widest_map(scheduler, recurrence));
  if (recurrence->cluster > 1 || recurrence->streams_weights || product->tile_rows != 4 ||
      reads > MAX_READ_PARTS)
    return;
  product->results->parts = product->split;
  // The parts start in different banks.
  product->results->elements =
      product->split * (round_up(product->row_count, WARP) + larger(4, WARP / product->split));
}

static void place_products(const Scheduler *scheduler, Recurrence *recurrence) {
  int max_cluster = scheduler->target->architecture >= 90 ? MAX_CLUSTER : 1;
  if (!hold_weights(scheduler, recurrence, max_cluster)) stream_weights(recurrence, max_cluster);
  FOR_EACH (phase, recurrence->phases) {
    StepProduct *product = (*phase)->product;
    if (!product) continue;
    product->vector->elements =
        larger(product->vector->elements, (int64_t)product->tile_terms * product->split);
    // One block of a cluster may be a step ahead of another.
    product->results->is_double = recurrence->cluster > 1;
    leave_parts(scheduler, recurrence, product);
  }
  // A second chain costs less than the first, but a team that has only one ends sooner.
  bool is_crowded = 2 * recurrence->chains * recurrence->cluster > scheduler->target->threads;
  int64_t prefetched =
      (int64_t)MAX_PREFETCH_ROUNDS * recurrence->map_threads / widest_map(scheduler, recurrence);
  recurrence->slots = recurrence->streams_weights
                          ? STREAMING_SLOTS / (dtype_size(scheduler->schedule->real) / 4)
                      : is_crowded ? (int)larger(1, smaller(MAX_SLOTS, prefetched))
                                   : 1;
}

static bool size_for_gpu(const Scheduler *scheduler, Recurrence *recurrence) {
  int64_t widest = widest_map(scheduler, recurrence);
  recurrence->cluster = 1;
  if (has_products(recurrence)) {
    recurrence->map_threads = (int)smaller(MAP_THREADS, round_up(widest, WARP));
    place_products(scheduler, recurrence);
  } else {
    recurrence->map_threads = (int)smaller(MAX_THREADS / 2, round_up(larger(widest, 2L * WARP), WARP));
    recurrence->slots = (int)larger(1, recurrence->map_threads / widest);
  }
  lay_out_locals(recurrence, has_products(recurrence) ? 16 : 8);
  int64_t room = (scheduler->target->architecture >= 80 ? 96 : 48) << 10;
  recurrence->slots = (int)smaller(recurrence->slots, room / (recurrence->local_bytes + CHAIN_RECORD_BYTES));
  return recurrence->slots > 0;
}

bool size_recurrence(const Scheduler *scheduler, Recurrence *recurrence, size_t *scratch_bytes) {
  if (widest_map(scheduler, recurrence) > 1 << 24) return false;
  return scheduler->target->is_gpu ? size_for_gpu(scheduler, recurrence)
                                   : size_for_cpu(scheduler, recurrence, scratch_bytes);
}
