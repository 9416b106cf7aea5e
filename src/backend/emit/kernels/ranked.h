if ($rank >= 0 && $rank < $high - $low) {
  $key_type held = 0;
  whole held_at = 0;
  for (whole pass = 0; pass <= $rank; pass++) {
    $key_type next = 0;
    whole next_at = 0;
    int has_next = 0;
    for (whole $position = $low; $position < $high; $position++) {
      $term;
      if (pass > 0 && !$order(held, held_at, $key, $position)) continue;
      if (has_next && !$order($key, $position, next, next_at)) continue;
      next = $key;
      next_at = $position;
      has_next = 1;
    }
    held = next;
    held_at = next_at;
  }
  $result = $found;
}
