// A thread for each row. Most keys are turned away, several at a time, by comparison with the worst that is
// kept.
namespace K(selection) {
constexpr int AT_ONCE = 8;
typedef $key_type Key;

// A few ranks are kept in order, in registers; more go into a heap in the result's memory.
struct Best {
#if $ranks_in_registers
  Key kept[$ranks_in_registers];
  whole kept_labels[$ranks_in_registers];
  __device__ __forceinline__ void clear(Key *, whole *, whole) {
    UNROLLED for (int r = 0; r < $ranks_in_registers; r++) kept[r] = $last_key, kept_labels[r] = LARGEST_WHOLE;
  }
  __device__ __forceinline__ Key offer(Key *, whole *, whole, Key key, whole label) {
    bool moves = false;
    UNROLLED for (int r = 0; r < $ranks_in_registers; r++) {
      const Key held = kept[r];
      const whole held_label = kept_labels[r];
      moves |= (key < held) | ((held != held) & (key == key)) |
               (((key == held) | ((key != key) & (held != held))) & (label < held_label));
      kept[r] = moves ? key : held, kept_labels[r] = moves ? label : held_label;
      key = moves ? held : key, label = moves ? held_label : label;
    }
    return kept[$ranks_in_registers - 1];
  }
  __device__ __forceinline__ void deliver(Key *keys, whole *labels, whole) {
    UNROLLED for (int r = 0; r < $ranks_in_registers; r++) keys[r] = kept[r], labels[r] = kept_labels[r];
  }
#else
  FUNCTION void clear(Key *keys, whole *labels, whole ranks) { K(heap_clear)(keys, labels, ranks); }
  FUNCTION Key offer(Key *keys, whole *labels, whole ranks, Key key, whole label) {
    return K(heap_offer)(keys, labels, ranks, key, label);
  }
  FUNCTION void deliver(Key *keys, whole *labels, whole ranks) { K(heap_sort)(keys, labels, ranks); }
#endif
};
}

extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  using namespace K(selection);
  const $counter unit = ($counter)blockIdx.x * $block_size + threadIdx.x;
  if (unit >= ($counter)$units) return;
  $row;
  Key *keys = $keys + $row_offset, worst = $last_key;
  whole *labels = $labels + $row_offset;
  Best best;
  best.clear(keys, labels, $ranks);
  for (whole first = $low; first < $high; first += AT_ONCE) {
    unsigned may_enter = 0;
    if (first + AT_ONCE <= $high) {
      UNROLLED for (int n = 0; n < AT_ONCE; n++) {
        const whole position = first + n;
        $term;
        if (!($key > worst)) may_enter |= 1 << n;
      }
    } else {
      may_enter = (1 << ($high - first)) - 1;
    }
    // The few keys that may enter are computed again, so that this code stands once.
    for (; RARELY(may_enter); may_enter &= may_enter - 1) {
      const whole position = first + __ffs(may_enter) - 1;
      $term;
      worst = best.offer(keys, labels, $ranks, $key, $label);
    }
  }
  best.deliver(keys, labels, $ranks);
}
