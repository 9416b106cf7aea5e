// Between vectors of reals and of float16 or bfloat16. Results go to the nearest, and ties to the even one.
typedef VECTOR_OF(unsigned short) vnarrow;
typedef VECTOR_OF(unsigned) vword;
typedef VECTOR_OF(int) vsigned_word;
typedef VECTOR_OF(float) vsingle;

#define CHOOSE_WORDS(condition, x, y) (((x) & (vword)(condition)) | ((y) & ~(vword)(condition)))

#if HAS_FLOAT16_INSTRUCTIONS && REAL_BITS == 32
FUNCTION vsingle v_from_float16(vnarrow x) {
  vsingle wide;
  __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "v"(x));
  return wide;
}
FUNCTION vnarrow v_to_float16(vsingle x) {
  vnarrow narrow;
  __asm__("vcvtps2ph %2, %1, %0" : "=v"(narrow) : "v"(x), "i"(0));
  return narrow;
}
#else
FUNCTION vsingle v_from_float16(vnarrow x) {
  const vword all = __builtin_convertvector(x, vword);
  const vsigned_word size = (vsigned_word)(all & 0x7fff);
  const vword normal = ((vword)size << 13) + FLOAT16_REBIAS + ((vword)(size >= 0x7c00) & FLOAT16_REBIAS);
  const vword subnormal = (vword)(__builtin_convertvector(size, vsingle) * 0x1p-24f);
  return (vsingle)(CHOOSE_WORDS(size < 0x400, subnormal, normal) | (all & 0x8000) << 16);
}
// A float32 from 0.5 to 1 has the spacing of a subnormal float16, so adding 0.5 rounds to one.
FUNCTION vnarrow v_to_float16(vsingle x) {
  const vword all = (vword)x, size = all & 0x7fffffff;
  const vword normal = (size - FLOAT16_REBIAS + 0xfff + (size >> 13 & 1)) >> 13;
  const vword subnormal = (vword)((vsingle)size + 0.5f) - 0x3f000000,
              beyond = ((vword)(x != x) & 0x200) | 0x7c00;
  const vword finite = CHOOSE_WORDS((vsingle)size < 0x1p-14f, subnormal, normal);
  return __builtin_convertvector(CHOOSE_WORDS((vsingle)size < 0x1p16f, finite, beyond) | (all >> 16 & 0x8000),
                                 vnarrow);
}
#endif

// Compilers would widen by halves, and join those.
FUNCTION vsingle v_from_bfloat16(vnarrow x) {
#if HAS_FLOAT16_INSTRUCTIONS && REAL_BITS == 32
  vword words;
  __asm__("vpmovzxwd %1, %0" : "=v"(words) : "v"(x));
#else
  const vword words = __builtin_convertvector(x, vword);
#endif
  return (vsingle)(words << 16);
}
FUNCTION vnarrow v_to_bfloat16(vsingle x) {
  const vword all = (vword)x;
  return __builtin_convertvector(CHOOSE_WORDS(x != x, all | 0x400000, all + 0x7fff + (all >> 16 & 1)) >> 16,
                                 vnarrow);
}

// An inexact result is the odd one of its two neighbours, so that rounding it again is like rounding once.
FUNCTION vsingle v_to_odd_single(vreal x) {
#if REAL_BITS == 32
  return x;
#else
  const vsingle nearest = __builtin_convertvector(x, vsingle);
  const vreal back = __builtin_convertvector(nearest, vreal);
  const vword is_further = __builtin_convertvector(((x > 0) & (back > x)) | ((x < 0) & (back < x)), vword);
  return (vsingle)(((vword)nearest + is_further) | (__builtin_convertvector(back != x, vword) & 1));
#endif
}

FUNCTION vnarrow v_round_to_16_bits(vreal x, int is_bfloat16) {
  return is_bfloat16 ? v_to_bfloat16(v_to_odd_single(x)) : v_to_float16(v_to_odd_single(x));
}
FUNCTION float16 to_float16(real x) { return v_round_to_16_bits(v_splat(x), 0)[0]; }
FUNCTION bfloat16 to_bfloat16(real x) { return v_round_to_16_bits(v_splat(x), 1)[0]; }

FUNCTION vreal v_from_16_bits(vnarrow x, int is_bfloat16) {
  return __builtin_convertvector(is_bfloat16 ? v_from_bfloat16(x) : v_from_float16(x), vreal);
}
