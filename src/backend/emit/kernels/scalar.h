// Operations on single numbers, for both devices. FUNCTION and MATH come from the prelude of the device.
#define LARGEST_WHOLE 9223372036854775807LL
#define RARELY(condition) __builtin_expect(!!(condition), 0)

#define FROM_MATH(name)                                                                                        \
  FUNCTION real s_##name(real x) { return MATH(name)(x); }
FROM_MATH(sqrt)
FROM_MATH(cbrt)
FROM_MATH(exp)
FROM_MATH(expm1)
FROM_MATH(log)
#ifndef HAS_OWN_LOG1P
FROM_MATH(log1p)
#endif
FROM_MATH(log2)
FROM_MATH(log10)
#ifndef HAS_OWN_ANGLES
FROM_MATH(sin)
FROM_MATH(cos)
#endif
FROM_MATH(tan)
FROM_MATH(asin)
FROM_MATH(acos)
FROM_MATH(atan)
FROM_MATH(sinh)
FROM_MATH(cosh)
FROM_MATH(tanh)
FROM_MATH(asinh)
FROM_MATH(erf)
FROM_MATH(erfc)
FROM_MATH(floor)
FROM_MATH(ceil)

#ifndef LOG1P_UP_TO_ONE
#define LOG1P_UP_TO_ONE(x) s_log1p(x)
#endif

