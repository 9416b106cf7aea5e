// The lanes hold rows, or keys of one row. Most keys are turned away by one comparison with the worst that is
// kept.
void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  enum { RUN = 4 }; // keys that are turned away together
  const K(Arguments) a = *arguments;
  $uniform;
  const whole units_in_row = ($width + $row_step - 1) / $row_step;
  for (whole unit = task * $task_units; unit < s_min_int((task + 1) * $task_units, $row_count * units_in_row);
       unit++) {
    if (RARELY((unit & $unwatched_units) == 0) && is_cancelled()) return;
    const whole row = unit / units_in_row, lane = (unit - row * units_in_row) * $row_step;
    const int rows = (int)s_min_int($row_step, $width - lane);
    $row;
    const vint offsets = $row_offset;
    for (int r = 0; r < rows; r++) K(heap_clear)($keys + offsets[r], $labels + offsets[r], $ranks);
    const vreal row_of_lane = LANEWISE(vreal, LANE(rows));
    vreal worst = v_splat(NOT_A_NUMBER);
    for (whole position = $low, closely_until = $low; position < $high; position += $key_step) {
#if $skips_runs
      for (; position >= closely_until && position + RUN * $key_step < $high; position += RUN * $key_step) {
        const whole first = position;
        vreal least = v_splat(INFINITE); // it passes over NaN, which beats no key
        UNROLLED for (int n = 0; n < RUN; n++) {
          const whole position = first + n * $key_step;
          const int keys = $key_step;
          $term;
          least = v_lesser($key, least);
        }
        if (!RARELY(v_any(~v_gt(least, worst)))) continue;
        closely_until = position + RUN * $key_step;
        break;
      }
#endif
      const int keys = (int)s_min_int($key_step, $high - position);
      $term;
      const vbool may_enter = $is_real ? ~v_gt(__builtin_convertvector($key, vreal), worst) : v_splat_bool(1);
      unsigned entering = v_true_lanes(may_enter) & ((1U << rows * keys) - 1);
      for (; RARELY(entering); entering &= entering - 1) {
        const int l = __builtin_ctz(entering);
        const real now =
            (real)K(heap_offer)($keys + offsets[l], $labels + offsets[l], $ranks, ($key)[l], ($label)[l]);
        worst = $row_step > 1 ? v_select(v_eq(row_of_lane, v_splat(l)), v_splat(now), worst) : v_splat(now);
      }
    }
    for (int r = 0; r < rows; r++) K(heap_sort)($keys + offsets[r], $labels + offsets[r], $ranks);
  }
}
