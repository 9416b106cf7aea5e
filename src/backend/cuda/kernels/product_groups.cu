// For sm_90: panels arrive by bulk copies, and each group of four warps multiplies them in the background. No
// barrier joins the two groups, so that one splits its operands while the other has the cores.
namespace K(pair) {
constexpr int SLOTS = $slots;

FUNCTION void add_product(float (&sums)[SUMS], const unsigned (&left)[4], const Four *right, bool adds) {
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, $adds_number, 0;"
               "wgmma.mma_async.sync.aligned.m64n$panel_columns"
               "k8.f32.tf32.tf32 $product_operands, adds, 1, 1; }"
               : $sum_operands
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),
                 "l"(describe_matrix(right, COLUMNS * sizeof(Four))), "r"((int)adds));
}

struct Pipeline {
  struct Shared {
    Panel slots[SLOTS];
    unsigned long long filled[SLOTS], emptied[SLOTS];
  } & shared;
  const Panel *panels;
  int stages;

  __device__ __forceinline__ Pipeline(char *memory, const Panel *first, int count)
      : shared(*(Shared *)memory), panels(first), stages(count) {
    if (threadIdx.x == 0) {
      UNROLLED for (int slot = 0; slot < SLOTS; slot++) {
        prepare_arrival(&shared.emptied[slot], THREADS / 32);
        prepare_arrival(&shared.filled[slot]);
      }
      UNROLLED for (int stage = 0; stage < SLOTS; stage++) if (stage < stages) copy(stage);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void copy(int stage) {
    start_copy(&shared.slots[stage % SLOTS], panels + stage, sizeof(Panel), &shared.filled[stage % SLOTS]);
  }
  __device__ __forceinline__ void await(int stage) {
    await_arrival(&shared.filled[stage % SLOTS], stage / SLOTS % 2);
  }

  __device__ __forceinline__ void multiply(float (&sums)[SUMS], Fragments &left, int stage, int part,
                                           bool adds) {
    const Panel &right = shared.slots[stage % SLOTS];
    UNROLLED for (int n = 0; n < 2; n++) settle(left.leading[n]), settle(left.rest[n]);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED for (int n = 0; n < 2; n++) {
      const int run = 4 * part + 2 * n;
      // The order follows the formula, so that a product has the same bits whichever side gives the rows.
      add_product(sums, $is_turned ? left.leading[n] : left.rest[n],
                  $is_turned ? right.rest[run] : right.leading[run], adds || n);
      add_product(sums, $is_turned ? left.rest[n] : left.leading[n],
                  $is_turned ? right.leading[run] : right.rest[run], true);
      add_product(sums, left.leading[n], right.leading[run], true);
    }
    end_products();
  }

  __device__ __forceinline__ void await_sums(float (&sums)[SUMS]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" : $sum_operands::"memory");
  }

  // The slot of the stage before has been left by now, so its next panel is asked for.
  __device__ __forceinline__ void release(int stage) {
    if (threadIdx.x % 32 == 0) arrive(&shared.emptied[stage % SLOTS]);
    if (threadIdx.x < 32 && stage > 0 && stage - 1 + SLOTS < stages) {
      await_arrival(&shared.emptied[(stage - 1) % SLOTS], (stage - 1) / SLOTS % 2);
      if (threadIdx.x == 0) copy(stage - 1 + SLOTS);
    }
    __syncwarp();
  }
};
}