FUNCTION real s_abs(real x) { return MATH(fabs)(x); }
FUNCTION real s_round(real x) { return MATH(rint)(x); }
FUNCTION real s_pow(real x, real y) { return y == (real)0.5 ? s_sqrt(x) : MATH(pow)(x, y); }
FUNCTION real s_atan2(real x, real y) { return MATH(atan2)(x, y); }
#ifdef __CUDA_ARCH__
FUNCTION real s_rsqrt(real x) { return MATH(rsqrt)(x); }
#else
FUNCTION real s_rsqrt(real x) { return 1 / s_sqrt(x); }
#endif
FUNCTION real s_sign(real x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
FUNCTION real s_relu(real x) { return x < 0 ? 0 : x; }
FUNCTION real s_min(real x, real y) { return BETTER_OR_NAN(y < x, x, y); }
FUNCTION real s_max(real x, real y) { return BETTER_OR_NAN(y > x, x, y); }
#define keep_in(pick, place, value) (*(place) = pick(*(place), value))
// Either, if one is NaN.
FUNCTION real s_greater(real x, real y) { return GREATER(x, y); }
FUNCTION real s_chain(real x, real y) { return x == 0 || y == 0 ? 0 : x * y; }
FUNCTION real s_floor_div(real x, real y) { return s_floor(x / y); }
FUNCTION real s_softplus(real x) { return (x > 0 ? x : 0) + LOG1P_UP_TO_ONE(s_exp(-s_abs(x))); }
FUNCTION real s_select(int condition, real x, real y) { return condition ? x : y; }
FUNCTION int s_is_finite(real x) { return s_abs(x) < INFINITE; }
FUNCTION int s_is_normal(real x) {
  return s_is_finite(x) && s_abs(x) >= (REAL_BITS == 32 ? 0x1p-126 : 0x1p-1022);
}
FUNCTION double s_add_wide(double total, real x) { return total + x; }
FUNCTION real s_pinned(real x) {
#ifdef OPAQUE
  OPAQUE(x);
#endif
  return x;
}
FUNCTION real s_narrow(double x) { return (real)x; }

FUNCTION real s_sigmoid(real x) {
  const real small = s_exp(-s_abs(x));
  return OVER_ONE_TO_TWO(x < 0 ? small : 1, 1 + small);
}

FUNCTION real s_logaddexp(real x, real y) {
  return s_max(x, y) + LOG1P_UP_TO_ONE(s_exp(x == y ? 0 : -s_abs(x - y)));
}

// What special.h needs, as in vector_math.h.
#define s_if(condition, x, y) ((condition) ? (real)(x) : (real)(y))
#define s_any(condition) (condition)
FUNCTION real s_splat(real x) { return x; }
FUNCTION real s_with_sign(real size, real sign) { return MATH(copysign)(size, sign); }
FUNCTION real s_marked_mul(real x, real y) {
  return (x == 0 && s_with_sign(1, x) < 0) || (y == 0 && s_with_sign(1, y) < 0) ? 0 : x * y;
}
FUNCTION real s_less_product(real z, real x, real y) { return MATH(fma)(-x, y, z); }
FUNCTION real s_polynomial(real x, const real *factors, int count) {
  real sum = factors[count - 1];
  UNROLLED for (int n = count - 2; n >= 0; n--) sum = sum * x + factors[n];
  return sum;
}
FUNCTION int s_is_order(real order) { return order >= 0 && order <= 100 && order == (int)order; }
#define s_by_order(function, order, x) (s_is_order(order) ? function((int)(order), x) : NOT_A_NUMBER)

// The random numbers of ir/ops.c.
FUNCTION unsigned long long s_scrambled(whole key) {
  unsigned long long x = ((unsigned long long)key + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
  return x ^ x >> 31;
}
FUNCTION whole s_hash_int(whole key, whole next) {
  return (whole)(s_scrambled(key) + (unsigned long long)next);
}
FUNCTION real s_uniform_int(whole key) {
  const real share = (real)(whole)(s_scrambled(key) >> 12) * (real)0x1p-52, most = (real)(1 - 0x1p-24);
  return share < most ? share : most;
}
FUNCTION real s_normal_int(whole key) {
  const real size = s_uniform_int((whole)(key + (1ULL << 63))),
             turn = s_uniform_int((whole)(key + (1ULL << 62)));
  return s_sqrt(-2 * s_log(size + (real)0x1p-53)) * s_cos((real)6.283185307179586 * turn);
}

FUNCTION real s_mod(real x, real y) {
  const real rest = MATH(fmod)(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

FUNCTION whole s_abs_int(whole x) { return x < 0 ? -x : x; }
FUNCTION whole s_sign_int(whole x) { return (x > 0) - (x < 0); }
FUNCTION whole s_relu_int(whole x) { return x < 0 ? 0 : x; }
FUNCTION whole s_min_int(whole x, whole y) { return y < x ? y : x; }
FUNCTION whole s_max_int(whole x, whole y) { return y > x ? y : x; }
FUNCTION whole s_select_int(int condition, whole x, whole y) { return condition ? x : y; }

FUNCTION whole s_mod_int(whole x, whole y) {
  const whole rest = y == 0 || y == -1 ? 0 : x % y;
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

FUNCTION whole s_floor_div_int(whole x, whole y) {
  return y == 0 || y == -1 ? x * y : x / y - (x % y != 0 && (x < 0) != (y < 0));
}

FUNCTION whole s_digit_int(whole x, whole weight, whole extent) {
  return (x | weight | extent) >> 32 ? x / weight % extent : (unsigned)x / (unsigned)weight % (unsigned)extent;
}

FUNCTION real s_real_int(whole x) { return (real)x; }
FUNCTION real s_real_bool(int x) { return x ? 1 : 0; }
FUNCTION whole s_int_bool(int x) { return x; }
FUNCTION whole s_int(real x) {
  return s_abs(x) < (real)(1LL << 62) ? (whole)x : x > 0 ? 1LL << 62 : -(1LL << 62);
}

FUNCTION whole s_in_bounds(whole position, whole extent) {
  return (unsigned long long)position < (unsigned long long)extent ? position : 0;
}

// The first fault stays in the record.
FUNCTION whole s_checked(whole position, whole extent, int active, whole site, whole *record) {
  if ((unsigned long long)position < (unsigned long long)extent) return position;
  if (active && claim(record, site + 1)) record[1] = position;
  return 0;
}

// The last row that starts at the position or before it.
FUNCTION whole s_row_of(whole position, const whole *offsets, whole rows) {
  whole row = 0;
  for (; rows > 1; rows -= rows / 2) row += s_load(offsets + row + rows / 2) <= position ? rows / 2 : 0;
  return row;
}

// Whether key x with label i comes before key y with label j. NaN is last.
#define RISING(x, i, y, j)                                                                                     \
  (((x) != (x)) != ((y) != (y)) ? (y) != (y) : (x) < (y) || (!((y) < (x)) && (i) < (j)))

// The number at that place among all of its type in rising order, with NaN after infinity.
FUNCTION real s_real_of_order(unsigned long long place) {
  const unsigned long long sign = 1ULL << (REAL_BITS - 1),
                           below_infinity = REAL_BITS == 32 ? 0x7fffff : 0xfffffffffffff;
  union {
    unsigned long long bits;
    real value;
  } number = {place & sign ? place ^ sign : ~(place > below_infinity ? place : below_infinity)};
  return number.value;
}
FUNCTION whole s_whole_of_order(unsigned long long place) { return (whole)(place ^ 1ULL << 63); }
FUNCTION int s_bit_count(whole x) {
  int count = 0;
  while (x >> count) count++;
  return count;
}

// How a pair kernel joins the results of two blocks.
#define JOIN_SUM(total, x) ((total) + (x))
#define JOIN_MIN(total, x) s_min((real)(total), x)
#define JOIN_MAX(total, x) s_max((real)(total), x)
