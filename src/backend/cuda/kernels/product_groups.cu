// For sm_90: panels arrive by bulk copies, and each group of four warps multiplies them in the background.
// Neither group ever waits for the other, so that one prepares its operands while the other has the cores.
namespace K(pair) {
template <typename Stream> struct Pipeline {
  struct Shared {
    char slots[SLOTS][SLOT_BYTES];
    unsigned long long filled[SLOTS];
    unsigned left_by[SLOTS]; // warps
  } & shared;
  const Stream stream;
  const int stages;
  int stage = 0, slot = 0, parity = 0;

  __device__ __forceinline__ Pipeline(char *memory, Stream panels, int count)
      : shared(*(Shared *)memory), stream(panels), stages(count) {
    if (threadIdx.x == 0) {
      UNROLLED for (int own = 0; own < SLOTS; own++) {
        shared.left_by[own] = 0;
        prepare_arrival(&shared.filled[own]);
        if (own < stages) copy(own, own);
      }
    }
    __syncthreads();
  }

  __device__ __forceinline__ void copy(int wanted, int into) {
    const Source source = stream.at(wanted);
    start_copy(shared.slots[into], source.start, source.bytes, &shared.filled[into]);
  }
  __device__ __forceinline__ void await() { await_arrival(&shared.filled[slot], parity); }

  template <int WIDTH, bool IS_TURNED>
  __device__ __forceinline__ void multiply(float (&sums)[WIDTH / 2], Fragments &left, int part, bool adds) {
    // Only the low word of a description changes, by a 16th of the bytes.
    const unsigned long long first = describe_matrix(shared.slots, WIDTH * sizeof(Four));
    const unsigned own = (unsigned)first + slot * (SLOT_BYTES / 16);
    UNROLLED for (auto &words : left.words) settle(words);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    left.each_product<IS_TURNED>(part, [&](const unsigned(&words)[4], int run) {
      add_product(sums, words, first >> 32 << 32 | (own + run * WIDTH), adds);
      adds = true;
    });
    end_products();
  }

  // The last warp to leave a slot asks for its next panel.
  __device__ __forceinline__ void release() {
    constexpr unsigned LAST = THREADS / 32 - 1;
    if (threadIdx.x % 32 == 0 && stage + SLOTS < stages && atomicInc(&shared.left_by[slot], LAST) == LAST)
      copy(stage + SLOTS, slot);
    __syncwarp();
    stage++;
    if (++slot == SLOTS) slot = 0, parity ^= 1;
  }
};
}
