// Generated GPU code includes no header, since NVRTC has none.
typedef long long whole;
#if REAL_BITS == 32
typedef float real;
#define MATH(name) name##f
#else
typedef double real;
#define MATH(name) name
#endif

#define FUNCTION static __device__ __forceinline__
#define COLD_FUNCTION static __device__ __noinline__
#define WORD alignas(8)
#define INFINITE ((real)__int_as_float(0x7f800000))
#define NOT_A_NUMBER ((real)__int_as_float(0x7fffffff))
#define UNROLLED _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define HOT_LOOP(copies) PRAGMA(unroll copies)
#define ROW_LOOP _Pragma("unroll 4")
#define BATCH_LOOP _Pragma("unroll 16")
#define COLD_LOOP _Pragma("unroll 1")
#define GREATER(x, y) MATH(fmax)(x, y)
#define BETTER_OR_NAN(is_better, x, y) ((is_better) || (y) != (y) ? (y) : (x))
// With a divisor from 1 to 2, the reciprocal is within one unit in the last place, and needs no branch.
#define OVER_ONE_TO_TWO(x, y) ((x) * s_reciprocal(y))
#define exchange(value, apart) __shfl_xor_sync(0xffffffff, value, apart)

// The same among the threads of a block.
template <int THREADS, typename Value> FUNCTION Value exchange_in_block(Value value, int apart) {
  __shared__ Value held[THREADS];
  if (apart < 32) return exchange(value, apart);
  __syncthreads();
  held[threadIdx.x] = value;
  __syncthreads();
  return held[threadIdx.x ^ apart];
}

// If the compiler knows which bits are 0, it turns a sum with a constant into an `or`, which no address can
// absorb.
FUNCTION int any_int(int x) {
  asm("" : "+r"(x));
  return x;
}

// No kernel reads an element that it has written, so all reads may take the read-only path.
template <typename Element> FUNCTION Element s_load(const Element *address) { return __ldg(address); }
FUNCTION int s_load(const unsigned char *address) { return __ldg(address) != 0; }
FUNCTION void announce_read(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

FUNCTION int claim(whole *place, whole value) {
  return atomicCAS((unsigned long long *)place, 0ULL, (unsigned long long)value) == 0;
}
FUNCTION void add_atomically(double *place, double value) { atomicAdd(place, value); }
// The instruction flushes subnormal numbers to 0, which beside a larger term is less than a rounding.
FUNCTION void add_atomically(float *place, float value) {
  if (!(fabsf(value) < 0x1p-101f)) {
    atomicAdd(place, value);
  } else if (value != 0) {
    unsigned *const word = (unsigned *)place;
    for (unsigned seen = *word, before = ~seen; seen != before;)
      seen = atomicCAS(word, before = seen, __float_as_uint(__uint_as_float(seen) + value));
  }
}
// What the addition rounds away goes to `remainder`, unless it is below 2^-19 of the term.
FUNCTION void add_atomically(float *place, float value, double *remainder) {
  float lost = value;
  if (!(fabsf(value) < 0x1p-101f)) {
    const float before = atomicAdd(place, value), after = __fadd_rn(before, value), taken = after - before;
    lost = (before - (after - taken)) + __fsub_rn(value, taken);
  }
  if (fabsf(lost) * 0x1p19f > fabsf(value)) atomicAdd(remainder, (double)lost);
}
FUNCTION void add_atomically(whole *place, whole value) {
  atomicAdd((unsigned long long *)place, (unsigned long long)value);
}
// For `min=` and `max=`. Most values change nothing, and take no atomic operation.
template <typename Pick, typename Element, typename Value>
FUNCTION void keep_atomically(Pick pick, Element *place, Value value) {
  union {
    unsigned long long wide;
    unsigned narrow;
    Element element;
  } seen = {0}, wanted = {0};
  seen.element = *(volatile Element *)place;
  for (;;) {
    const unsigned long long expected = seen.wide;
    wanted.element = pick(seen.element, value);
    if (wanted.wide == expected) return;
    if (sizeof(Element) == 4)
      seen.narrow = atomicCAS((unsigned *)place, seen.narrow, wanted.narrow);
    else
      seen.wide = atomicCAS((unsigned long long *)place, seen.wide, wanted.wide);
    if (seen.wide == expected) return;
  }
}

// These are never fused with a multiplication.
FUNCTION float s_sub(float x, float y) { return __fsub_rn(x, y); }
FUNCTION double s_sub(double x, double y) { return __dsub_rn(x, y); }

// For quick terms. Each is one instruction, which flushes tiny numbers to 0.
FUNCTION float s_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FUNCTION float s_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

FUNCTION float s_rough_div(float x, float y) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

// The quotient, rounded as a division rounds it, for a divisor from 1 to 2^64 in size. It needs no branch.
FUNCTION real s_divide_by(real x, real divisor) {
  const real reciprocal = 1 / divisor, guess = x * reciprocal, error = MATH(fma)(-guess, divisor, x);
  return MATH(fabs)(error) > 0 ? MATH(fma)(error, reciprocal, guess) : guess;
}

#if REAL_BITS == 32
// For 0 to 1, within 2 units in the last place. It needs no reduction and no branch.
#define LOG1P_UP_TO_ONE(x) log1p_up_to_one(x)
FUNCTION float log1p_up_to_one(float x) {
  const float factors[] = {-0.499999225f, 0.333302051f,  -0.24955374f, 0.196788818f,   -0.153079763f,
                           0.106007226f,  -0.056881316f, 0.01979018f,  -0.00322705461f};
  float sum = factors[8];
  UNROLLED for (int n = 7; n >= 0; n--) sum = fmaf(sum, x, factors[n]);
  return fmaf(sum * x, x, x);
}

// Near 0 it is 2 atanh(s) with s = x / (2 + x). Elsewhere the GPU's own logarithm keeps its digits.
#define HAS_OWN_LOG1P
FUNCTION float s_log1p(float x) {
  const float s = x * s_reciprocal(2 + x), square = s * s;
  const float series =
      fmaf(fmaf(fmaf(0.280287027f, square, 0.279979736f), square, 0.40021801f), square, 0.666664124f);
  float bits = 1 + x;
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(bits));
  return fabsf(x - 0.25f) < 0.75f ? fmaf(s, fmaf(series, square, -x), x) : bits * 0.693147182f;
}
#endif

