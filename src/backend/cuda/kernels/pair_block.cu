// Which rows, columns and terms a block of GPU threads takes.
namespace K(pair) {
constexpr int THREADS = $tile_threads, BLOCK_ROWS = $block_rows, BLOCK_COLUMNS = $block_columns;
typedef K(Arguments) Arguments;

struct Block {
  whole batch[$batch_rank], top, side, low, high;
  int rows, columns;
};

FUNCTION void range_of_row(const Arguments &a, const whole *batch, whole line, whole *low, whole *high) {
  $row_range;
}
FUNCTION void needed_range(const Arguments &a, const whole *batch, whole line, whole *low, whole *high) {
  $needed_range;
}

FUNCTION unsigned blocks_across(const Arguments &a) { return ($columns + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS; }
FUNCTION unsigned blocks_down(const Arguments &a) { return ($rows + BLOCK_ROWS - 1) / BLOCK_ROWS; }
// The launch is for the capacity of a packed axis.
FUNCTION bool is_spare(const Arguments &a) {
  return blockIdx.x >= blocks_across(a) * blocks_down(a) * $batch_count;
}

// Keeps the stages of terms that any row of the block takes. All threads must call it.
FUNCTION void narrow_to_rows(const Arguments &a, Block &block) {
  __shared__ unsigned long long bounds[2];
  __syncthreads();
  if (threadIdx.x == 0) bounds[0] = block.high, bounds[1] = 0;
  __syncthreads();
  whole low = 0, high = 0;
  if (threadIdx.x < block.rows) range_of_row(a, block.batch, block.top + threadIdx.x, &low, &high);
  unsigned long long first = low < high ? low : block.high, end = low < high ? high : 0;
  UNROLLED for (int apart = 16; apart > 0; apart /= 2) first = min(first, exchange(first, apart)),
                                                       end = max(end, exchange(end, apart));
  if (threadIdx.x % 32 == 0 && end) atomicMin(&bounds[0], first), atomicMax(&bounds[1], end);
  __syncthreads();
  block.low = bounds[1] ? bounds[0] / $term_multiple * $term_multiple : 0;
  block.high = s_min_int(block.high, (bounds[1] + $term_multiple - 1) / $term_multiple * $term_multiple);
}

// Whether any result of the block will be read. All threads must call it.
FUNCTION bool is_needed(const Arguments &a, const Block &block) {
  if (!$is_partial) return true;
  const whole first = $is_needed_by_row ? block.side : block.top;
  whole low = 0, high = 0;
  if (threadIdx.x < ($is_needed_by_row ? block.rows : block.columns))
    needed_range(a, block.batch, ($is_needed_by_row ? block.top : block.side) + threadIdx.x, &low, &high);
  return __syncthreads_or(s_max_int(low, first) <
                          s_min_int(high, first + ($is_needed_by_row ? block.columns : block.rows)));
}

FUNCTION Block find_block(const Arguments &a) {
  const unsigned across = blocks_across(a), down = blocks_down(a);
  // The last batches of a triangle run side by side, longest rows first, so that short blocks end the launch.
  const unsigned blocks = across * down, batches = $batch_count,
                 late = $is_bounded ? min(batches, ($last_blocks + blocks - 1) / blocks) : 0,
                 past = blockIdx.x - (batches - late) * blocks;
  const bool is_late = $is_bounded && blockIdx.x >= (batches - late) * blocks;
  const unsigned within = is_late ? past / late : blockIdx.x % blocks;
  const unsigned batch_number = is_late ? batches - late + past % late : blockIdx.x / blocks;
  // The shorter side runs fastest, so that the longer one is read from memory once.
  const unsigned place = down < across ? within % down : within / across;
  Block block;
  whole *batch = block.batch;
  $find_batch;
  block.top = (whole)($ends_by_row ? down - 1 - place : place) * BLOCK_ROWS;
  block.side = (whole)(down < across ? within / down : within % across) * BLOCK_COLUMNS;
  block.rows = (int)s_min_int(BLOCK_ROWS, $rows - block.top);
  block.columns = (int)s_min_int(BLOCK_COLUMNS, $columns - block.side);
  block.low = $low;
  block.high = $high;
  if ($is_bounded) narrow_to_rows(a, block);
  return block;
}
}
