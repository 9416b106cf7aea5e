// The packed tiles on their way through shared memory. The last warp to leave a stage refills it.
namespace K(sweep) {
constexpr int STAGES = $stages;
constexpr unsigned RUN_BYTES = 16 * TILE;

// Of a matrix in a tile, from one of its runs on.
FUNCTION unsigned long long describe_run(const void *matrix, int run) {
  return describe_matrix(matrix, RUN_BYTES) + run * RUN_BYTES / 16;
}

struct Pipeline {
  Tile stages[STAGES];
  unsigned long long arrivals[STAGES];
  unsigned departures[STAGES];
  const Tile *tiles;
  volatile int tile_limit;

  __device__ __forceinline__ void fetch(int tile) {
    if (tile < tile_limit)
      start_copy(&stages[tile % STAGES], tiles + tile, sizeof(Tile), &arrivals[tile % STAGES]);
  }
  __device__ __forceinline__ void open(const Tile *first, int count) {
    if (threadIdx.x == 0) {
      tiles = first;
      tile_limit = count;
      COLD_LOOP for (int stage = 0; stage < STAGES; stage++) {
        departures[stage] = 0;
        prepare_arrival(&arrivals[stage]);
        fetch(stage);
      }
    }
    __syncthreads();
  }
  // Frees the memory for other uses.
  __device__ __forceinline__ void close() {
    if (threadIdx.x < STAGES) retire_arrival(&arrivals[threadIdx.x]);
    __syncthreads();
  }
  __device__ __forceinline__ const Tile &enter(unsigned tile) {
    await_arrival(&arrivals[tile % STAGES], tile / STAGES % 2);
    return stages[tile % STAGES];
  }
  // Ends the run, from within a tile, at the first one that no warp can be waiting for yet.
  __device__ __forceinline__ void abandon(int tile) {
    atomicMin((int *)&tile_limit, tile + STAGES + 1);
    __threadfence_block();
  }
  __device__ __forceinline__ void leave(unsigned tile) {
    __syncwarp();
    if (threadIdx.x % 32 == 0 && atomicInc(&departures[tile % STAGES], THREADS / 32 - 1) == THREADS / 32 - 1)
      fetch(tile + STAGES);
    __syncwarp();
  }
};
}
