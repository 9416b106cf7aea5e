// A task takes a run of units. A unit is one vector along the last index, or one element if there are no lanes.
void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  const K(Arguments) a = *arguments;
  $uniform;
  const whole units_in_row = ($width + $step - 1) / $step;
  const whole end = s_min_int((task + 1) * $task_units, $row_count * units_in_row);
  for (whole unit = task * $task_units; unit < end;) {
    const whole row = unit / units_in_row, first = unit - row * units_in_row;
    if (RARELY((unit & $unwatched_units) == 0) && is_cancelled()) return;
    const whole taken = s_min_int(units_in_row - first, s_min_int(end, (unit | $unwatched_units) + 1) - unit);
    const whole stop = s_min_int((first + taken) * $step, $width);
    $row;
    whole lane = first * $step;
#if $is_light
    for (const int count = $step; lane + $step <= stop; lane += $step) {
      $element;
    }
#endif
    for (; lane < stop; lane += $step) {
      const int count = (int)s_min_int($step, stop - lane);
      $element;
    }
    unit += taken;
  }
}
