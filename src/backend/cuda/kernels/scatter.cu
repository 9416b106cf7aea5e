// A block adds its share of the terms into copies of the target in shared memory, and stores their total.
// Neighbouring threads have different copies, and those of one element lie side by side.
namespace K(scatter) {
typedef $element_type Element;
constexpr int COPIES = $copies;

struct Copy {
  Element *first;
  __device__ __forceinline__ Element *operator+(whole offset) const { return first + (int)offset * COPIES; }
};
}

extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  using namespace K(scatter);
  extern __shared__ __align__(128) char memory[];
  Element *const copies = (Element *)memory;
  for (int n = threadIdx.x; n < $elements * COPIES; n += $block_size) copies[n] = $start;
  __syncthreads();
  const Copy own_copy = {copies + threadIdx.x % COPIES};
  COLD_LOOP for ($counter unit = blockIdx.x * $block_size + threadIdx.x; unit < ($counter)$units;
                 unit += gridDim.x * $block_size) {
    $element;
  }
  __syncthreads();
  for (int n = threadIdx.x; n < $elements; n += $block_size) {
    Element total = $start;
    // Each thread starts in another bank.
    HOT_LOOP(8) for (int copy = n; copy < n + COPIES; copy++) {
      const Element other = copies[n * COPIES + copy % COPIES];
      total = $joined;
    }
    $totals[blockIdx.x * $elements + n] = total;
  }
}
