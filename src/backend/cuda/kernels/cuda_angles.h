// The sine and cosine in float32, within 2 units in the last place. CUDA's own carry their code for huge
// arguments into every use, which crowds a loop of terms out of the instruction cache.
#define HAS_OWN_ANGLES
COLD_FUNCTION float sine_or_cosine(float x, bool is_cosine) { return is_cosine ? cosf(x) : sinf(x); }

// The angle is taken from the nearest zero, so that results near one keep their digits.
template <bool IS_COSINE> FUNCTION float from_nearest_zero(float x) {
  if (__builtin_expect(!(fabsf(x) < 0x1p13f), 0)) return sine_or_cosine(x, IS_COSINE);
  const float rounder = 0x1.8p23f;
  const float shifted = IS_COSINE ? fmaf(x, 0x1.45f306p-2f, 0.5f) + rounder : fmaf(x, 0x1.45f306p-2f, rounder);
  const float turns = IS_COSINE ? shifted - rounder - 0.5f : shifted - rounder;
  const float angle = fmaf(turns, 3.43024902e-15f, fmaf(turns, 8.74227766e-08f, fmaf(turns, -3.14159274f, x))),
              square = angle * angle;
  const float series =
      fmaf(fmaf(fmaf(2.60517006e-06f, square, -0.000198093414f), square, 0.0083330629f), square, -0.166666594f);
  const float sine = fmaf(series * square, angle, angle);
  return x == 0 && !IS_COSINE ? x : __uint_as_float(__float_as_uint(sine) ^ __float_as_uint(shifted) << 31);
}
FUNCTION float s_sin(float x) { return from_nearest_zero<false>(x); }
FUNCTION float s_cos(float x) { return from_nearest_zero<true>(x); }

// For quick terms, within 1e-6 and with no branch. The quarter turns are the low bits of a number.
// An angle from 2^16 on overflows on the way, which makes its rest NaN.
FUNCTION float s_quarter_turns(float x) { return fmaf(__fmul_rn(x, 0x1p112f), 0x1.45f306p-113f, 0x1.8p23f); }
FUNCTION float s_rest_of_angle(float x, float quarters) {
  const float turns = quarters - 0x1.8p23f;
  return fmaf(turns, 1.71512451e-15f, fmaf(turns, 4.37113883e-08f, fmaf(turns, -1.57079637f, x)));
}
// The GPU's own cosine has a small absolute error, which is enough where it is far from 0.
template <bool IS_COSINE> FUNCTION float wave(float rest, unsigned quarters) {
  const float square = rest * rest,
              series = fmaf(fmaf(-0.000195037355f, square, 0.00833207648f), square, -0.166666538f);
  const float sine = fmaf(series * square, rest, rest), cosine = __cosf(rest);
  // Given a choice in C, the compiler computes each side under its condition, and shares nothing.
  float size;
  asm("{ .reg .pred odd; setp.ne.u32 odd, %3, 0; selp.f32 %0, %1, %2, odd; }"
      : "=f"(size)
      : "f"(IS_COSINE ? sine : cosine), "f"(IS_COSINE ? cosine : sine), "r"(quarters & 1));
  return __uint_as_float(__float_as_uint(size) ^ ((quarters + IS_COSINE) << 30 & 0x80000000));
}
FUNCTION float s_quick_sin(float rest, float quarters) { return wave<false>(rest, __float_as_uint(quarters)); }
FUNCTION float s_quick_cos(float rest, float quarters) { return wave<true>(rest, __float_as_uint(quarters)); }
