// One block of a sweep on tensor cores. A thread has two rows, eight apart, and 16 columns of each tile.
namespace K(sweep) {
constexpr int THREADS = 2 * $task_rows;
constexpr unsigned ALL = 0xffffffff;
typedef float Fragment[32];

// Where a fragment has element n of the thread's four in a group, for one of its rows.
FUNCTION int place_in_fragment(int group, int half, int n) { return 8 * group + n / 2 * 4 + 2 * half + n % 2; }
#undef EACH_FOUR
#undef EACH_IN_FOUR
#define EACH_FOUR UNROLLED for (int group = 0; group < 4; group++) UNROLLED for (int half = 0; half < 2; half++)
#define EACH_IN_FOUR UNROLLED for (int n = 0, at; n < 4 && (at = place_in_fragment(group, half, n), true); n++)

FUNCTION int own_row(int half) { return threadIdx.x / 32 * 16 + 8 * half + threadIdx.x % 32 / 4; }

// One of the block's barriers, for some of its threads. Warps may reach it at different places in the code.
FUNCTION bool meet_with_any(bool condition, int barrier, int threads) {
  int any;
  asm volatile("{ .reg .pred any; setp.ne.b32 any, %1, 0; barrier.red.or.pred any, %2, %3, any; selp.b32 %0, "
               "1, 0, any; }"
               : "=r"(any)
               : "r"((int)condition), "r"(barrier), "r"(threads)
               : "memory");
  return any;
}

struct Block {
  whole part, top, low, high, first_lane;

  __device__ __forceinline__ Block(const Arguments &a) {
    const unsigned chunks = chunk_count(a), down = (unsigned)(($rows + $task_rows - 1) / $task_rows);
    part = a.block / chunks / down;
    top = (whole)(a.block / chunks % down) * $task_rows;
    low = part * $task_columns;
    high = s_min_int(low + $task_columns, $columns);
    first_lane = a.block % chunks * TILE;
  }
  __device__ __forceinline__ bool has_row(const Arguments &a, int half) const {
    return top + own_row(half) < $rows;
  }
  // Past the end, the last.
  __device__ __forceinline__ whole row(const Arguments &a, int half) const {
    return s_min_int(top + own_row(half), $rows - 1);
  }
};

// Sums over many tiles: a few in registers, and those in float64 in local memory.
struct Totals {
  static constexpr int NARROW_TILES = 32;
  Fragment narrow = {};
  double *wide;

  __device__ __forceinline__ Totals(double (&room)[32 + 1]) : wide(outside_registers(room)) {
    COLD_LOOP for (int n = 0; n < 32; n++) wide[n] = 0;
  }
  __device__ __forceinline__ void widen() {
    UNROLLED for (int n = 0; n < 32; n++) {
      wide[n] += narrow[n];
      narrow[n] = 0;
    }
  }
  __device__ __forceinline__ void add(const Fragment &sums, int tile) {
    UNROLLED for (int n = 0; n < 32; n++) narrow[n] += sums[n];
    if (RARELY((tile + 1) % NARROW_TILES == 0)) widen();
  }
};

FUNCTION float inner_step(const Arguments &a, float left, float right) { $inner_step; }
FUNCTION float lane_step(const Arguments &a, float left, float right, float fixed) { $lane_step; }
FUNCTION void store_lanes(const Arguments &a, whole part, whole row, whole position, int count, Four sums) {
  $store_lanes;
}
}
