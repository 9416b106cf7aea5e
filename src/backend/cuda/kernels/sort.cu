// One pass of a merge sort; schedule/strategies/sort.c has its loops. A block makes one tile of a segment's
// items. An item's tag holds its row within the segment and, below that, its place in the row.
namespace K(sort) {
typedef $key_type Key;
typedef $tag_type Tag;
constexpr int THREADS = $block_size, EACH = $tile_items / THREADS, TILE = $tile_items;
constexpr Tag LAST_TAG = sizeof(Tag) == 4 ? 0x7fffffff : LARGEST_WHOLE;

struct Item {
  Key key;
  Tag tag;
};
// Whether an item stays before one that it was before at first. NaN is last, and equal keys keep their order.
FUNCTION bool stays_before(const K(Arguments) & a, Item early, Item late) {
  return (late.key >= early.key) | (late.key != late.key) |
         ($has_several_rows && (early.tag ^ late.tag) >> $place_bits);
}

// The rows that are sorted together.
struct Segment {
  whole first_unit, rows, size;

  // Where the items of a row start, among those of the segment.
  __device__ __forceinline__ whole start_of(const K(Arguments) & a, whole row) const {
    return $is_ragged ? ragged_start(a, first_unit + row) - ragged_start(a, first_unit) : row * $row_items;
  }
  FUNCTION whole ragged_start(const K(Arguments) & a, $counter unit) {
    $row;
    return $start;
  }
  __device__ __forceinline__ Segment(const K(Arguments) & a, whole number)
      : first_unit(number * $segment_rows), rows(s_min_int($segment_rows, $units - first_unit)) {
    const $counter unit = first_unit + rows - 1;
    $row;
    size = start_of(a, rows - 1) + ($is_ragged ? s_max_int(0, $high - $low) : $row_items);
  }

  // Past the keys of its row, an item comes after all of them.
  __device__ __forceinline__ Item make_item(const K(Arguments) & a, whole at) const {
    whole row = $is_ragged || !$has_several_rows ? 0 : (unsigned)at / (unsigned)$row_items;
    for (whole left = $is_ragged ? rows : 0; left > 1; left -= left / 2)
      row += start_of(a, row + left / 2) <= at ? left / 2 : 0;
    const $counter unit = first_unit + row;
    $row;
    const whole place = at - start_of(a, row), position = $low + place;
    Item item = {$last_key, (Tag)(row << $place_bits | place)};
    if (position < $high) {
      $term;
      item.key = $key;
    }
    return item;
  }

  __device__ __forceinline__ void deliver(const K(Arguments) & a, whole at, Item item) const {
    const whole row = item.tag >> $place_bits, rank = at - start_of(a, row);
    const $counter unit = first_unit + row;
    $row;
    const whole position = $low + (item.tag - (row << $place_bits));
    if ($is_ragged ? position >= $high : rank >= $ranks) return;
    $keys[$row_offset + rank] = item.key;
    $labels[$row_offset + rank] = position < $high ? position : LARGEST_WHOLE;
  }
};

struct Items {
  Key *keys;
  Tag *tags;

