// Elementary functions on vectors, to within 4 units in the last place.
#if REAL_BITS == 32
#define FRACTION_BITS 23
#define EXPONENT_BIAS 127
#define EXP_TERMS 7
#define LOG_TERMS 5
#else
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#define EXP_TERMS 13
#define LOG_TERMS 11
#endif
// Added to a small number, it rounds that and leaves it as an integer in the low bits.
#define ROUNDER ((real)(3LL << (FRACTION_BITS - 1)))
// The first part of log(2) has so few bits that its product with any exponent is exact.
#define LOG_2_HIGH ((real)0.693359375)
#define LOG_2_LOW ((real) - 2.1219444005469058e-4)

FUNCTION vreal v_power_of_two(vbool exponent) { return (vreal)((exponent + EXPONENT_BIAS) << FRACTION_BITS); }

// Splits exp(x) into 2^exponent * (1 + the result).
FUNCTION vreal v_exp_fraction(vreal x, vbool *exponent) {
  const vreal shifted = x * (real)1.4426950408889634 + ROUNDER, turns = shifted - ROUNDER;
  const vreal rest = x - turns * LOG_2_HIGH - turns * LOG_2_LOW;
  *exponent = (vbool)shifted - (vbool)v_splat(ROUNDER);
  double factorial = 1;
  UNROLLED for (int n = 2; n <= EXP_TERMS; n++) factorial *= n;
  vreal series = v_splat((real)(1 / factorial));
  UNROLLED for (int n = EXP_TERMS; n > 2; n--) series = series * rest + (real)(1 / (factorial /= n));
  return series * (rest * rest) + rest;
}

// The scale comes in two halves, so that results overflow and underflow gradually.
FUNCTION vreal v_exp(vreal x) {
  vbool exponent;
  const real limit = EXPONENT_BIAS - 1;
  const vreal fraction = v_exp_fraction(v_lesser(v_splat(limit), v_greater(v_splat(-limit), x)), &exponent);
  const vbool half = exponent >> 1;
  return (fraction + 1) * v_power_of_two(half) * v_power_of_two(exponent - half);
}

FUNCTION vreal v_expm1(vreal x) {
  vbool exponent;
  const vreal fraction = v_exp_fraction(v_lesser(v_splat(40), v_greater(v_splat(-40), x)), &exponent);
  const vreal scale = v_power_of_two(exponent), result = scale * fraction + (scale - 1);
  const vbool large = v_gt(x, v_splat(40));
  return RARELY(v_any(large)) ? v_select(large, v_exp(x), result) : result;
}

// For quick terms: within a few units in the last place, 0 where the result would be subnormal, and infinite
// from 2^(EXPONENT_BIAS + 0.5) at the earliest.
#if VECTOR_BYTES == 64
FUNCTION vreal v_exp2(vreal x) {
  enum { TOWARDS_MINUS_INFINITY = 9 };
  vreal rest, power;
  unsigned short is_normal;
  __asm__(PACKED("reduce") " %2, %1, %0" : "=v"(rest) : "v"(x), "i"(TOWARDS_MINUS_INFINITY));
  __asm__(PACKED("cmpnlt") " %2, %1, %0" : "=k"(is_normal) : "v"(x), "v"(v_splat(1 - EXPONENT_BIAS)));
#if REAL_BITS == 32
  static const real factors[] = {0.693151311807118, 0.24016445013637897, 0.05579991315007284,
                                 0.00901703027536743, 0.0018671300868071173};
#else
  static const real factors[] = {0.693147180559909,      0.24022650696094666,   0.055504108632586154,
                                 0.00961812938446118,    0.0013333544570021518, 0.0001540393973721421,
                                 1.5244895820725766e-05, 1.331080040424144e-06, 9.46965397326754e-08,
                                 9.935321385365477e-09};
#endif
  enum { LAST = sizeof factors / sizeof(real) - 1 };
  vreal series = v_splat(factors[LAST]);
  UNROLLED for (int n = LAST - 1; n >= 0; n--) series = series * rest + factors[n];
  __asm__(PACKED("scalef") " %2, %1, %0%{%3%}%{z%}"
          : "=v"(power)
          : "v"(series * rest + 1), "v"(x), "Yk"(is_normal));
  return power;
}
#else
FUNCTION vreal v_exp2(vreal x) {
  x = v_lesser(v_splat(EXPONENT_BIAS + 1), v_greater(v_splat(-EXPONENT_BIAS), x));
  const vreal shifted = x + (ROUNDER + EXPONENT_BIAS), rest = x - (shifted - (ROUNDER + EXPONENT_BIAS));
#if REAL_BITS == 32
  vreal series = rest * (real)0.001326472731307149 + (real)0.009671512991189957;
  series = ((series * rest + (real)0.05550733581185341) * rest + (real)0.24022242426872253) * rest +
           (real)0.6931470036506653;
#else
  // Even and odd powers apart, which halves the wait.
  static const real factors[] = {0.6931471805599453,    0.24022650695910097,   0.0555041086648216,
                                 0.009618129107606888,  0.0013333558146416936, 0.0001540353044173605,
                                 1.525273382983612e-05, 1.321544258792169e-06, 1.0178062445845774e-07,
                                 7.072585949269223e-09, 4.4549605981865186e-10};
  const vreal square = rest * rest;
  vreal even = square * factors[10] + factors[8], odd = v_splat(factors[9]);
  UNROLLED for (int n = 6; n >= 0; n -= 2) even = even * square + factors[n],
                                           odd = odd * square + factors[n + 1];
  const vreal series = odd * rest + even;
#endif
  return (series * rest + 1) * (vreal)((vbool)shifted << FRACTION_BITS);
}
#endif

