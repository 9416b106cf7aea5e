// Each row goes down the tree, into the nearest box first, and skips those that cannot hold a key worth
// keeping. The lanes hold the boxes inside one box, or the points of a leaf.
FUNCTION vreal K(least_lane)(vreal x) {
  UNROLLED for (int apart = 1; apart < LANES; apart *= 2) x = v_lesser(x, v_exchange(x, apart));
  return x;
}

void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  enum { MAX_LEVELS = 32 };
  const K(Arguments) a = *arguments;
  $uniform;
  whole starts[MAX_LEVELS] = {0}, counts[MAX_LEVELS] = {($points + $leaf - 1) / $leaf};
  int top = 0;
  for (; counts[top] > LANES; top++) {
    starts[top + 1] = starts[top] + counts[top];
    counts[top + 1] = (counts[top] + LANES - 1) / LANES;
  }
  for (whole unit = task * $task_units; unit < s_min_int((task + 1) * $task_units, $row_count * $width);
       unit++) {
    if (RARELY((unit & $unwatched_units) == 0) && is_cancelled()) return;
    const whole row = unit / $width, lane = unit - row * $width;
    $row;
    real *keys = $keys + $row_offset, worst = NOT_A_NUMBER;
    whole *labels = $labels + $row_offset, first_nan = LARGEST_WHOLE, firsts[MAX_LEVELS];
    K(heap_clear)(keys, labels, $ranks);
    vreal bounds[MAX_LEVELS];
    unsigned unseen[MAX_LEVELS];
    firsts[top] = 0;
    for (int level = top, is_new = 1; level <= top;) {
      if (is_new) {
        const whole box = starts[level] + firsts[level];
        const int count = (int)s_min_int(LANES, counts[level] - firsts[level]);
        $box;
        bounds[level] = v_select(v_eq($bound, $bound), $bound, v_splat(-INFINITE));
        unseen[level] = (1U << count) - 1;
        is_new = 0;
      }
      unseen[level] &= v_true_lanes(~v_gt(bounds[level], v_splat(worst)));
      if (!unseen[level]) {
        level++;
        continue;
      }
      const vbool is_unseen = (LANEWISE(vbool, 1 << l) & (bits)unseen[level]) != 0;
      vreal least = K(least_lane)(v_select(is_unseen, bounds[level], v_splat(INFINITE)));
      const int nearest = __builtin_ctz(v_true_lanes(v_eq(bounds[level], least)) & unseen[level]);
      const whole chosen = firsts[level] + nearest;
      unseen[level] &= ~(1U << nearest);
      if (level) {
        firsts[--level] = chosen * LANES;
        is_new = 1;
        continue;
      }
      // No branch of a leaf can be predicted, so all its keys come first. One rank needs only the least of
      // them.
      const whole first = chosen * $leaf;
      const int points = (int)s_min_int($leaf, $points - first);
      vreal found[$leaf / LANES];
      least = v_splat(INFINITE);
      for (int at = 0; at < points; at += LANES) {
        const whole place = first + at;
        const int count = (int)s_min_int(LANES, points - at);
        $term;
        least = v_lesser(found[at / LANES] = $key, least);
      }
      const vreal bar = $ranks == 1 ? v_lesser(v_splat(worst), K(least_lane)(least)) : v_splat(worst);
      unsigned long long left = 0;
      for (int at = 0; at < points; at += LANES)
        left |= (unsigned long long)v_true_lanes(~v_gt(found[at / LANES], bar)) << at;
      for (left &= (1ULL << points) - 1; left; left &= left - 1) {
        const int at = __builtin_ctzll(left);
        const real key = found[at / LANES][at % LANES];
        if (key > worst) continue;
        $find_label;
        if ($passes_nan && key != key) first_nan = s_min_int(first_nan, $label);
        worst = K(heap_offer)(keys, labels, $ranks, key, $label);
      }
    }
    K(heap_sort)(keys, labels, $ranks);
    if (first_nan != LARGEST_WHOLE) *keys = NOT_A_NUMBER, *labels = first_nan;
  }
}
