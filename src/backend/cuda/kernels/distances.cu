// A block of squared distances from packed directions, 64 columns at a time. A result that may have lost digits
// is computed again as written. If there are many, the block is left to the next kernel.
namespace K(pair) {
// Each stage has a panel for the upper rows, one for the lower rows, and one for the columns.
struct Stream {
  const real *rows, *columns;
  whole tops[2], side;
  int stages;

  __device__ __forceinline__ Stream(const Arguments &a, const Block &block)
      : tops{block.top, block.top + (block.rows > COLUMNS ? COLUMNS : 0)}, side(block.side),
        stages((int)((block.high - block.low + STAGE_TERMS - 1) / STAGE_TERMS)) {
    const whole *batch = block.batch;
    $find_panels;
    rows = $row_panels, columns = $panels;
  }
  __device__ __forceinline__ Points of_rows(bool is_lower) const {
    return {rows, is_lower ? tops[1] : tops[0], stages};
  }
  __device__ __forceinline__ Points of_columns(int turn) const {
    return {columns, side + turn * COLUMNS, stages};
  }
  __device__ __forceinline__ Source at(int number) const {
    const int turn = number >= 3 * stages, kind = number % 3;
    return {(kind == 2 ? of_columns(turn) : of_rows(kind)).panels + number / 3 - turn * stages, sizeof(Panel)};
  }
};

FUNCTION void multiply(Copies<Stream> &copies, float (&exact)[SUMS], float (&small)[SUMS]) {
  constexpr unsigned RUN = COLUMNS, REST = 2 * PARTS * RUN, SLOT = SLOT_BYTES / sizeof(Four);
  static_assert(SLOTS % 3 == 0, "the panels of a stage lie side by side");
  const unsigned long long slots = describe_matrix(copies.shared.slots, RUN * sizeof(Four));
  // The shuffle tells the compiler that a warp has one value.
  const unsigned own = __shfl_sync(0xffffffff, threadIdx.x / 128, 0);
  COLD_LOOP for (int stage = 0; stage < copies.stream.stages; stage++) {
    const unsigned long long left = moved_on(slots, (copies.slot + own) * SLOT),
                             right = moved_on(slots, (copies.slot + 2) * SLOT);
    UNROLLED for (int panel = 0; panel < 3; panel++) copies.await(), copies.leave();
    begin_products(exact), begin_products(small);
    UNROLLED for (int run = 0; run < 2 * PARTS; run += 2)
        multiply_directions(exact, small, {moved_on(left, run * RUN), moved_on(left, REST + run * RUN)},
                            {moved_on(right, run * RUN), moved_on(right, REST + run * RUN)}, stage || run);
    end_products();
    await_products(exact), await_products(small);
    copies.release(3);
  }
}

// Stores all results, and lists those in doubt.
FUNCTION void finish_turn(const Arguments &a, const Block &block, const Stream &stream, int turn,
                          const float (&exact)[SUMS], const float (&small)[SUMS], Doubts &doubts) {
  const Lengths &of_rows = *stream.of_rows(threadIdx.x / 128).sizes,
                &of_columns = *stream.of_columns(turn).sizes;
  int rows[2];
  float lengths[2], excesses[2];
  UNROLLED for (int half = 0; half < 2; half++) {
    const int row = rows[half] = line_at(row_in_block(half));
    lengths[half] = __ldg(&of_rows.lengths[row % COLUMNS / 4].values[row % 4]);
    excesses[half] = __ldg(&of_rows.excesses[row % COLUMNS / 4].values[row % 4]);
  }
  UNROLLED for (int group = 0; group < COLUMNS / 16; group++) {
    const int four = 4 * group + threadIdx.x % 4, column = turn * COLUMNS + 4 * four;
    const Four other_lengths = load_four(of_columns.lengths[four].values, 4),
               other_excesses = load_four(of_columns.excesses[four].values, 4);
    UNROLLED for (int half = 0; half < 2; half++) {
      if (rows[half] >= block.rows || column >= block.columns) continue;
      Four results;
      bool is_sure = true;
      UNROLLED for (int n = 0; n < 4; n++) {
        const int at = sum_at(half, group, n);
        results.values[n] = distance_between(lengths[half], excesses[half], other_lengths.values[n],
                                             other_excesses.values[n], exact[at], small[at]);
        is_sure &= results.values[n] >= least_sure_distance(lengths[half], block.high - block.low);
      }
      finish(a, block.batch, block.top + rows[half], block.side + column, min(4, block.columns - column),
             results);
      if (RARELY(!is_sure)) doubts.add(rows[half], column);
    }
  }
}
}

extern "C" __global__ void __launch_bounds__(256, 2) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  __shared__ Doubts doubts;
  if (is_spare(a)) return;
  const Block block = find_block(a);
  const Stream stream(a, block);
  const int turns = (block.columns + COLUMNS - 1) / COLUMNS;
  if (threadIdx.x == 0) doubts.count = 0;
  Copies<Stream> copies(memory, stream, 3 * stream.stages * turns);
  COLD_LOOP for (int turn = 0; turn < turns; turn++) {
    float exact[SUMS], small[SUMS];
    multiply(copies, exact, small);
    finish_turn(a, block, stream, turn, exact, small, doubts);
  }
  __syncthreads();
  const bool is_undone = doubts.count > MAX_REPAIRS;
  if (threadIdx.x == 0) *mark_of(a, block) = is_undone;
  if (!is_undone && doubts.count) repair(a, doubts);
}