  __device__ __forceinline__ Item operator[](whole at) const { return {keys[at], tags[at]}; }
  __device__ __forceinline__ void put(whole at, Item item) const { keys[at] = item.key, tags[at] = item.tag; }
};

// Merges two runs that follow each other in a tile. Each thread makes EACH items, from the `rank` on. All
// threads must call it.
FUNCTION void merge(const K(Arguments) & a, Items tile, int first, int second, int end, int rank) {
  rank = min(rank, end - first);
  int low = max(0, rank - (end - second)), high = min(rank, second - first);
  while (low < high) {
    const int middle = (low + high) / 2;
    stays_before(a, tile[first + middle], tile[second + rank - 1 - middle]) ? low = middle + 1 : high = middle;
  }
  int left = first + low, right = second + rank - low;
  Item x = tile[left], y = tile[right], merged[EACH];
  UNROLLED for (int n = 0; n < EACH; n++) {
    const bool takes_left = (right >= end) | ((left < second) & stays_before(a, x, y));
    merged[n] = takes_left ? x : y;
    const Item next = tile[min(takes_left ? ++left : ++right, TILE)];
    x = takes_left ? next : x, y = takes_left ? y : next;
  }
  __syncthreads();
  UNROLLED for (int n = 0; n < EACH; n++) tile.put(threadIdx.x * EACH + n, merged[n]);
  __syncthreads();
}

FUNCTION void sort_tile(const K(Arguments) & a, Items tile) {
  Item own[EACH];
  UNROLLED for (int n = 0; n < EACH; n++) own[n] = tile[threadIdx.x * EACH + n];
  UNROLLED for (int round = 0; round < EACH; round++) UNROLLED for (int n = round % 2; n + 1 < EACH; n += 2) {
    const Item x = own[n], y = own[n + 1];
    if (!stays_before(a, x, y)) own[n] = y, own[n + 1] = x;
  }
  UNROLLED for (int n = 0; n < EACH; n++) tile.put(threadIdx.x * EACH + n, own[n]);
  __syncthreads();
  COLD_LOOP for (int sharers = 2; sharers <= THREADS; sharers *= 2) {
    const int member = threadIdx.x & (sharers - 1), first = (threadIdx.x - member) * EACH;
    merge(a, tile, first, first + sharers / 2 * EACH, first + sharers * EACH, member * EACH);
  }
}

// How many of the first `rank` items of two merged runs come from the first run. A warp tries 32 places at
// once.
FUNCTION whole share_of_first(const K(Arguments) & a, Items from, whole first, whole second, whole end,
                              whole rank) {
  whole low = s_max_int(0, rank - (end - second)), high = s_min_int(rank, second - first);
  while (low < high) {
    const whole step = (high - low + 31) / 32, trial = low + threadIdx.x % 32 * step;
    const bool is_before =
        trial < high && stays_before(a, from[first + trial], from[second + rank - 1 - trial]);
    const int before = __popc(__ballot_sync(0xffffffff, is_before));
    high = s_min_int(high, low + before * step);
    if (before) low += (before - 1) * step + 1;
  }
  return low;
}

FUNCTION void merge_tile(const K(Arguments) & a, Items from, whole size, whole top, int count, Items tile) {
  __shared__ whole shares[2];
  const whole first = top - top % (2 * $run), second = s_min_int(first + $run, size),
              end = s_min_int(second + $run, size);
  if (threadIdx.x < 64)
    shares[threadIdx.x / 32] =
        share_of_first(a, from, first, second, end, top - first + threadIdx.x / 32 * count);
  __syncthreads();
  const int lefts = (int)(shares[1] - shares[0]);
  const whole left = first + shares[0], right = second + (top - first - shares[0]) - lefts;
  Item own[EACH];
  UNROLLED for (int n = 0, at = threadIdx.x; n < EACH; n++, at += THREADS) if (at < count) own[n] =
      from[(at < lefts ? left : right) + at];
  UNROLLED for (int n = 0, at = threadIdx.x; n < EACH; n++, at += THREADS) if (at < count) tile.put(at, own[n]);
  __syncthreads();
  merge(a, tile, 0, lefts, count, threadIdx.x * EACH);
}
}

extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  using namespace K(sort);
  __shared__ Key keys[TILE + 1];
  __shared__ Tag tags[TILE + 1];
  const Items tile = {keys, tags};
  const whole number = blockIdx.x / (unsigned)$tiles, top = (blockIdx.x - number * $tiles) * TILE,
              offset = number * $tiles * TILE;
  const Segment segment(a, number);
  const int count = (int)s_min_int(TILE, segment.size - top);
  if (count <= 0) return;
#if $is_first
  COLD_LOOP for (int at = threadIdx.x; at < TILE; at += THREADS)
      tile.put(at, at < count ? segment.make_item(a, top + at) : Item{$last_key, LAST_TAG});
  __syncthreads();
  sort_tile(a, tile);
#else
  merge_tile(a, {$from_keys + offset, $from_tags + offset}, segment.size, top, count, tile);
#endif
  COLD_LOOP for (int at = threadIdx.x; at < count; at += THREADS) {
#if $is_last
    segment.deliver(a, top + at, tile[at]);
#else
    Items{$to_keys + offset, $to_tags + offset}.put(top + at, tile[at]);
#endif
  }
}
