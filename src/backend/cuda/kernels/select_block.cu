// A block for each row. Keys that beat the worst that is kept go into a buffer, which is sorted and cut back to
// the ranks whenever it could overflow.
namespace K(selection) {
constexpr int THREADS = $block_size, AT_ONCE = 4, ROOM = $room;
typedef $key_type Key;

struct Buffer {
  Key keys[ROOM];
  whole labels[ROOM];
  int count;

  // A bitonic sort. All threads must call it.
  __device__ __noinline__ void keep_least(int ranks) {
    const int held = count;
    int size = 2;
    while (size < max(held, ranks)) size *= 2;
    for (int at = held + threadIdx.x; at < size; at += THREADS)
      keys[at] = $last_key, labels[at] = LARGEST_WHOLE;
    __syncthreads();
    for (int run = 2; run <= size; run *= 2)
      for (int apart = run / 2; apart > 0; apart /= 2) {
        for (int pair = threadIdx.x; pair < size / 2; pair += THREADS) {
          const int lower = 2 * pair - (pair & (apart - 1)), first = lower & run ? lower + apart : lower,
                    second = first ^ apart;
          const Key x = keys[first], y = keys[second];
          const whole i = labels[first], j = labels[second];
          if (RISING(y, j, x, i)) keys[first] = y, labels[first] = j, keys[second] = x, labels[second] = i;
        }
        __syncthreads();
      }
    if (threadIdx.x == 0) count = ranks;
    __syncthreads();
  }
};
}

extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  using namespace K(selection);
  __shared__ Buffer buffer;
  const $counter unit = blockIdx.x;
  $row;
  const int ranks = (int)$ranks;
  Key worst = $last_key;
  whole worst_label = LARGEST_WHOLE;
  if (threadIdx.x == 0) buffer.count = 0;
  __syncthreads();
  for (whole first = $low; first < $high; first += AT_ONCE * THREADS) {
    Key keys[AT_ONCE];
    whole labels[AT_ONCE];
    UNROLLED for (int n = 0; n < AT_ONCE; n++) {
      const whole position = s_min_int(first + n * THREADS + threadIdx.x, $high - 1);
      $term;
      keys[n] = $key, labels[n] = $label;
    }
    int last = 0;
    UNROLLED for (int n = 0; n < AT_ONCE; n++) {
      if (first + n * THREADS + threadIdx.x >= $high || keys[n] > worst ||
          !RISING(keys[n], labels[n], worst, worst_label))
        continue;
      last = atomicAdd(&buffer.count, 1);
      buffer.keys[last] = keys[n], buffer.labels[last] = labels[n];
    }
    if (!__syncthreads_or(last >= ROOM - AT_ONCE * THREADS)) continue;
    buffer.keep_least(ranks);
    worst = buffer.keys[ranks - 1], worst_label = buffer.labels[ranks - 1];
  }
  buffer.keep_least(ranks);
  for (int rank = threadIdx.x; rank < ranks; rank += THREADS)
    ($keys + $row_offset)[rank] = buffer.keys[rank], ($labels + $row_offset)[rank] = buffer.labels[rank];
}
