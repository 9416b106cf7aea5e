// A task takes the blocks of one group of rows and one of columns. Each round pairs the groups anew, so that no
// two tasks add into the same sums at once, and the order of additions is the same for any number of threads.
typedef struct {
  K(Pairs) pairs;
#if $has_lanes
  K(Lanes) lanes;
#endif
} K(Scratch);

#if $has_inner
FUNCTION void K(finish)(const K(Arguments) a, const whole *batch, void *sink, whole row, whole column,
                        int count, vreal sum) {
  ((K(Pairs) *)sink)->inner[(unsigned)row % BLOCK_TERMS][(unsigned)column % BLOCK_TERMS / LANES] =
      count == LANES ? sum : LANEWISE(vreal, sum[LANE(count)]);
}
#endif

void K(kernel)(const K(Arguments) * arguments, whole task, char *memory) {
  const K(Arguments) a = *arguments;
  K(Scratch) *scratch = (K(Scratch) *)memory;
  const whole down = ($rows + $task_rows - 1) / $task_rows,
              across = ($columns + $task_columns - 1) / $task_columns;
  const whole many = s_max_int(down, across), few = s_min_int(down, across);
  const whole batch_number = task / many % $batch_count, round = task / many / $batch_count;
  whole batch[$batch_rank];
  $find_batch;
  const whole own = task % many, other = (own + round) % few, copy = own / few;
  const whole top = (down == many ? own : other) * $task_rows,
              side = (down == many ? other : own) * $task_columns;
  for (whole row = top; row < s_min_int(top + $task_rows, $rows); row += BLOCK_TERMS) {
    for (whole column = side; column < s_min_int(side + $task_columns, $columns); column += BLOCK_TERMS) {
      if (is_cancelled()) return;
      const K(Block) block = {batch,
                              row,
                              column,
                              row + (down == many ? 0 : copy * $rows),
                              column + (down == many ? copy * $columns : 0),
                              (int)s_min_int(BLOCK_TERMS, $rows - row),
                              (int)s_min_int(BLOCK_TERMS, $columns - column)};
#if $has_inner
      K(make_block)(arguments, batch, row, block.rows, column, block.columns, $low, $high,
                    (char *)(scratch + 1), &scratch->pairs);
#endif
      const int has_unfit_weight = K(sweep_pairs)(arguments, block, &scratch->pairs);
#if $has_lanes
      K(sweep_lanes)(arguments, block, (const real *)scratch->pairs.weights, has_unfit_weight, &scratch->lanes);
#endif
    }
  }
}
