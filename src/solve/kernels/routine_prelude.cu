// Routines on a GPU: see routine_common.h. A block has 256 threads.
typedef int int32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define INLINE static __device__ __forceinline__
#define LANES 32
#define LANE ((int)threadIdx.x % LANES)
#define FOR_LANES(k, from, to) for (int64_t k = (from) + LANE; k < (to); k += LANES)
#define FOR_LANES_SUMMING(k, from, to, ...) FOR_LANES (k, from, to)
#define FOR_FEW_LANES(k, from, to) FOR_LANES (k, from, to)
#define FOR_VECTOR(k, count) for (int k = 0; k < (count); k++)

INLINE void team_sync() { __syncwarp(); }
INLINE double team_sum(double value) {
  for (int apart = LANES / 2; apart; apart /= 2) value += __shfl_xor_sync(0xffffffff, value, apart);
  return value;
}

template <class Sums> INLINE Sums block_sum(Sums own) {
  __shared__ Sums of_warps[8];
  for (int k = 0; k < 4; k++) own.of[k] = team_sum(own.of[k]);
  __syncthreads();
  if (LANE == 0) of_warps[threadIdx.x / LANES] = own;
  __syncthreads();
  for (int k = 0; k < 4; k++) own.of[k] = team_sum(LANE < 8 ? of_warps[LANE].of[k] : 0.0);
  return own;
}

// The last block to finish adds the sums of all, in an order that never changes. There are at most 256.
template <class Head, class Sums> INLINE void grid_sum(const Head &head, Sums own) {
  __shared__ bool is_last;
  own = block_sum(own);
  if (threadIdx.x == 0) {
    head.partials[blockIdx.x] = own;
    __threadfence();
    is_last = atomicInc(head.finished_blocks, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  __threadfence();
  const volatile double *partial = head.partials[threadIdx.x].of;
  for (int k = 0; k < 4; k++) own.of[k] = threadIdx.x < gridDim.x ? partial[k] : 0.0;
  own = block_sum(own);
  if (threadIdx.x == 0) *head.total = own;
}

#define FOR_ITEMS(threads)                                                                                     \
  for (int64_t i = (blockIdx.x * 256LL + threadIdx.x) / (threads); i < a.head.count;                           \
       i += gridDim.x * 256LL / (threads))

#define DEFINE_ROUTINE(Result, name, body, ...)                                                                \
  struct name##_arguments {                                                                                    \
    Head head;                                                                                                 \
    __VA_ARGS__;                                                                                               \
  };                                                                                                           \
  INLINE Result name##_item(const name##_arguments &a, int64_t i);                                             \
  extern "C" __global__ void __launch_bounds__(256)                                                            \
      name(const name##_arguments a){body} INLINE Result name##_item(const name##_arguments &a, int64_t i)

#define ROUTINE(name, ...) DEFINE_ROUTINE(void, name, FOR_ITEMS (1) name##_item(a, i);, __VA_ARGS__)
#define TEAM_ROUTINE(name, ...) DEFINE_ROUTINE(void, name, FOR_ITEMS (LANES) name##_item(a, i);, __VA_ARGS__)
#define SUMMING_LOOP(name)                                                                                     \
  Sums own = {};                                                                                               \
  FOR_ITEMS (1) {                                                                                              \
    const Sums item = name##_item(a, i);                                                                       \
    for (int k = 0; k < 4; k++) own.of[k] += item.of[k];                                                       \
  }                                                                                                            \
  grid_sum(a.head, own);
#define SUMMING(name, ...) DEFINE_ROUTINE(Sums, name, SUMMING_LOOP(name), __VA_ARGS__)
