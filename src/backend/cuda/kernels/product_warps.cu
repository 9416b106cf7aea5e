// For sm_80 and later: all threads copy the panels, and each warp multiplies its rows by them.
namespace K(pair) {
FUNCTION void add_product(float *sums, const unsigned (&left)[4], const float (&right)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(__float_as_uint(right[0])),
        "r"(__float_as_uint(right[1])));
}

template <int COUNT> FUNCTION void await_sums(float (&)[COUNT]) {}

template <typename Stream> struct Pipeline {
  char (*slots)[SLOT_BYTES];
  const Stream stream;
  const int stages;

  __device__ __forceinline__ Pipeline(char *memory, Stream panels, int count)
      : slots((char (*)[SLOT_BYTES])memory), stream(panels), stages(count) {
    UNROLLED for (int stage = 0; stage < SLOTS - 1; stage++) copy(stage);
  }

  __device__ __forceinline__ void copy(int stage) {
    const Source source = stream.at(stage);
    UNROLLED for (int n = 0; n < SLOT_BYTES / sizeof(Four) / THREADS; n++) {
      const unsigned at = (threadIdx.x + n * THREADS) * sizeof(Four);
      if (stage < stages && at < source.bytes)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                         (unsigned)__cvta_generic_to_shared(slots[stage % SLOTS] + at)),
                     "l"(__cvta_generic_to_global((const char *)source.start + at))
                     : "memory");
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  __device__ __forceinline__ void await(int stage) {
    asm volatile("cp.async.wait_group %0;" ::"n"(SLOTS - 2) : "memory");
    __syncthreads();
    copy(stage + SLOTS - 1);
  }

  template <int WIDTH, bool IS_TURNED>
  __device__ __forceinline__ void multiply(float (&sums)[WIDTH / 2], Fragments &left, int stage, int part,
                                           bool adds) {
    const auto &right = *(const Panel<WIDTH> *)slots[stage % SLOTS];
    if (!adds) UNROLLED for (int n = 0; n < WIDTH / 2; n++) sums[n] = 0;
    UNROLLED for (int n = 0; n < 2; n++) UNROLLED for (int eight = 0; eight < WIDTH / 8; eight++) {
      const int run = 4 * part + 2 * n, column = 8 * eight + threadIdx.x % 32 / 4, term = threadIdx.x % 4;
      const float leading[] = {right.leading[run][column].values[term],
                               right.leading[run + 1][column].values[term]};
      const float rest[] = {right.rest[run][column].values[term], right.rest[run + 1][column].values[term]};
      // The order follows the formula, so that a product has the same bits whichever side gives the rows.
      if (IS_SPLIT) {
        add_product(sums + 4 * eight, IS_TURNED ? left.leading[n] : left.rest[n], IS_TURNED ? rest : leading);
        add_product(sums + 4 * eight, IS_TURNED ? left.rest[n] : left.leading[n], IS_TURNED ? leading : rest);
      }
      add_product(sums + 4 * eight, left.leading[n], leading);
    }
  }

  __device__ __forceinline__ void release(int) {}
};
}
