// Exponentials and logarithms of vectors, and the functions that are made of them.
#if REAL_BITS == 32
#define EXP_TERMS 7
#define LOG_TERMS 5
#else
#define EXP_TERMS 13
#define LOG_TERMS 11
#endif
#define LOG2_E ((real)1.4426950408889634)

// A long one goes two factors at a time, which halves the wait.
FUNCTION vreal v_polynomial(vreal x, const real *factors, int count) {
  const int single = count < 8 ? count - 1 : 1 - count % 2;
  const vreal square = x * x;
  vreal sum = v_splat(factors[count - 1]);
  UNROLLED for (int n = count - 2; n > single; n -= 2) sum = sum * square + (x * factors[n] + factors[n - 1]);
  UNROLLED for (int n = single - 1; n >= 0; n--) sum = sum * x + factors[n];
  return sum;
}
#define POLYNOMIAL(x, factors) v_polynomial(x, factors, sizeof(factors) / sizeof(real))
#define ODD_POLYNOMIAL(x, square, factors) (POLYNOMIAL(square, factors) * ((square) * (x)) + (x))

// (exp(x) - 1 - x) / x^2 near 0.
FUNCTION vreal v_exp_series(vreal x) {
  double factorial = 1;
  UNROLLED for (int n = 2; n <= EXP_TERMS; n++) factorial *= n;
  vreal series = v_splat((real)(1 / factorial));
  UNROLLED for (int n = EXP_TERMS; n > 2; n--) series = series * x + (real)(1 / (factorial /= n));
  return series;
}

// Splits exp(x) into 2^exponent * (1 + the result).
FUNCTION vreal v_exp_fraction(vreal x, vbool *exponent) {
  const vreal shifted = x * LOG2_E + ROUNDER, turns = shifted - ROUNDER;
  const vreal rest = x - turns * LN_2[0] - turns * LN_2[1];
  *exponent = (vbool)shifted - (vbool)v_splat(ROUNDER);
  return v_exp_series(rest) * (rest * rest) + rest;
}

FUNCTION vreal v_exp_range(vreal x) {
  return v_lesser(v_splat(EXPONENT_BIAS - 1), v_greater(v_splat(1 - EXPONENT_BIAS), x));
}

// The scale comes in two halves, so that results overflow and underflow gradually.
FUNCTION vreal v_scaled(vreal x, vbool exponent) {
  const vbool half = exponent >> 1;
  return x * v_power_of_two(half) * v_power_of_two(exponent - half);
}

FUNCTION vreal v_exp_over(vreal x, int halvings) {
  vbool exponent;
  const vreal fraction = v_exp_fraction(v_exp_range(x), &exponent);
#if VECTOR_BYTES == 64
  // Lanes that vanish are masked, since this instruction is slow to underflow.
  vreal power;
  unsigned short counts;
  __asm__(PACKED("cmpnlt") " %2, %1, %0" : "=k"(counts) : "v"(x), "v"(v_splat(REAL_BITS == 32 ? -104 : -746)));
  __asm__(PACKED("scalef") " %2, %1, %0%{%3%}%{z%}"
          : "=v"(power)
          : "v"(fraction + 1), "v"(__builtin_convertvector(exponent - halvings, vreal)), "Yk"(counts));
  return power;
#else
  return v_scaled(fraction + 1, exponent - halvings);
#endif
}
FUNCTION vreal v_exp(vreal x) { return v_exp_over(x, 0); }

