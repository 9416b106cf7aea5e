// A task takes a run of units. A unit is one vector along the last index, or one element if there are no lanes.
// Where it may, the last unit of a row takes the rest too, by a whole vector that overlaps it.
void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  const K(Arguments) a = *arguments;
  $uniform;
#if $short_width
  const whole end = s_min_int((task + 1) * $task_units, $row_count), lane = 0;
  const int count = $short_width;
  for (whole row = task * $task_units; row < end; row++) {
    if (RARELY((row & $unwatched_units) == 0) && is_cancelled()) return;
    $row;
    $element;
  }
#else
  const whole units_in_row = ($width + ($overlaps ? 0 : $step - 1)) / $step;
  const whole end = s_min_int((task + 1) * $task_units, $row_count * units_in_row);
  for (whole unit = task * $task_units, row = unit / s_max_int(1, units_in_row); unit < end;) {
    if (RARELY((unit & $unwatched_units) == 0) && is_cancelled()) return;
    const whole first = unit - row * units_in_row;
    const whole taken = s_min_int(units_in_row - first, s_min_int(end, (unit | $unwatched_units) + 1) - unit);
    const whole stop = first + taken == units_in_row ? $width : (first + taken) * $step;
    $row;
    whole next = first * $step;
#if $is_light && !$overlaps
    for (const int count = $step; next + $step <= stop; next += $step) {
      const whole lane = next;
      $element;
    }
#endif
    for (; next < stop; next += $step) {
#if $has_interior
      for (const int count = $step; next >= $edge && next + count <= s_min_int(stop, $width - $edge);
           next += count) {
        const whole lane = next;
        $interior;
      }
      if (next == stop) break;
#endif
      const whole lane = $overlaps ? s_min_int(next, stop - $step) : next;
      const int count = $overlaps ? $step : (int)s_min_int($step, stop - lane);
      $element;
    }
    unit += taken;
    row += first + taken == units_in_row;
  }
#endif
}
