// Trigonometric functions on vectors, and their inverses.

// From this on, three parts of pi are too few, and the C library takes over.
#define LARGEST_ANGLE ((real)(REAL_BITS == 32 ? 0x1p18 : 0x1p40))
#define ANGLE_SCALE ((real)(REAL_BITS == 32 ? 0x1p110 : 0x1p984))

// The whole quarter turns of x, as the low bits of a number. A large angle overflows on the way, which makes
// its rest NaN.
FUNCTION vreal v_quarter_turns(vreal x) {
  return x * ANGLE_SCALE * ((real)0.6366197723675814 / ANGLE_SCALE) + ROUNDER;
}

FUNCTION vreal v_rest_of_angle(vreal x, vreal quarters) {
  const vreal turns = quarters - ROUNDER, near = v_less_product(x, turns, v_splat(HALF_PI[0]));
  return v_less_product(near, turns, v_splat(HALF_PI[1])) - turns * HALF_PI[2];
}

// A sine or a cosine, but for its sign: after an odd number of quarter turns, they change places.
FUNCTION vreal v_wave(int is_sine, vreal rest, vreal quarters) {
  const vreal square = rest * rest, sine = ODD_POLYNOMIAL(rest, square, SIN_FACTORS);
  const vreal cosine = (POLYNOMIAL(square, COS_FACTORS) * square - (real)0.5) * square + 1;
  const vbool is_odd = (vbool)quarters << (REAL_BITS - 1);
  vreal even = is_sine ? sine : cosine, odd = is_sine ? cosine : sine;
#if VECTOR_BYTES == 32
  __asm__(PACKED("blendv") " %3, %2, %1, %0" : "=x"(even) : "x"(even), "x"(odd), "x"(is_odd));
  return even;
#else
  return v_select(is_odd < 0, odd, even);
#endif
}
FUNCTION vreal v_quick_sin(vreal rest, vreal quarters) {
  return v_times_sign(v_wave(1, rest, quarters), (vreal)((vbool)quarters << (REAL_BITS - 2)));
}
FUNCTION vreal v_quick_cos(vreal rest, vreal quarters) {
  const vbool sign = ((vbool)quarters << (REAL_BITS - 2)) + ((bits)1 << (REAL_BITS - 2));
  return v_times_sign(v_wave(0, rest, quarters), (vreal)sign);
}

COLD_FUNCTION vreal v_large_angles(real (*function)(real), vreal x, vreal others) {
  return LANEWISE(vreal, s_abs(x[l]) >= LARGEST_ANGLE ? function(x[l]) : others[l]);
}
FUNCTION vreal v_any_angle(real (*function)(real), vreal x, vreal result) {
  return RARELY(v_any(v_ge(v_abs(x), v_splat(LARGEST_ANGLE)))) ? v_large_angles(function, x, result) : result;
}

// These take the size of x, so that a zero keeps its sign.
FUNCTION vreal v_sin(vreal x) {
  const vreal quarters = v_quarter_turns(v_abs(x)), rest = v_rest_of_angle(v_abs(x), quarters);
  return v_any_angle(s_sin, x, v_times_sign(v_quick_sin(rest, quarters), x));
}

FUNCTION vreal v_cos(vreal x) {
  const vreal quarters = v_quarter_turns(v_abs(x)), rest = v_rest_of_angle(v_abs(x), quarters);
  return v_any_angle(s_cos, x, v_quick_cos(rest, quarters));
}

FUNCTION vreal v_tan(vreal x) {
  const vreal quarters = v_quarter_turns(v_abs(x)), rest = v_rest_of_angle(v_abs(x), quarters);
  const vreal ratio = v_quick_sin(rest, quarters) / v_quick_cos(rest, quarters);
  return v_any_angle(s_tan, x, v_times_sign(ratio, x));
}

// asin(|x|), or half of acos(|x|) where that is the smaller angle of the two.
FUNCTION vreal v_small_arc(vreal x, vbool *is_half) {
  const vreal size = v_abs(x);
  *is_half = v_gt(size, v_splat((real)0.5));
  const vreal square = v_select(*is_half, (real)0.5 - (real)0.5 * size, size * size);
  return ODD_POLYNOMIAL(v_select(*is_half, v_sqrt(square), size), square, ASIN_FACTORS);
}

FUNCTION vreal v_asin(vreal x) {
  vbool is_half;
  const vreal arc = v_small_arc(x, &is_half);
  return v_with_sign(v_select(is_half, HALF_PI[0] - 2 * arc + HALF_PI[1], arc), x);
}

FUNCTION vreal v_acos(vreal x) {
  vbool is_half;
  const vreal arc = v_with_sign(v_small_arc(x, &is_half), x);
  return v_select(is_half, 2 * arc + v_only(v_lt(x, v_splat(0)), v_splat(2 * HALF_PI[0])), HALF_PI[0] - arc);
}

// The angle of a slope up to 1, which is taken against the vertical where it `is_steep`.
FUNCTION vreal v_angle_of_slope(vreal slope, vbool is_steep) {
  const vreal angle = ODD_POLYNOMIAL(slope, slope * slope, ATAN_FACTORS);
  return v_select(is_steep, HALF_PI[0] - angle, angle);
}

FUNCTION vreal v_atan(vreal x) {
  const vreal size = v_abs(x);
  return v_with_sign(v_angle_of_slope(v_lesser(1 / size, size), v_gt(size, v_splat(1))), x);
}

FUNCTION vreal v_atan2(vreal y, vreal x) {
  const vreal rise = v_abs(y), run = v_abs(x), zero = {0};
  const vreal ratio = v_lesser(run, rise) / v_greater(rise, run);
  // Two zeros, or two infinities, have no ratio.
  const vreal slope = v_select(v_eq(rise, run), v_real_bool(v_ne(run, zero)), ratio);
  const vreal angle = v_angle_of_slope(slope, v_gt(rise, run));
  return v_with_sign(v_select(v_lt(v_with_sign(v_splat(1), x), zero), 2 * HALF_PI[0] - angle, angle), y);
}

// The random numbers of ir/ops.c.
typedef unsigned long long vkey __attribute__((vector_size(8 * LANES)));
typedef double vkey_real __attribute__((vector_size(8 * LANES)));
FUNCTION vkey v_scrambled(vint key) {
  vkey x = ((vkey)key + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
  return x ^ x >> 31;
}
FUNCTION vint v_hash_int(vint key, vint next) { return (vint)(v_scrambled(key) + (vkey)next); }
// The bits become the fraction of a number from 1 to 2.
FUNCTION vreal v_uniform_int(vint key) {
  const vkey_real share = (vkey_real)(v_scrambled(key) >> 12 | 0x3ffULL << 52) - 1;
  return v_lesser(__builtin_convertvector(share, vreal), v_splat((real)(1 - 0x1p-24)));
}
FUNCTION vreal v_normal_int(vint key) {
  const vreal size = v_uniform_int((vint)((vkey)key + (1ULL << 63))),
              turn = v_uniform_int((vint)((vkey)key + (1ULL << 62)));
  return v_sqrt(-2 * v_log(size + (real)0x1p-53)) * v_cos((real)6.283185307179586 * turn);
}
