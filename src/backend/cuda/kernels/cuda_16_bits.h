// Elements of float16 and bfloat16. Results go to the nearest, and ties to the even one.
struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};

FUNCTION float widened(float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
FUNCTION float widened(bfloat16 x) { return __uint_as_float((unsigned)x.bits << 16); }

// An inexact result is the odd one of its two neighbours, so that rounding it again is like rounding once.
FUNCTION float to_odd_single(double x) {
  const float cut = __double2float_rz(x);
  return __uint_as_float(__float_as_uint(cut) | (cut != x));
}
FUNCTION float to_odd_single(float x) { return x; }

FUNCTION float16 to_float16(real x) {
  float16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(to_odd_single(x)));
  return narrow;
}
FUNCTION bfloat16 to_bfloat16(real x) {
  bfloat16 narrow;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(to_odd_single(x)));
#else
  const unsigned all = __float_as_uint(to_odd_single(x));
  narrow.bits = x != x ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16;
#endif
  return narrow;
}

// Two in one word, for tensor cores.
FUNCTION unsigned as_halves(float low, float high) {
  unsigned both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
FUNCTION float half_at(unsigned both, int n) { return widened(float16{(unsigned short)(both >> 16 * n)}); }
FUNCTION unsigned as_bfloats(float low, float high) {
  unsigned both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

FUNCTION real s_load(const float16 *address) { return widened(float16{__ldg(&address->bits)}); }
FUNCTION real s_load(const bfloat16 *address) { return widened(bfloat16{__ldg(&address->bits)}); }

FUNCTION bool is_whole_narrow_four(const void *address, int count) {
  return count == 4 && (unsigned long long)address % 8 == 0;
}

// Four elements as they lie in memory. Nothing waits for them to arrive until they are widened.
template <typename Narrow> FUNCTION Four load_narrow_bits(const Narrow *address, int count) {
  Four bits;
  uint2 &pairs = *(uint2 *)&bits;
  if (is_whole_narrow_four(address, count)) {
    pairs = __ldg((const uint2 *)address);
  } else {
    unsigned each[4];
    UNROLLED for (int n = 0; n < 4; n++) each[n] = __ldg(&address[min(n, count - 1)].bits);
    pairs = uint2{each[0] | each[1] << 16, each[2] | each[3] << 16};
  }
  return bits;
}
template <typename Narrow> FUNCTION real widened_at(const Four &bits, int n) {
  return widened(Narrow{(unsigned short)(((const unsigned *)&bits)[n / 2] >> n % 2 * 16)});
}
template <typename Narrow> FUNCTION Four load_narrow_four(const Narrow *address, int count) {
  const Four bits = load_narrow_bits(address, count);
  Four four;
  UNROLLED for (int n = 0; n < 4; n++) four.values[n] = widened_at<Narrow>(bits, n);
  return four;
}
FUNCTION Four load_four(const float16 *address, int count) { return load_narrow_four(address, count); }
FUNCTION Four load_four(const bfloat16 *address, int count) { return load_narrow_four(address, count); }

template <typename Narrow>
FUNCTION void store_narrow_four(Narrow *address, int count, const Narrow (&four)[4]) {
  if (is_whole_narrow_four(address, count)) {
    *(uint2 *)address =
        uint2{four[0].bits | (unsigned)four[1].bits << 16, four[2].bits | (unsigned)four[3].bits << 16};
  } else {
    UNROLLED for (int n = 0; n < 4; n++) if (n < count) address[n] = four[n];
  }
}
FUNCTION void store_four(float16 *address, int count, Four four) {
  float16 rounded[4];
  UNROLLED for (int n = 0; n < 4; n++) rounded[n] = to_float16(four.values[n]);
  store_narrow_four(address, count, rounded);
}
FUNCTION void store_four(bfloat16 *address, int count, Four four) {
  bfloat16 rounded[4];
  UNROLLED for (int n = 0; n < 4; n++) rounded[n] = to_bfloat16(four.values[n]);
  store_narrow_four(address, count, rounded);
}
