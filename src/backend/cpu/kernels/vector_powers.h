// Cube roots and powers of vectors. A result that a real can hold, such as 10^2, is exact.

// Newton's steps on the inverse root need no division.
FUNCTION vreal v_cbrt(vreal x) {
  const real third = (real)1 / 3;
  const vreal size = v_abs(x);
  vreal turns;
  const vreal excess = v_excess(size, &turns), shifted = turns * third + ROUNDER;
  const vreal spare = turns - 3 * (shifted - ROUNDER);
  const vreal cube = (excess + 1) * ((spare * (real)0.25 + (real)0.75) * spare + 1);
  // `spare` is -1, 0 or 1, so parabolas give its powers of 2.
  vreal inverse = POLYNOMIAL(excess, INVERSE_CBRT_FACTORS) *
                  ((spare * (real)0.026810787939486 - (real)0.233110261955387) * spare + 1);
  if (REAL_BITS == 64) inverse += inverse * third * (1 - cube * inverse * (inverse * inverse));
  const vreal square = inverse * inverse, guess = cube * square;
  const vreal root = guess + v_less_product(cube, guess * guess, guess) * (square * third);
  const vreal result = v_with_sign(root * v_power_of_two((vbool)shifted - (vbool)v_splat(ROUNDER)), x);
  return v_select(v_is_ordinary(size), result, x);
}

// As v_log, with some ten more bits: a power magnifies its error by up to the range of the exponents.
FUNCTION vpair v_long_log(vreal x) {
  vreal turns;
  const vreal excess = v_excess(x, &turns), inverse = 1 / (excess + 2);
  vreal ratio = excess * inverse;
  OPAQUE(ratio);
  const vreal lost = v_less_product(excess - 2 * ratio, ratio, excess) * inverse;
  const vpair square = v_exact_product(ratio, ratio), cube = v_exact_product(square.high, ratio);
  const vpair cubic = v_exact_product(cube.high, v_splat(TWO_THIRDS[0]));
  const vpair linear = v_exact_sum(turns * LN_2[0], 2 * ratio), sum = v_exact_sum(linear.high, cubic.high);
  const vreal small = (square.low * ratio + cube.low) * TWO_THIRDS[0] + cubic.low + (linear.low + sum.low) +
                      lost * ((square.high * 2 + 2) * square.high + 2) + turns * LN_2[1];
  return v_exact_sum(
      sum.high, cube.high * (POLYNOMIAL(square.high, ATANH_FACTORS) * square.high + TWO_THIRDS[1]) + small);
}

// As v_exp, with hardly more error than one rounding. Where x is huge its low part is no number.
FUNCTION vreal v_long_exp(vpair x) {
  const vreal high = v_exp_range(x.high), shifted = high * LOG2_E + ROUNDER, turns = shifted - ROUNDER;
  const vreal near = high - turns * LN_2[0];
  const vreal low = v_only(v_lt(v_abs(x.low), v_splat(1)), x.low) - turns * LN_2[1], rest = near + low;
  const vpair start = v_exact_sum(v_splat(1), near);
  return v_scaled(start.high + (v_exp_series(rest) * (rest * rest) + (low + start.low)),
                  (vbool)shifted - (vbool)v_splat(ROUNDER));
}

// From |x|^y, which is right only if both are finite and x is not 0.
COLD_FUNCTION vreal v_special_powers(vreal x, vreal y, vreal power) {
  const vreal size = v_abs(x), zero = {0}, one = v_splat(1), infinite = v_splat(INFINITE), half = y * (real)0.5;
  const vbool is_ordinary = v_is_ordinary(size), is_whole = v_eq(v_round(y), y);
  const vreal limit = v_only(v_gt(size, one) ^ v_lt(y, zero), infinite);
  power = v_select(is_ordinary & v_lt(v_abs(y), infinite), power, limit);
  power = v_select(v_eq(size, one), one, power);
  power = v_with_sign(power, v_only(is_whole & v_ne(v_round(half), half), x));
  const vbool has_none = v_ne(x, x) | v_ne(y, y) | (v_lt(x, zero) & is_ordinary & ~is_whole);
  power = v_select(v_eq(x, one) | v_eq(y, zero), one, v_select(has_none, v_splat(NOT_A_NUMBER), power));
  return v_select(v_eq(y, v_splat((real)0.5)) & ~v_gt(x, zero), v_sqrt(x), power);
}

FUNCTION vreal v_pow(vreal x, vreal y) {
  const vpair logarithm = v_long_log(v_abs(x)), product = v_exact_product(logarithm.high, y);
  const vreal power = v_long_exp((vpair){product.high, logarithm.low * y + product.low});
  const vbool is_plain = v_is_ordinary(x) & v_lt(v_abs(y), v_splat(INFINITE));
  return RARELY(v_any(~is_plain)) ? v_special_powers(x, y, power) : power;
}
