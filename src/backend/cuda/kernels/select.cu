// A thread for each row. Most keys are turned away by one comparison with the worst that is kept.
extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  const $counter unit = ($counter)blockIdx.x * $block_size + threadIdx.x;
  if (unit >= ($counter)$units) return;
  $row;
  $key_type *keys = $keys + $row_offset, worst = $last_key;
  whole *labels = $labels + $row_offset;
  K(heap_clear)(keys, labels, $ranks);
  HOT_LOOP for (whole position = $low; position < $high; position++) {
    $term;
    if (RARELY(!($key > worst))) worst = K(heap_offer)(keys, labels, $ranks, $key, $label);
  }
  K(heap_sort)(keys, labels, $ranks);
}