FUNCTION vreal v_expm1(vreal x) {
  vbool exponent;
  const vreal fraction = v_exp_fraction(v_lesser(v_splat(40), v_greater(v_splat(-40), x)), &exponent);
  const vreal scale = v_power_of_two(exponent), result = v_with_sign(scale * fraction + (scale - 1), x);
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

FUNCTION vbool v_is_ordinary(vreal x) { return v_gt(x, v_splat(0)) & v_lt(x, v_splat(INFINITE)); }

// Splits a positive x into 2^turns * (1 + the result), whose last factor is within sqrt(2) of 1.
FUNCTION vreal v_excess(vreal x, vreal *turns) {
  const vbool tiny = v_lt(x, v_power_of_two((vbool){0} + (1 - EXPONENT_BIAS)));
  const vbool scaled = (vbool)v_select(tiny, x * ALL_WHOLE, x);
  const vbool exponent = (scaled - (vbool)v_splat((real)0.7071067811865476)) >> FRACTION_BITS;
  *turns = (vreal)(exponent - (tiny & FRACTION_BITS) + (vbool)v_splat(ROUNDER)) - ROUNDER;
  return (vreal)(scaled - (exponent << FRACTION_BITS)) - 1;
}

// log(1 + excess) is twice the inverse hyperbolic tangent of excess / (excess + 2). `of_two` is the logarithm
// of 2 in two parts, and `of_e` that of e.
FUNCTION vreal v_logarithm(vreal x, real of_two, real of_two_low, real of_e) {
  vreal turns;
  const vreal excess = v_excess(x, &turns), ratio = excess / (excess + 2), square = ratio * ratio;
  vreal series = v_splat((real)2 / (2 * LOG_TERMS + 1));
  UNROLLED for (int n = LOG_TERMS - 1; n > 0; n--) series = series * square + (real)2 / (2 * n + 1);
  const vreal small = turns * of_two_low + ratio * of_e * (square * series - excess);
  const vreal special = v_select(v_eq(x, v_splat(0)), v_splat(-INFINITE),
                                 v_select(v_lt(x, v_splat(0)), v_splat(NOT_A_NUMBER), x));
  return v_select(v_is_ordinary(x), turns * of_two + (small + excess * of_e), special);
}
FUNCTION vreal v_log(vreal x) { return v_logarithm(x, LN_2[0], LN_2[1], 1); }
FUNCTION vreal v_log2(vreal x) { return v_logarithm(x, 1, 0, LOG2_E); }
FUNCTION vreal v_log10(vreal x) { return v_logarithm(x, LOG10_2[0], LOG10_2[1], (real)0.4342944819032518); }

// The second term makes up for the rounding of 1 + x.
FUNCTION vreal v_log1p(vreal x) {
  OPAQUE(x);
  const vreal sum = x + 1, lost = (x - (sum - 1)) / sum;
  return v_with_sign(v_log(sum) + v_only(v_eq(lost, lost), lost), x);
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

// Joins the terms in pairs, and those again. It takes more multiplications, but waits for few.
FUNCTION vreal v_polynomial_in_pairs(vreal x, const real *factors, int count) {
  vreal terms[16];
  UNROLLED for (int n = 0; n < count; n += 2) terms[n / 2] =
      n + 1 < count ? x * factors[n + 1] + factors[n] : v_splat(factors[n]);
  UNROLLED for (int level = 0; level < 4; level++) {
    const int apart = 1 << level;
    x *= x;
    UNROLLED for (int n = 0; 2 * (n + apart) < count; n += 2 * apart) terms[n] += terms[n + apart] * x;
  }
  return terms[0];
}

// In a scan each one waits for the last, so it is built for a short wait. Subnormal numbers are slow, and are
// left out unless the larger argument is itself that small.
FUNCTION vreal v_logaddexp(vreal x, vreal y) {
  const vreal larger = v_max(x, y),
              gap = v_greater(v_lesser(x, y) - v_greater(x, y), v_splat(-EXPONENT_BIAS / LOG2_E));
  const vreal shifted = gap * LOG2_E + (ROUNDER + EXPONENT_BIAS), turns = shifted - (ROUNDER + EXPONENT_BIAS);
  const vreal rest = gap - turns * LN_2[0] - turns * LN_2[1], scale = (vreal)((vbool)shifted << FRACTION_BITS);
  real factors[EXP_TERMS] = {1};
  UNROLLED for (int n = 1; n < EXP_TERMS; n++) factors[n] = factors[n - 1] / (n + 1);
  vreal excess = v_polynomial_in_pairs(rest, factors, EXP_TERMS) * (rest * scale) + scale;
  const vbool is_tiny = v_lt(v_abs(larger), v_power_of_two((vbool){0} + (2 * FRACTION_BITS - EXPONENT_BIAS)));
  if (RARELY(v_any(is_tiny))) excess = v_select(is_tiny, v_exp(-v_abs(x - y)), excess);
  const vreal series =
      v_polynomial_in_pairs(excess - (real)0.5, LOG1P_FACTORS, sizeof LOG1P_FACTORS / sizeof(real));
  return larger + (series * (excess * excess) + excess);
}

FUNCTION vreal v_cosh(vreal x) {
  const vreal half = v_exp_over(v_abs(x), 1);
  return half + (real)0.25 / half;
}

FUNCTION vreal v_sinh(vreal x) {
  const vreal size = v_abs(x), half = v_exp_over(size, 1), small = ODD_POLYNOMIAL(size, x * x, SINH_FACTORS);
  return v_with_sign(v_select(v_lt(size, v_splat(1)), small, half - (real)0.25 / half), x);
}

// Where the square might overflow, the 1 beside it has long been lost.
FUNCTION vreal v_asinh(vreal x) {
  const vreal size = v_abs(x), square = x * x, small = ODD_POLYNOMIAL(size, square, ASINH_FACTORS);
  const vbool is_huge = v_gt(size, v_splat(ALL_WHOLE));
  const vreal large =
      v_log(size + v_only(~is_huge, v_sqrt(square + 1))) + v_only(is_huge, v_splat(LN_2[0] + LN_2[1]));
  return v_with_sign(v_select(v_lt(size, v_splat((real)0.5625)), small, large), x);
}

FUNCTION vreal v_erf(vreal x) {
  const vreal size = v_lesser(v_splat(REAL_BITS == 32 ? 4 : 6), v_abs(x));
  const vreal small = POLYNOMIAL(size * size, ERF_FACTORS) * size + size;
  const vreal large = 1 - v_exp2(POLYNOMIAL(size - 1, ERF_TAIL_FACTORS));
  return v_with_sign(v_select(v_gt(size, v_splat(1)), large, small), x);
}

// The exponential would magnify the rounding of x^2, so that is made up for.
FUNCTION vreal v_erfc(vreal x) {
  const vreal size = v_lesser(v_splat(REAL_BITS == 32 ? 10.5 : 27.5), v_abs(x)), share = size / (size + 3);
  const vpair square = v_exact_product(size, size);
  vbool exponent;
  const vreal fraction = v_exp_fraction(-square.high, &exponent);
  const vreal fitted = share * POLYNOMIAL(share - (real)0.5, ERFC_FACTORS);
  const vreal excess = fitted - square.low * (fitted + 1);
  const vreal tail = v_scaled((fraction * excess + excess + fraction + 1) / (2 * size + 1), exponent);
  return v_select(v_lt(x, v_splat(0)), 2 - tail, tail);
}

// For special.h: a choice between vectors or numbers.
#define v_if(condition, x, y) v_select((vbool)(condition), (x) - (vreal){0}, (y) - (vreal){0})

// Also for special.h: a function of one order for all lanes. If theirs differ, it runs for each.
#define v_by_order(function, order, x)                                                                         \
  ({                                                                                                           \
    vreal all_ = v_splat(NOT_A_NUMBER);                                                                        \
    const int runs_ = v_any(v_ne(order, v_splat((order)[0]))) ? LANES : 1;                                     \
    for (int l = 0; l < runs_; l++)                                                                            \
      if (s_is_order((order)[l])) all_ = v_if((order) == (order)[l], function((int)(order)[l], x), all_);      \
    all_;                                                                                                      \
  })
