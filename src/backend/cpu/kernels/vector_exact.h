// Operations on vectors that lose nothing: the errors of sums and products, whole numbers, and remainders.
#if REAL_BITS == 32
#define FRACTION_BITS 23
#define EXPONENT_BIAS 127
#else
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#endif
// Every real from here on is a whole number.
#define ALL_WHOLE ((real)(1LL << FRACTION_BITS))
// Added to a small number, it rounds that and leaves it as an integer in the low bits.
#define ROUNDER ((real)(3LL << (FRACTION_BITS - 1)))

FUNCTION vreal v_power_of_two(vbool exponent) { return (vreal)((exponent + EXPONENT_BIAS) << FRACTION_BITS); }
FUNCTION vreal v_times_sign(vreal x, vreal sign) { return (vreal)((vbool)x ^ ((vbool)sign & SIGN_BIT)); }
FUNCTION vreal v_only(vbool mask, vreal x) { return (vreal)((vbool)x & mask); }

// A number with twice the digits, as a sum.
typedef struct {
  vreal high, low;
} vpair;

// x must be the larger in size, or 0.
FUNCTION vpair v_exact_sum(vreal x, vreal y) {
  OPAQUE(x);
  OPAQUE(y);
  const vreal sum = x + y;
  return (vpair){sum, (x - sum) + y};
}

#if defined(__FMA__)
// z - x * y, with all its digits where the two cancel.
FUNCTION vreal v_less_product(vreal z, vreal x, vreal y) {
  __asm__(PACKED("fnmadd231") " %2, %1, %0" : "+v"(z) : "v"(x), "v"(y));
  return z;
}
FUNCTION vpair v_exact_product(vreal x, vreal y) {
  vreal product = x * y, error = product;
  OPAQUE(product);
  __asm__(PACKED("fmsub231") " %2, %1, %0" : "+v"(error) : "v"(x), "v"(y));
  return (vpair){product, error};
}
#else
FUNCTION vpair v_halves(vreal x) {
  const bits last = (bits)1 << (FRACTION_BITS / 2 + 1);
  const vreal high = (vreal)(((vbool)x + last / 2) & -last);
  return (vpair){high, x - high};
}
FUNCTION vpair v_exact_product(vreal x, vreal y) {
  const vpair a = v_halves(x), b = v_halves(y);
  vreal product = x * y;
  OPAQUE(product);
  return (vpair){product, a.high * b.high - product + a.high * b.low + a.low * b.high + a.low * b.low};
}
FUNCTION vreal v_less_product(vreal z, vreal x, vreal y) {
  const vpair product = v_exact_product(x, y);
  return z - product.high - product.low;
}
#endif

#if defined(__AVX__)
#if VECTOR_BYTES == 64
#define ROUNDED(x, mode) __asm__(PACKED("rndscale") " %2, %1, %0" : "=v"(x) : "v"(x), "i"(8 + (mode)))
#else
#define ROUNDED(x, mode) __asm__(PACKED("round") " %2, %1, %0" : "=x"(x) : "x"(x), "i"(8 + (mode)))
#endif
FUNCTION vreal v_round(vreal x) {
  ROUNDED(x, 0);
  return x;
}
FUNCTION vreal v_floor(vreal x) {
  ROUNDED(x, 1);
  return x;
}
#else
FUNCTION vreal v_round(vreal x) {
  const vreal size = v_abs(x), shift = v_only(v_lt(size, v_splat(ALL_WHOLE)), v_splat(ALL_WHOLE));
  return v_with_sign(size + shift - shift, x);
}
FUNCTION vreal v_floor(vreal x) {
  const vreal nearest = v_round(x);
  return nearest - v_real_bool(v_gt(nearest, x));
}
#endif
FUNCTION vreal v_ceil(vreal x) { return -v_floor(-x); }
FUNCTION vreal v_floor_div(vreal x, vreal y) { return v_floor(x / y); }

COLD_FUNCTION vreal v_mod_by_lanes(vreal x, vreal y) { return LANEWISE(vreal, s_mod(x[l], y[l])); }

// The rounded quotient can be one too large. Past the digits of a real it says nothing of the remainder.
FUNCTION vreal v_mod(vreal x, vreal y) {
  const vreal size = v_abs(x), step = v_abs(y), steps = v_floor(size / step), zero = {0};
  const vreal rest = v_less_product(size, steps, step);
  if (RARELY(v_any(~(v_lt(steps, v_splat(ALL_WHOLE)) & v_lt(v_abs(rest), step))))) return v_mod_by_lanes(x, y);
  const vreal cut = v_with_sign(rest + v_only(v_lt(rest, zero), step), x);
  return v_select(v_ne(cut, zero) & (v_lt(x, zero) ^ v_lt(y, zero)), cut + y, cut);
}
