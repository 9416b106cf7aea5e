// The least keys so far, with the worst of them at the root.
FUNCTION void K(heap_clear)($key_type *keys, whole *labels, whole size) {
  for (whole at = 0; at < size; at++) {
    keys[at] = $last_key;
    labels[at] = LARGEST_WHOLE;
  }
}

FUNCTION void K(replace_root)($key_type *keys, whole *labels, whole size, $key_type key, whole label) {
  whole at = 0;
  for (whole child = 1; child < size; child = 2 * at + 1) {
    if (child + 1 < size && RISING(keys[child], labels[child], keys[child + 1], labels[child + 1])) child++;
    if (!RISING(key, label, keys[child], labels[child])) break;
    keys[at] = keys[child];
    labels[at] = labels[child];
    at = child;
  }
  keys[at] = key;
  labels[at] = label;
}

// Returns the worst key that is kept.
COLD_FUNCTION $key_type K(heap_offer)($key_type *keys, whole *labels, whole size, $key_type key, whole label) {
  if (RISING(key, label, keys[0], labels[0])) K(replace_root)(keys, labels, size, key, label);
  return keys[0];
}

FUNCTION void K(heap_sort)($key_type *keys, whole *labels, whole size) {
  while (--size > 0) {
    const $key_type key = keys[size];
    const whole label = labels[size];
    keys[size] = keys[0];
    labels[size] = labels[0];
    K(replace_root)(keys, labels, size, key, label);
  }
}
