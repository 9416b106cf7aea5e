// Sorts each row whole, by integers that rise with its keys. Both methods keep equal keys in their order.
typedef struct {
#if $is_real && REAL_BITS == 32
  unsigned order;
#else
  unsigned long long order;
#endif
  unsigned position;
} K(Item);

FUNCTION K(Item) K(item)($key_type key, whole position) {
  K(Item) item = {0, (unsigned)position};
  const __typeof__(item.order) all = ~item.order, sign = all ^ all >> 1;
#if $is_real
  key += 0; // -0 equals 0
  __builtin_memcpy(&item.order, &key, sizeof key);
  item.order = key != key ? all : item.order ^ (item.order & sign ? all : sign);
#else
  item.order = key ^ sign;
#endif
  return item;
}

// Each returns whichever of the two arrays holds the result.
FUNCTION K(Item) * K(sort_by_merges)(K(Item) * from, K(Item) * to, int count) {
  for (int run = 1; run < count; run *= 2) {
    for (int start = 0; start < count; start += 2 * run) {
      const int middle = (int)s_min_int(start + run, count), end = (int)s_min_int(middle + run, count);
      int first = start, second = middle, n = start;
      while (first < middle && second < end) {
        const int takes_second = from[second].order < from[first].order;
        to[n++] = from[first + ((second - first) & -takes_second)];
        first += !takes_second, second += takes_second;
      }
      for (int rest = first < middle ? first : second; n < end;) to[n++] = from[rest++];
    }
    K(Item) *other = from;
    from = to, to = other;
  }
  return from;
}

FUNCTION K(Item) * K(sort_by_digits)(K(Item) * from, K(Item) * to, whole count) {
  enum { DIGITS = sizeof from->order };
  unsigned places[DIGITS][256] = {0};
  for (whole n = 0; n < count; n++)
    UNROLLED for (int d = 0; d < DIGITS; d++) places[d][from[n].order >> 8 * d & 255]++;
  for (int d = 0; d < DIGITS; d++) {
    if (places[d][from->order >> 8 * d & 255] == count) continue;
    for (unsigned value = 0, total = 0; value < 256; value++) {
      const unsigned own = places[d][value];
      places[d][value] = total;
      total += own;
    }
    for (whole n = 0; n < count; n++) to[places[d][from[n].order >> 8 * d & 255]++] = from[n];
    K(Item) *other = from;
    from = to, to = other;
  }
  return from;
}

void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  enum { MOST_MERGED = 10 * sizeof(K(Item)) / 2 };
  const K(Arguments) a = *arguments;
  $uniform;
  for (whole unit = task * $task_units; unit < s_min_int((task + 1) * $task_units, $row_count * $width);
       unit++) {
    if (RARELY((unit & $unwatched_units) == 0) && is_cancelled()) return;
    const whole row = unit / $width, lane = unit - row * $width;
    $row;
    const whole count = s_max_int(0, $high - $low), ranks = $is_ragged ? count : $ranks;
    K(Item) *items = (K(Item) *)scratch;
    $key_type *given = ($key_type *)(items + 2 * count);
    for (whole position = $low; position < $high; position += $key_step) {
      const int keys = (int)s_min_int($key_step, $high - position);
      $term;
      const __auto_type own = $key;
      __builtin_memcpy(given + (position - $low), &own, sizeof own);
    }
    for (whole n = 0; n < count; n++) items[n] = K(item)(given[n], n);
    items = count <= MOST_MERGED ? K(sort_by_merges)(items, items + count, (int)count)
                                 : K(sort_by_digits)(items, items + count, count);
    for (whole rank = 0; rank < ranks; rank++) {
      $keys[$row_offset + rank] = rank < count ? given[items[rank].position] : $last_key;
      $labels[$row_offset + rank] = rank < count ? $low + items[rank].position : LARGEST_WHOLE;
    }
  }
}
