// A thread packs 16 terms of one column of the right operand.
namespace K(pair) {
  FUNCTION Four right_at(const K(Arguments) & a, const whole *batch, whole column, whole depth, int count) {
    $right_four;
  }
  // Zero past the last term.
  FUNCTION Four padded_four(const K(Arguments) & a, const whole *batch, whole column, whole first) {
    const whole depth = s_min_int(first, $box_high - 1);
    Four four = right_at(a, batch, column, depth, (int)s_min_int(4, $box_high - depth));
    UNROLLED for (int n = 0; n < 4; n++) if (first + n >= $box_high) four.values[n] = 0;
    return four;
  }
}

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
#if $is_squares
  // Each warp of a panel takes the mean of the same 32 columns.
  const whole side = column / COLUMNS * COLUMNS,
              sample = side + threadIdx.x % 32 * s_min_int(COLUMNS, $columns - side) / 32;
  float norm = 0;
  UNROLLED for (int four = 0; four < 4; four++) {
    Four centre = padded_four(a, batch, sample, first + 4 * four);
    UNROLLED for (int n = 0; n < 4; n++) {
      UNROLLED for (int apart = 1; apart < 32; apart *= 2) centre.values[n] +=
          exchange(centre.values[n], apart);
      const float x = terms[four].values[n] = s_sub(terms[four].values[n], centre.values[n] /= 32);
      norm += x * x;
    }
    if (line == 0) packed.centre[4 * part + four] = centre;
  }
  packed.norms[part][line] = norm;
#endif
  packed.put(part, place_of(line), terms);
#endif
}
