// A thread packs 16 terms of one column of the right operand.
extern "C" __global__ void __launch_bounds__(256) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  const whole stages = ($box_high - $box_low + STAGE_TERMS - 1) / STAGE_TERMS;
  const whole across = ($columns + COLUMNS - 1) / COLUMNS, thread = (whole)blockIdx.x * 256 + threadIdx.x;
  const unsigned panel = (unsigned)(thread / (PARTS * COLUMNS)), in_batch = (unsigned)(stages * across);
  if (panel >= in_batch * $batch_count) return;
  const int line = thread % COLUMNS, part = thread / COLUMNS % PARTS;
  const unsigned batch_number = panel / in_batch, within = panel % in_batch;
  const whole column = s_min_int((whole)(within / (unsigned)stages) * COLUMNS + line, $columns - 1);
  const whole first = $box_low + (whole)(within % (unsigned)stages) * STAGE_TERMS + 16 * part;
  whole batch[$batch_rank];
  $find_batch;
  $find_panels;
  Panel<COLUMNS> &packed = ((Panel<COLUMNS> *)($panels))[within];
  Four terms[4];
  UNROLLED for (int four = 0; four < 4; four++) terms[four] = padded_four(a, batch, column, first + 4 * four);
#if $is_wide
  const real own = SIGN ? right_at(a, batch, column, $box_low, 1).values[0] : 0;
  Four centres[4];
  UNROLLED for (int four = 0; four < 4; four++) centres[four] =
      SQUARES ? padded_four(a, batch, column / COLUMNS * COLUMNS, first + 4 * four)
              : Four{{own, own, own, own}};
  packed.put(part, place_of(line), terms, centres);
#else
  packed.put(part, place_of(line), terms);
#endif
}
