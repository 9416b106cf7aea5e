// For sm_80 and later: all threads copy the panels, and each warp multiplies its rows by them.
namespace K(pair) {
constexpr int SLOTS = $slots;

FUNCTION void add_product(float *sums, const unsigned (&left)[4], const float (&right)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(__float_as_uint(right[0])),
        "r"(__float_as_uint(right[1])));
}

struct Pipeline {
  Panel *slots;
  const Panel *panels;
  int stages;

  __device__ __forceinline__ Pipeline(char *memory, const Panel *first, int count)
      : slots((Panel *)memory), panels(first), stages(count) {
    UNROLLED for (int stage = 0; stage < SLOTS - 1; stage++) copy(stage);
  }

  __device__ __forceinline__ void copy(int stage) {
    UNROLLED for (int n = 0; n < sizeof(Panel) / sizeof(Four) / THREADS; n++) {
      const int at = threadIdx.x + n * THREADS;
      if (stage < stages)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                         (unsigned)__cvta_generic_to_shared((Four *)&slots[stage % SLOTS] + at)),
                     "l"(__cvta_generic_to_global((const Four *)(panels + stage) + at))
                     : "memory");
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  __device__ __forceinline__ void await(int stage) {
    asm volatile("cp.async.wait_group %0;" ::"n"(SLOTS - 2) : "memory");
    __syncthreads();
    copy(stage + SLOTS - 1);
  }

  __device__ __forceinline__ void multiply(float (&sums)[SUMS], Fragments &left, int stage, int part,
                                           bool adds) {
    const Panel &right = slots[stage % SLOTS];
    if (!adds) UNROLLED for (int n = 0; n < SUMS; n++) sums[n] = 0;
    UNROLLED for (int n = 0; n < 2; n++) UNROLLED for (int eight = 0; eight < COLUMNS / 8; eight++) {
      const int run = 4 * part + 2 * n, column = 8 * eight + threadIdx.x % 32 / 4, term = threadIdx.x % 4;
      const float leading[] = {right.leading[run][column].values[term],
                               right.leading[run + 1][column].values[term]};
      const float rest[] = {right.rest[run][column].values[term], right.rest[run + 1][column].values[term]};
      // The order follows the formula, so that a product has the same bits whichever side gives the rows.
      add_product(sums + 4 * eight, $is_turned ? left.leading[n] : left.rest[n], $is_turned ? rest : leading);
      add_product(sums + 4 * eight, $is_turned ? left.rest[n] : left.leading[n], $is_turned ? leading : rest);
      add_product(sums + 4 * eight, left.leading[n], leading);
    }
  }

  __device__ __forceinline__ void await_sums(float (&)[SUMS]) {}
  __device__ __forceinline__ void release(int) {}
};
}
