// A group of threads takes the rows of a part in turn, and keeps the sums of their columns in registers. Past
// the end it repeats the last row, since all threads must meet in its reducers.
extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  constexpr int COLUMNS = $columns_of_thread;
  const whole part = ((whole)blockIdx.x * $block_size + threadIdx.x) / $group;
  const int member = any_int(threadIdx.x % $group);
  real column_sums[$sum_count][COLUMNS] = {};
  COLD_LOOP for (int turn = 0; turn < $turns; turn++) {
    const whole row = part + turn * $parts;
    const bool is_row = part < $parts && row < $rows, stores = is_row && member == 0;
    const whole unit = is_row ? row : $rows - 1;
    // The next row is then on its way while this one is at work.
    const whole next_row = row + $parts;
    if (turn + 1 < $turns && next_row < $rows)
      COLD_LOOP for (int column = 8 * member; column < $columns; column += 8 * $group) { $announce_reads; }
    $element;
  }
  if (part >= $parts) return;
  $store_sums;
}
