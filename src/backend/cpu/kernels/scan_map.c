// The last vector of a row overlaps the one before it. That is harmless, since no phase reads what it writes.
COLD_FUNCTION void K(map_$name)(const K(Arguments) * arguments, const Chain *chains, int active, whole step) {
  const K(Arguments) a = *arguments;
  const int turn = step & 1;
  for (const Chain *chain = chains; chain < chains + active; chain++) {
    char *const local = chain->local;
    const whole time = chain->first + $direction * step;
    for (int row = 0; row < $rows; row++) {
      $row;
      const whole low = $low, high = $high;
      const int count = (int)s_min_int($step, high - low);
      for (whole next = low; next < high; next += $step) {
#if $has_interior
        for (const int count = $step; next >= low + $edge && next + count + $edge <= high; next += count) {
          const whole lane = next;
          {
            $interior;
          }
          if ((next - low) * sizeof(real) % 64 == 0) {
            $prefetches;
          }
        }
#endif
        const whole lane = s_min_int(next, high - count);
        {
          $element;
        }
        if ((next - low) * sizeof(real) % 64 == 0) {
          $prefetches;
        }
      }
    }
  }
}
