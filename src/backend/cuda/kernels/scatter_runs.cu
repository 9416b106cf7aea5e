// A thread takes a run of additions that are ordered by their target. It sums those that share one, and adds
// each such sum atomically.
extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  constexpr int AT_ONCE = 4, STORES = $store_count;
  const $counter unit = ($counter)blockIdx.x * $block_size + threadIdx.x;
  if (unit >= ($counter)$units) return;
  $run;
  double totals[STORES] = {};
  whole target = -1;
  const auto add_totals = [&] { $add_totals; };
  COLD_LOOP for (whole first = $low; first < $high; first += AT_ONCE) {
    real terms[AT_ONCE][STORES];
    whole targets[AT_ONCE];
    UNROLLED for (int n = 0; n < AT_ONCE; n++) {
      const whole position = s_min_int(first + n, $high - 1);
      $terms;
    }
    UNROLLED for (int n = 0; n < AT_ONCE; n++) {
      if (targets[n] != target) {
        if (target >= 0) add_totals();
        UNROLLED for (int store = 0; store < STORES; store++) totals[store] = 0;
        target = targets[n];
      }
      UNROLLED for (int store = 0; store < STORES; store++) if (first + n < $high) totals[store] +=
          terms[n][store];
    }
  }
  add_totals();
}
