// The operand that a kernel packs for the tensor cores.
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