// With x = 2^exponent * m and m near 1, log(m) is twice the inverse hyperbolic tangent of (m - 1) / (m + 1).
FUNCTION vreal v_log(vreal x) {
  const vbool tiny = v_lt(x, v_power_of_two((vbool){0} + (1 - EXPONENT_BIAS)));
  const vbool scaled = (vbool)v_select(tiny, x * (real)(1LL << FRACTION_BITS), x);
  const vbool exponent = (scaled - (vbool)v_splat((real)0.7071067811865476)) >> FRACTION_BITS;
  const vreal excess = (vreal)(scaled - (exponent << FRACTION_BITS)) - 1;
  const vreal turns = (vreal)(exponent - (tiny & FRACTION_BITS) + (vbool)v_splat(ROUNDER)) - ROUNDER;
  const vreal ratio = excess / (excess + 2), square = ratio * ratio;
  vreal series = v_splat((real)2 / (2 * LOG_TERMS + 1));
  UNROLLED for (int n = LOG_TERMS - 1; n > 0; n--) series = series * square + (real)2 / (2 * n + 1);
  const vreal result = turns * LOG_2_HIGH + (turns * LOG_2_LOW + ratio * (square * series - excess) + excess);
  const vreal special = v_select(v_eq(x, v_splat(0)), v_splat(-INFINITE),
                                 v_select(v_lt(x, v_splat(0)), v_splat(NOT_A_NUMBER), x));
  return v_select(v_gt(x, v_splat(0)) & v_lt(x, v_splat(INFINITE)), result, special);
}

// The second term makes up for the rounding of 1 + x.
FUNCTION vreal v_log1p(vreal x) {
  OPAQUE(x);
  const vreal sum = x + 1, lost = (x - (sum - 1)) / sum;
  return v_log(sum) + v_select(v_eq(lost, lost), lost, v_splat(0));
}

FUNCTION vreal v_tanh(vreal x) {
  const vreal less_one = v_expm1(-2 * v_abs(x));
  return v_with_sign(v_abs(less_one) / (less_one + 2), x);
}

FUNCTION vreal v_sigmoid(vreal x) {
  const vreal small = v_exp(-v_abs(x));
  return v_select(v_lt(x, v_splat(0)), small, v_splat(1)) / (small + 1);
}

FUNCTION vreal v_softplus(vreal x) { return v_relu(x) + v_log1p(v_exp(-v_abs(x))); }
FUNCTION vreal v_log2(vreal x) { return LANEWISE(vreal, s_log2(x[l])); }

#define ONE_LANE_AT_A_TIME(name)                                                                               \
  FUNCTION vreal v_##name(vreal x) { return LANEWISE(vreal, s_##name(x[l])); }
ONE_LANE_AT_A_TIME(cbrt)
ONE_LANE_AT_A_TIME(log10)
ONE_LANE_AT_A_TIME(sin)
ONE_LANE_AT_A_TIME(cos)
ONE_LANE_AT_A_TIME(tan)
ONE_LANE_AT_A_TIME(asin)
ONE_LANE_AT_A_TIME(acos)
ONE_LANE_AT_A_TIME(atan)
ONE_LANE_AT_A_TIME(sinh)
ONE_LANE_AT_A_TIME(cosh)
ONE_LANE_AT_A_TIME(asinh)
ONE_LANE_AT_A_TIME(erf)
ONE_LANE_AT_A_TIME(erfc)
ONE_LANE_AT_A_TIME(floor)
ONE_LANE_AT_A_TIME(ceil)
ONE_LANE_AT_A_TIME(round)

FUNCTION vreal v_pow(vreal x, vreal y) { return LANEWISE(vreal, s_pow(x[l], y[l])); }
FUNCTION vreal v_atan2(vreal x, vreal y) { return LANEWISE(vreal, s_atan2(x[l], y[l])); }
FUNCTION vreal v_mod(vreal x, vreal y) { return LANEWISE(vreal, s_mod(x[l], y[l])); }
FUNCTION vreal v_floor_div(vreal x, vreal y) { return v_floor(x / y); }
