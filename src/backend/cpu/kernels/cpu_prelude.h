// Generated CPU code is C with vector extensions, and includes no header.
typedef long long whole;
#if REAL_BITS == 32
typedef float real;
typedef int bits;
#define MATH(name) __builtin_##name##f
#else
typedef double real;
typedef long long bits;
#define MATH(name) __builtin_##name
#endif

#define FUNCTION static inline __attribute__((always_inline, unused))
#define COLD_FUNCTION static __attribute__((noinline, unused))
#define WORD _Alignas(8)
#define INFINITE ((real)__builtin_inf())
#define NOT_A_NUMBER ((real)__builtin_nan(""))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define HOT_LOOP(copies)
#define BATCH_LOOP
#define COLD_LOOP
#define GREATER(x, y) ((x) > (y) ? (x) : (y))
// With the test for NaN apart, there is no branch that the processor cannot foresee.
#define BETTER_OR_NAN(is_better, x, y) ((y) != (y) ? (y) : (is_better) ? (y) : (x))
#define OVER_ONE_TO_TWO(x, y) ((x) / (y))

// Hides where a value in a floating-point register came from, so that no multiplication is fused into its use.
#if defined(__x86_64__)
#define OPAQUE(value) __asm__("" : "+v"(value))
#elif defined(__aarch64__)
#define OPAQUE(value) __asm__("" : "+w"(value))
#else
#define OPAQUE(value) __asm__("" : "+m"(value))
#endif

// Both hold bits. They differ in type only so that macros can tell them apart.
typedef unsigned short float16;
typedef short bfloat16;
#define IS_16_BIT(address) (sizeof *(address) == 2)
#define IS_BFLOAT16(address) _Generic(*(address), bfloat16: 1, default: 0)
// What the exponent of a float16 lacks, once it lies in a float32.
#define FLOAT16_REBIAS 0x38000000
// Every processor with AVX2 has them.
#ifdef __AVX2__
#define HAS_FLOAT16_INSTRUCTIONS 1
#endif

FUNCTION real s_load_16_bits(const void *address, int is_bfloat16) {
  const unsigned all = *(const unsigned short *)address;
  union {
    unsigned word;
    float value;
  } wide = {is_bfloat16 ? all << 16 : all};
  if (is_bfloat16) return wide.value;
#if HAS_FLOAT16_INSTRUCTIONS
  __asm__("vcvtph2ps %0, %0" : "+x"(wide.value));
#else
  const unsigned size = all & 0x7fff;
  wide.word = (size << 13) + FLOAT16_REBIAS * (size < 0x7c00 ? 1 : 2);
  if (size < 0x400) wide.value = (float)size * 0x1p-24f;
  wide.word |= (all & 0x8000) << 16;
#endif
  return wide.value;
}

// A bool is any byte that is not zero.
#define s_load(address)                                                                                        \
  __builtin_choose_expr(IS_16_BIT(address), s_load_16_bits(address, IS_BFLOAT16(address)),                     \
                        sizeof *(address) == 1 ? *(address) != 0 : *(address))

FUNCTION real s_exp2(real x) { return MATH(exp2)(x); }

FUNCTION real s_sub(real x, real y) {
  OPAQUE(x);
  OPAQUE(y);
  return x - y;
}

FUNCTION int claim(whole *place, whole value) { return __sync_bool_compare_and_swap(place, 0, value); }
