// A task takes some chains that have the same weights through all their steps, side by side.
FUNCTION void K(find_chain_$number)(const K(Arguments) a, whole number, Chain *chain) { $find_chain; }

COLD_FUNCTION void K(scan_$number)(const K(Arguments) * arguments, whole task, char *scratch) {
  const K(Arguments) a = *arguments;
  const whole group = task / $tasks_in_group, part = task % $tasks_in_group;
  const whole first = part * $sharing / $tasks_in_group;
  int active = (int)((part + 1) * $sharing / $tasks_in_group - first);
  real *weights = (real *)scratch;
  char *locals = (char *)(weights + $weight_count);
  Chain chains[$slots];
  __builtin_memset(locals, 0, active * $local_bytes);
  for (int slot = 0; slot < active; slot++) {
    K(find_chain_$number)(a, group * $sharing + first + slot, &chains[slot]);
    chains[slot].local = locals + slot * $local_bytes;
  }
  $pack_weights;
  for (whole step = 0;; step++) {
    for (int slot = active - 1; slot >= 0; slot--)
      if (step >= chains[slot].steps) chains[slot] = chains[--active];
    if (!active || (RARELY(step % 64 == 63) && is_cancelled())) return;
    $phases;
  }
}
