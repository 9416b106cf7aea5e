// A task takes the heaps of one block of the tile's columns past all the keys, which are its rows.
typedef struct {
  whole side;
  vreal worst[$block_vectors]; // of the keys that are kept
} K(Sink);

FUNCTION vint K(find_heaps)(const K(Arguments) a, const whole *batch, whole column, int count) {
  $row;
  return $row_offset;
}

FUNCTION void K(finish)(const K(Arguments) a, const whole *batch, void *sink, whole row, whole column,
                        int count, vreal sum) {
  vreal *worst = &((K(Sink) *)sink)->worst[(unsigned)(column - ((K(Sink) *)sink)->side) / LANES];
  $term;
  const vbool may_enter = ~v_gt($key, *worst);
  if (!RARELY(v_any(may_enter))) return;
  for (int l = 0; l < LANES; l++) {
    if (l >= count) (*worst)[l] = -INFINITE;
    if (l >= count || !may_enter[l]) continue;
    const whole offset = K(find_heaps)(a, batch, column + l, 1)[0];
    (*worst)[l] = K(heap_offer)($keys + offset, $labels + offset, $ranks, ($key)[l], ($label)[l]);
  }
}

void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  const K(Arguments) a = *arguments;
  const whole across = ($columns + $block_columns - 1) / $block_columns, batch_number = task / across;
  K(Sink) sink = {task % across * $block_columns};
  const int columns = (int)s_min_int($block_columns, $columns - sink.side);
  whole batch[$batch_rank];
  $find_batch;
  for (int c = 0; c < columns; c++) {
    const whole offset = K(find_heaps)(a, batch, sink.side + c, 1)[0];
    K(heap_clear)($keys + offset, $labels + offset, $ranks);
    sink.worst[c / LANES][c % LANES] = NOT_A_NUMBER;
  }
  for (whole top = 0; top < $rows; top += $block_rows)
    K(make_block)(arguments, batch, top, (int)s_min_int($block_rows, $rows - top), sink.side, columns, $low,
                  $high, scratch, &sink);
  for (int c = 0; c < columns; c++) {
    const whole offset = K(find_heaps)(a, batch, sink.side + c, 1)[0];
    K(heap_sort)($keys + offset, $labels + offset, $ranks);
  }
}
