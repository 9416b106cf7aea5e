// The inner products of 16-bit operands on sm_90. The cores read the left operands from shared memory too, so
// these take no registers, and all products of a tile run in one go.
namespace K(pair) {
struct InnerProducts {
  // The stages of a tile are then given up all at once, while the products of the next one run.
  static constexpr bool RELEASES_LATE = 2 * TILE_STAGES <= SLOTS;
  unsigned long long lefts; // describes the rows of the thread's four warps

  __device__ __forceinline__ InnerProducts(const Arguments &a, const Block &block, const Rows &rows,
                                           char *memory) {
    const auto runs = (Four(*)[BLOCK_ROWS])memory;
    UNROLLED for (int part = 0; part < FIRST_PARTS + SECOND_PARTS; part++) {
      const Operands left = part < FIRST_PARTS ? make_left<0>(a, block, rows, part)
                                               : make_left<1>(a, block, rows, part - FIRST_PARTS);
      UNROLLED for (int n = 0; n < 4; n++) runs[2 * part + n / 2][row_in_block(n % 2)].values[threadIdx.x % 4] =
          left.fours[0].values[n];
    }
    publish_to_tensor_cores();
    __syncthreads();
    // The shuffle tells the compiler that a warp has one value.
    lefts = describe_matrix(runs[0] + __shfl_sync(0xffffffff, threadIdx.x / 128 * 64, 0), sizeof *runs);
  }

  __device__ __forceinline__ void multiply(const Arguments &, const Block &, const Rows &,
                                           Pipeline<Stream> &pipeline, float (*products)[TILE / 2],
                                           int earlier_stages = 0) const {
    UNROLLED for (int inner = 0; inner < INNERS; inner++) {
      const int parts = inner ? SECOND_PARTS : FIRST_PARTS;
      float(&sums)[TILE / 2] = products[inner];
      UNROLLED for (int part = 0; part < parts; part++) {
        if (part % PARTS == 0) pipeline.await(), order_products();
        asm volatile(SMALL_PRODUCT("k16.f32.$type.$type", "%33, %34, adds, 1, 1, 0, 0")
                     : SMALL_SUMS
                     : "r"((int)(part > 0)),
                       "l"(moved_on(lefts, 2 * (inner * FIRST_PARTS + part) * BLOCK_ROWS)),
                       "l"(pipeline.describe_run<TILE>(part % PARTS * 2)));
        if (part % PARTS == PARTS - 1 || part + 1 == parts) pipeline.leave();
      }
    }
    end_products();
    const int running = earlier_stages + INNER_STAGES, done = pipeline.stage - running;
    if (RELEASES_LATE && done) pipeline.release(min(done, TILE_STAGES), running);
    UNROLLED for (int inner = 0; inner < INNERS; inner++) await_sums(products[inner]);
    if (!RELEASES_LATE) pipeline.release(running);
  }
};
}
