// For sm_90: panels arrive by bulk copies. No warp waits for another, so that some prepare their operands while
// others have the cores.
namespace K(pair) {
template <typename Stream> struct Copies {
  struct Shared {
    char slots[SLOTS][SLOT_BYTES];
    unsigned long long filled[SLOTS];
    unsigned left_by[SLOTS]; // warps
  } & shared;
  const Stream stream;
  const int stages;
  int stage = 0, slot = 0, parity = 0;

  __device__ __forceinline__ Copies(char *memory, Stream panels, int count)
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

  __device__ __forceinline__ void leave() {
    stage++;
    if (++slot == SLOTS) slot = 0, parity ^= 1;
  }

  // Gives up the `count` stages that it has left before the last `kept`, one in each lane. The last warp to do
  // so asks for the slot's next panel.
  __device__ __forceinline__ void release(int count, int kept = 0) {
    constexpr unsigned LAST = THREADS / 32 - 1;
    const int lane = threadIdx.x % 32, back = kept + (count == 1 ? 1 : count - lane),
              wanted = stage - back + SLOTS, own = slot - back + (slot < back ? SLOTS : 0);
    if (lane < count && wanted < stages && atomicInc(&shared.left_by[own], LAST) == LAST) copy(wanted, own);
    __syncwarp();
  }
};
}
