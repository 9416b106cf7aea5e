// A task makes one block of the result.
FUNCTION void K(finish)(const K(Arguments) a, const whole *batch, void *sink, whole row, whole column,
                        int count, vreal sum) {
  $epilogue;
}

FUNCTION void K(needed_range)(const K(Arguments) a, const whole *batch, whole line, whole *low, whole *high) {
  $needed_range;
}

// Whether any of the lines is needed somewhere between `first` and `end` of the other side.
FUNCTION int K(is_needed)(const K(Arguments) a, const whole *batch, whole line, int lines, whole first,
                          whole end) {
  for (whole low, high; lines > 0; lines--, line++) {
    K(needed_range)(a, batch, line, &low, &high);
    if (s_max_int(low, first) < s_min_int(high, end)) return 1;
  }
  return 0;
}

void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  const K(Arguments) a = *arguments;
  const whole across = ($columns + $block_columns - 1) / $block_columns,
              down = ($rows + $block_rows - 1) / $block_rows;
  const whole batch_number = task / across / down, top = task / across % down * $block_rows,
              side = task % across * $block_columns;
  if (batch_number >= $batch_count) return;
  whole batch[$batch_rank];
  $find_batch;
  const int rows = (int)s_min_int($block_rows, $rows - top),
            columns = (int)s_min_int($block_columns, $columns - side);
  if ($is_partial && !($is_needed_by_row ? K(is_needed)(a, batch, top, rows, side, side + columns)
                                         : K(is_needed)(a, batch, side, columns, top, top + rows)))
    return;
  K(make_block)(arguments, batch, top, rows, side, columns, $low, $high, scratch, 0);
}
