// One task cuts the points into pieces, many cut those into leaves, and one encloses the leaves. For each axis
// there is a row of the boxes' low ends and one of their high ends, level after level. NaN passes into a box.
void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  const K(Arguments) a = *arguments;
  $uniform;
  for (whole unit = task * $task_units; unit < s_min_int((task + 1) * $task_units, $row_count * $width);
       unit++) {
    if (is_cancelled()) return;
    const whole row = unit / $width, lane = unit - row * $width;
    $row;
    K(Record) *records = (K(Record) *)($records);
    real *boxes = $boxes;
#if $makes_pieces
    for (whole point = 0; point < $points; point++) {
      $coordinates;
      records[point].label = (int)point;
    }
    K(split)(records, $points, $piece);
#elif $makes_leaves
    const whole start = lane * $piece, end = s_min_int(start + $piece, $points);
    K(split)(records + start, end - start, $leaf);
    for (whole place = start; place < end; place++) ($order)[place] = records[place].label;
    for (whole first = start; first < end; first += $leaf) {
      for (int axis = 0; axis < K(AXES); axis++) {
        real low = INFINITE, high = -INFINITE;
        int has_nan = 0;
        for (whole place = first; place < s_min_int(first + $leaf, end); place++) {
          const real value = records[place].at[axis];
          low = low < value ? low : value;
          high = high > value ? high : value;
          has_nan |= value != value;
        }
        boxes[2 * axis * $box_count + first / $leaf] = has_nan ? NOT_A_NUMBER : low;
        boxes[(2 * axis + 1) * $box_count + first / $leaf] = has_nan ? NOT_A_NUMBER : high;
      }
    }
#else
    for (int side = 0; side < 2 * K(AXES); side++) {
      real *level = boxes + side * $box_count;
      for (whole count = ($points + $leaf - 1) / $leaf; count > LANES;
           level += count, count = (count + LANES - 1) / LANES) {
        for (whole n = 0; n < count; n++) {
          real *above = level + count + n / LANES;
          *above = n % LANES == 0 ? level[n] : side % 2 ? s_max(*above, level[n]) : s_min(*above, level[n]);
        }
      }
    }
#endif
  }
}