// The power and the reciprocal in float64, without the branches of CUDA's own, which keep terms from
// overlapping. Element n is 2^(n / 32).
alignas(256) static __device__ const double STEPS_OF_AN_OCTAVE[32] = {
    1.0000000000000000, 1.0218971486541166, 1.0442737824274138, 1.0671404006768237, 1.0905077326652577,
    1.1143867425958924, 1.1387886347566916, 1.1637248587775775, 1.189207115002721,  1.215247359980469,
    1.241857812073484,  1.2690509571917332, 1.2968395546510096, 1.3252366431597413, 1.3542555469368927,
    1.383909881963832,  1.4142135623730951, 1.4451808069770467, 1.4768261459394993, 1.5091644275934228,
    1.5422108254079407, 1.5759808451078865, 1.6104903319492543, 1.645755478153965,  1.681792830507429,
    1.718619298122478,  1.7562521603732995, 1.7947090750031072, 1.8340080864093424, 1.8741676341103,
    1.9152065613971474, 1.9571441241754002,
};
FUNCTION double s_exp2(double x) {
  const double rounder = 0x1.8p47, shifted = x + rounder, rest = x - (shifted - rounder);
  const int steps = __double2loint(shifted);
  const double step = __ldg(STEPS_OF_AN_OCTAVE + (steps & 31));
  const double scale =
      __hiloint2double(__double2hiint(step) + (unsigned)(steps >> 5) * 0x100000, __double2loint(step));
  double series = rest * 0.0013333490251733584 + 0.00961818146681839;
  series = ((series * rest + 0.05550410866792661) * rest + 0.24022650695514566) * rest + 0.6931471805599451;
  // Whether x is from -1022 down to -inf, or from 1023.5 up to inf. Integers leave the float64 units free.
  const unsigned high = __double2hiint(x);
  const bool underflows = high - 0xc08ff000 <= 0xfff00000 - 0xc08ff000,
             overflows = high - 0x408ffc00 <= 0x7ff00000 - 0x408ffc00;
  const double power = fma(series * rest, scale, scale);
  return underflows ? 0 : overflows ? (double)INFINITE : power;
}
// It gives NaN where x is 0, subnormal or infinite.
FUNCTION double s_reciprocal(double x) {
  double guess;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(x));
  const double error = fma(-x, guess, 1.0);
  return fma(guess, fma(error, error, error), guess);
}

// Operands that are 0 or at least this large differ by nothing, or by a number that is not tiny.
#define LEAST_PLAIN_OPERAND 0x1p-100f
FUNCTION float s_quick_sign(float x) { return fmaf(__saturatef(fmaf(x, 0x1p127f, 0.5f)), 4, -2); }
FUNCTION double s_quick_sign(double x) { return x != 0 ? copysign(2.0, x) : 0; }

// Indexed by a value that the compiler cannot know, an array stays in local memory. It needs one spare element.
template <typename Element> FUNCTION Element *outside_registers(Element *array) {
  return array + (gridDim.y > 1);
}

// Four neighbouring elements. Those from `count` on repeat the last one before it.
struct alignas(16) Four {
  real values[4];
};

FUNCTION bool is_whole_four(const real *address, int count) {
  return count == 4 && (unsigned long long)address % 16 == 0;
}

FUNCTION Four load_four(const real *address, int count) {
  Four four;
  if (is_whole_four(address, count)) {
    UNROLLED for (int n = 0; n < REAL_BITS / 32; n++)((int4 *)&four)[n] = __ldg((const int4 *)address + n);
  } else {
    UNROLLED for (int n = 0; n < 4; n++) four.values[n] = __ldg(address + min(n, count - 1));
  }
  return four;
}

FUNCTION void store_four(real *address, int count, Four four) {
  if (is_whole_four(address, count)) {
    *(Four *)address = four;
  } else {
    UNROLLED for (int n = 0; n < 4; n++) if (n < count) address[n] = four.values[n];
  }
}

// Rounds to the 11 leading bits that TF32 has. Tensor cores would cut the others off.
FUNCTION float leading_part(float x) { return __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000); }

// On the float64 tensor cores of sm_90, a warp adds the product of 16 x 16 and 16 x 8 numbers. A thread gives
// four terms of two rows, eight apart, and the same terms of one column. It gets two neighbouring sums of each
// row.
FUNCTION void add_wide_product(double *sums, const double (&left)[2][4], double2 low, double2 high) {
  asm("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7, %8, %9, %10, %11}, "
      "{%12, %13, %14, %15}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(left[0][0]), "d"(left[1][0]), "d"(left[0][1]), "d"(left[1][1]), "d"(left[0][2]), "d"(left[1][2]),
        "d"(left[0][3]), "d"(left[1][3]), "d"(low.x), "d"(low.y), "d"(high.x), "d"(high.y));
}
// Among the four threads of a row.
FUNCTION double sum_of_line(double share) {
  share += exchange(share, 1);
  return share + exchange(share, 2);
}
