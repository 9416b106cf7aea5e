// A task takes strips of rows; schedule/strategies/strips.c has the loops. A line has a number for each row of
// the strip, and repeats the last row to fill its vectors.
enum { K(ROWS) = $strip_rows, K(COLUMNS) = $block_columns, K(VECTORS) = $strip_rows / LANES };
enum { K(NARROW_TERMS) = $narrow_terms };
typedef vreal K(Line)[K(VECTORS)];
typedef K(Line) K(Plane)[K(COLUMNS)];

typedef struct {
  K(Line) left[$product_count][BLOCK_TERMS];
  K(Plane) weights;
  K(Line) factors[$most_lanes], sums[$most_lanes];
  double totals[$most_lanes * K(ROWS)];
  K(Plane) blocks[][$product_count + $held_count];
} K(Scratch);

typedef struct {
  whole batch[$batch_rank], copy, top;
  int rows;
  whole lows[K(ROWS)], highs[K(ROWS)];
  whole low, high, common_low, common_high; // the columns that any row takes, and those that all take
  whole uncleared_low, uncleared_high;      // those whose sums the task has yet to clear
} K(Strip);

typedef struct {
  whole first;
  int columns, is_kept, is_whole;
  K(Plane) * planes;
  vbool lows[K(VECTORS)], highs[K(VECTORS)]; // from `first`
} K(Block);

FUNCTION vbool K(takes)(const K(Block) * block, int c, int v) {
  return (block->lows[v] <= c) & (block->highs[v] > c);
}

// Returns whether there is a block of that number.
COLD_FUNCTION int K(find_block)(const K(Arguments) * arguments, const K(Strip) * strip, whole number,
                                K(Scratch) * scratch, K(Block) * block) {
  const K(Arguments) a = *arguments;
  const whole first = block->first = strip->low + number * K(COLUMNS);
  if (first >= strip->high || (number % 64 == 63 && is_cancelled())) return 0;
  block->columns = (int)s_min_int(K(COLUMNS), strip->high - first);
  block->is_kept = number < $kept_blocks;
  block->is_whole = first >= strip->common_low && first + block->columns <= strip->common_high;
  block->planes = scratch->blocks[s_min_int(number, $kept_blocks)];
  for (int v = 0; v < K(VECTORS); v++) {
    block->lows[v] = (vbool){0}, block->highs[v] = (vbool){0} + K(COLUMNS);
    for (int l = 0; !block->is_whole && l < LANES; l++) {
      block->lows[v][l] = (bits)s_max_int(0, s_min_int(K(COLUMNS), strip->lows[v * LANES + l] - first));
      block->highs[v][l] = (bits)s_max_int(0, s_min_int(K(COLUMNS), strip->highs[v * LANES + l] - first));
    }
  }
  return 1;
}

#define EACH_BLOCK for (whole number = 0; K(find_block)(arguments, strip, number, scratch, &block); number++)
#define EACH_VECTOR for (int v = 0; v < K(VECTORS); v++)
#define FIRST_ROW (strip->top + s_min_int(v * LANES, strip->rows - 1))
#define ROW_COUNT ((int)s_min_int(LANES, strip->top + strip->rows - FIRST_ROW))
#define STRIP_PARAMETERS const K(Arguments) * arguments, const K(Strip) * strip, K(Scratch) * scratch

FUNCTION void K(range_of_row)(const K(Arguments) a, const whole *batch, whole row, whole *low, whole *high) {
  $row_range;
}
FUNCTION whole K(run_start)(const K(Arguments) a, const whole *batch, whole row) { $run_start; }

$functions;
#undef EACH_BLOCK
#undef EACH_VECTOR
#undef FIRST_ROW
#undef ROW_COUNT
#undef STRIP_PARAMETERS

void K(kernel)(const K(Arguments) * arguments, whole task, char *memory) {
  const K(Arguments) a = *arguments;
  K(Scratch) *scratch = (K(Scratch) *)memory;
  K(Strip) strip;
  $sizes;
  const whole batch_number = task / $tasks_of_batch;
  if (batch_number >= $batch_count) return;
  $find_batch;
  // Under a triangle the last strips take longest, so they start first.
  const whole number = $tasks_of_batch - 1 - task % $tasks_of_batch;
  whole first = number * K(ROWS), end = $rows, step = $tasks_of_batch * K(ROWS);
  strip.copy = number, strip.uncleared_low = 0, strip.uncleared_high = $columns;
  if ($takes_runs && first < end) {
    if (first + K(ROWS) < end) end = K(run_start)(a, strip.batch, first + K(ROWS));
    first = K(run_start)(a, strip.batch, first), step = K(ROWS);
    strip.copy = 0, strip.uncleared_low = first, strip.uncleared_high = end;
  }
  for (strip.top = first; strip.top < end && !is_cancelled(); strip.top += step) {
    strip.rows = (int)s_min_int(K(ROWS), end - strip.top);
    strip.low = strip.common_high = LARGEST_WHOLE / 2, strip.high = strip.common_low = 0;
    for (int r = 0; r < K(ROWS); r++) {
      whole low, high;
      K(range_of_row)(a, strip.batch, strip.top + s_min_int(r, strip.rows - 1), &low, &high);
      if (low < high) strip.low = s_min_int(strip.low, low), strip.high = s_max_int(strip.high, high);
      if (low >= high) low = high = 0;
      strip.lows[r] = low, strip.common_low = s_max_int(strip.common_low, low);
      strip.highs[r] = high, strip.common_high = s_min_int(strip.common_high, high);
    }
    $calls;
    strip.uncleared_high = 0;
  }
}
