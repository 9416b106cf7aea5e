// One block of a sweep on tensor cores, and the tiles on their way to it. A thread has two rows, eight apart, and
// 16 columns of each tile.
namespace K(sweep) {
constexpr int THREADS = 2 * $task_rows, STAGES = $stages;
constexpr unsigned RUN_BYTES = 16 * TILE;
typedef float Fragment[32];

// Where a fragment has element n of the thread's four in a group, for one of its rows.
FUNCTION int place_in_fragment(int group, int half, int n) { return 8 * group + n / 2 * 4 + 2 * half + n % 2; }
#define EACH_FOUR UNROLLED for (int group = 0; group < 4; group++) UNROLLED for (int half = 0; half < 2; half++)
#define EACH_IN_FOUR UNROLLED for (int n = 0, at; n < 4 && (at = place_in_fragment(group, half, n), true); n++)

struct Block {
  whole part, low, high, first_lane;
  whole rows[2]; // past the end, the last
  bool has_row[2];
  const Tile *tiles;
  int tiles_taken;
};

FUNCTION Block find_block(const Arguments &a) {
  const unsigned chunks = chunk_count(a), down = (unsigned)(($rows + $task_rows - 1) / $task_rows);
  Block block;
  block.part = blockIdx.x / chunks / down;
  block.low = block.part * $task_columns;
  block.high = s_min_int(block.low + $task_columns, $columns);
  block.first_lane = blockIdx.x % chunks * TILE;
  UNROLLED for (int half = 0; half < 2; half++) {
    const whole row =
        (whole)(blockIdx.x / chunks % down) * $task_rows + threadIdx.x / 32 * 16 + 8 * half + threadIdx.x % 32 / 4;
    block.has_row[half] = row < $rows;
    block.rows[half] = s_min_int(row, $rows - 1);
  }
  block.tiles = (const Tile *)$tiles + blockIdx.x % chunks * tile_count(a) + block.low / TILE;
  block.tiles_taken = (int)((block.high - block.low + TILE - 1) / TILE);
  return block;
}

// Turns count the tiles that have passed, over all attempts. The last warp to leave a stage refills it.
struct Pipeline {
  Tile stages[STAGES];
  unsigned long long arrivals[STAGES];
  unsigned departures[STAGES];

  __device__ __forceinline__ void open() {
    if (threadIdx.x < STAGES) {
      departures[threadIdx.x] = 0;
      prepare_arrival(&arrivals[threadIdx.x]);
    }
    __syncthreads();
  }
  __device__ __forceinline__ void fetch(const Block &block, int tile, unsigned turn) {
    if (tile < block.tiles_taken)
      start_copy(&stages[turn % STAGES], block.tiles + tile, sizeof(Tile), &arrivals[turn % STAGES]);
  }
  __device__ __forceinline__ const Tile &enter(unsigned turn) {
    await_arrival(&arrivals[turn % STAGES], turn / STAGES % 2);
    return stages[turn % STAGES];
  }
  __device__ __forceinline__ void leave(const Block &block, int tile, unsigned turn) {
    __syncwarp();
    if (threadIdx.x % 32 == 0 && atomicInc(&departures[turn % STAGES], THREADS / 32 - 1) == THREADS / 32 - 1)
      fetch(block, tile + STAGES, turn);
    __syncwarp();
  }
};
static_assert(sizeof(Pipeline) <= $shared_bytes, "shared memory is too small");
}
