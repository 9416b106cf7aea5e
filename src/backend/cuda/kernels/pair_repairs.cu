// Results of tensor cores that may have lost digits, and are computed again as written.
namespace K(pair) {
constexpr int MAX_REPAIRS = 256;

struct Doubts {
  unsigned short places[MAX_REPAIRS];
  int count;

  // For four neighbouring results.
  __device__ __forceinline__ void add(int row, int column) {
    const int entry = atomicAdd(&count, 1);
    if (entry < MAX_REPAIRS) places[entry] = (unsigned short)(row * 128 + column);
  }
};

// Where one kernel tells the next that it has left a block undone; NULL if there is only one.
FUNCTION whole *mark_of(const Arguments &a, const Block &block) {
  const whole *batch = block.batch;
  $mark;
}

template <typename Hooks>
FUNCTION real operand_at(const Arguments &a, const Block &block, int line, whole depth) {
  Four raw[Hooks::READS + 1], made;
  Hooks::read(a, block.batch, Hooks::first(block) + line, depth, 1, raw);
  Hooks::make(a, block.batch, Hooks::first(block) + line, depth, 1, raw, &made);
  return made.values[0];
}

// A warp for each listed four: eight threads share the terms of one result.
COLD_FUNCTION void repair(const Arguments a, const Doubts &doubts) {
  const Block block = find_block(a);
  for (int entry = threadIdx.x / 32; entry < doubts.count; entry += THREADS / 32) {
    const int row = doubts.places[entry] / 128, wanted = doubts.places[entry] % 128 + threadIdx.x % 32 / 8;
    const int column = min(wanted, block.columns - 1);
    real fixed[$fixed_count + 1];
    fixed_at(a, block.batch, block.top + row, block.side + column, fixed);
    double total = 0;
    whole low = block.low, high = block.high;
    if ($is_bounded) range_of_row(a, block.batch, block.top + row, &low, &high);
    ROW_LOOP for (whole depth = low + threadIdx.x % 8; depth < high; depth += 8) {
      const real left = operand_at<LeftHooks>(a, block, row, depth),
                 right = operand_at<RightHooks>(a, block, column, depth);
      total += step(a, block.batch, &left, &right, fixed, 0);
    }
    UNROLLED for (int apart = 1; apart < 8; apart *= 2) total += exchange(total, apart);
    const real sum = (real)total;
    if (threadIdx.x % 8 == 0 && column == wanted)
      finish(a, block.batch, block.top + row, block.side + column, 1, Four{{sum, sum, sum, sum}});
  }
}
}
