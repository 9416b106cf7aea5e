// For sm_90: panels arrive by bulk copies, and each group of four warps multiplies them in the background. No
// barrier joins the two groups, so that one splits its operands while the other has the cores.
namespace K(pair) {
template <typename Stream> struct Pipeline {
  struct Shared {
    char slots[SLOTS][SLOT_BYTES];
    unsigned long long filled[SLOTS], emptied[SLOTS];
  } & shared;
  const Stream stream;
  const int stages;

  __device__ __forceinline__ Pipeline(char *memory, Stream panels, int count)
      : shared(*(Shared *)memory), stream(panels), stages(count) {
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
    const Source source = stream.at(stage);
    start_copy(shared.slots[stage % SLOTS], source.start, source.bytes, &shared.filled[stage % SLOTS]);
  }
  __device__ __forceinline__ void await(int stage) {
    await_arrival(&shared.filled[stage % SLOTS], stage / SLOTS % 2);
  }

  template <int WIDTH, bool IS_TURNED>
  __device__ __forceinline__ void multiply(float (&sums)[WIDTH / 2], Fragments &left, int stage, int part,
                                           bool adds) {
    const auto &right = *(const Panel<WIDTH> *)shared.slots[stage % SLOTS];
    UNROLLED for (int n = 0; n < 2; n++) {
      settle(left.leading[n]);
      if (IS_SPLIT) settle(left.rest[n]);
    }
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED for (int n = 0; n < 2; n++) {
      const int run = 4 * part + 2 * n;
      // The order follows the formula, so that a product has the same bits whichever side gives the rows.
      if (IS_SPLIT) {
        add_product(sums, IS_TURNED ? left.leading[n] : left.rest[n],
                    IS_TURNED ? right.rest[run] : right.leading[run], adds || n);
        add_product(sums, IS_TURNED ? left.rest[n] : left.leading[n],
                    IS_TURNED ? right.leading[run] : right.rest[run], true);
      }
      add_product(sums, left.leading[n], right.leading[run], IS_SPLIT || adds || n);
    }
    end_products();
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
