// Operations on vectors. A vbool has all bits set in the lanes where it is true.
#define LANES (VECTOR_BYTES * 8 / REAL_BITS)
typedef real vreal __attribute__((vector_size(VECTOR_BYTES)));
typedef bits vbool __attribute__((vector_size(VECTOR_BYTES)));
typedef whole vint __attribute__((vector_size(8 * LANES)));

#define SIGN_BIT ((bits)(1ULL << (REAL_BITS - 1)))
#define VECTOR_OF(Element) __typeof__(Element) __attribute__((vector_size(sizeof(Element) * LANES)))
#define UNALIGNED(address)                                                                                     \
  ({                                                                                                           \
    VECTOR_OF(*(address) + 0) loaded_;                                                                         \
    __builtin_memcpy(&loaded_, address, sizeof loaded_);                                                       \
    loaded_;                                                                                                   \
  })
#define LANEWISE(Type, value)                                                                                  \
  ({                                                                                                           \
    Type lanes_ = {0};                                                                                         \
    for (int l = 0; l < LANES; l++) lanes_[l] = (value);                                                       \
    lanes_;                                                                                                    \
  })

// The elements of an initialiser. GCC folds constants there, but not where lanes are assigned one by one.
#define AT_LANE(number, value)                                                                                 \
  ({                                                                                                           \
    const int l = (number);                                                                                    \
    (value);                                                                                                   \
  })
#define TWO_LANES(first, value) AT_LANE(first, value), AT_LANE((first) + 1, value)
#define FOUR_LANES(first, value) TWO_LANES(first, value), TWO_LANES((first) + 2, value)
#define EIGHT_LANES(first, value) FOUR_LANES(first, value), FOUR_LANES((first) + 4, value)
#if LANES == 16
#define EACH_LANE(value) EIGHT_LANES(0, value), EIGHT_LANES(8, value)
#elif LANES == 8
#define EACH_LANE(value) EIGHT_LANES(0, value)
#elif LANES == 4
#define EACH_LANE(value) FOUR_LANES(0, value)
#else
#define EACH_LANE(value) TWO_LANES(0, value)
#endif

// Instructions that compilers would not pick from plain C.
#if defined(__AVX__)
#define PACKED(name) "v" name REAL_SUFFIX
#define INSTRUCTION(name, x, y) __asm__(name " %2, %1, %0" : "=v"(x) : "v"(x), "vm"(y))
#elif defined(__x86_64__)
#define PACKED(name) name REAL_SUFFIX
#define INSTRUCTION(name, x, y) __asm__(name " %1, %0" : "+x"(x) : "x"(y))
#endif
#if REAL_BITS == 32
#define REAL_SUFFIX "ps"
#else
#define REAL_SUFFIX "pd"
#endif

FUNCTION vreal v_splat(real x) { return x - (vreal){0}; }
FUNCTION vint v_splat_int(whole x) { return x + (vint){0}; }
FUNCTION vbool v_splat_bool(int x) { return (bits)-x + (vbool){0}; }
FUNCTION vreal v_select(vbool mask, vreal x, vreal y) {
  return (vreal)(((vbool)x & mask) | ((vbool)y & ~mask));
}

// Sums in float64 go a register at a time: compilers pass wider vectors through memory.
typedef double vdouble __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
typedef real vreal_share __attribute__((vector_size(VECTOR_BYTES * REAL_BITS / 64)));
typedef struct {
  vdouble shares[64 / REAL_BITS];
} vwide;
typedef union {
  vreal all;
  vreal_share shares[64 / REAL_BITS];
} vreal_shares;

#if VECTOR_BYTES == 32 && REAL_BITS == 32
// GCC would split and join the halves in memory, and wait for that.
FUNCTION vwide v_add_wide(vwide total, vreal x) {
  vdouble low, high;
  __asm__("vcvtps2pd %x1, %0" : "=x"(low) : "x"(x));
  __asm__("vextractf128 %2, %1, %x0; vcvtps2pd %x0, %0" : "=x"(high) : "x"(x), "i"(1));
  return (vwide){{total.shares[0] + low, total.shares[1] + high}};
}
FUNCTION vreal v_narrow(vwide x) {
  vreal low, high;
  __asm__("vcvtpd2ps %1, %x0" : "=x"(low) : "x"(x.shares[0]));
  __asm__("vcvtpd2ps %1, %x0" : "=x"(high) : "x"(x.shares[1]));
  __asm__("vinsertf128 %3, %x2, %1, %0" : "=x"(low) : "x"(low), "x"(high), "i"(1));
  return low;
}
#else
FUNCTION vwide v_add_wide(vwide total, vreal x) {
  const vreal_shares added = {x};
  UNROLLED for (int i = 0; i < 64 / REAL_BITS; i++) total.shares[i] +=
      __builtin_convertvector(added.shares[i], vdouble);
  return total;
}
FUNCTION vreal v_narrow(vwide x) {
  vreal_shares narrow;
  UNROLLED for (int i = 0; i < 64 / REAL_BITS; i++) narrow.shares[i] =
      __builtin_convertvector(x.shares[i], vreal_share);
  return narrow.all;
}
#endif

// Adds to LANES sums in memory, which are reals or float64, or starts them. Returns them as reals.
FUNCTION vreal v_add_to(void *sums, int size, vreal x, int starts) {
  if (size == sizeof(real)) {
    if (!starts) x += UNALIGNED((real *)sums);
    __builtin_memcpy(sums, &x, sizeof x);
    return x;
  }
  vwide total = {0};
  UNROLLED for (int i = 0; !starts && i < 64 / REAL_BITS; i++) total.shares[i] = ((vdouble *)sums)[i];
  total = v_add_wide(total, x);
  UNROLLED for (int i = 0; i < 64 / REAL_BITS; i++)((vdouble *)sums)[i] = total.shares[i];
  return v_narrow(total);
}

// Bit l is set if lane l is true.
FUNCTION unsigned v_true_lanes(vbool mask) {
#if VECTOR_BYTES == 64 && REAL_BITS == 32
  unsigned short set;
  __asm__("vptestmd %1, %1, %0" : "=k"(set) : "v"(mask));
#elif VECTOR_BYTES == 64
  unsigned char set;
  __asm__("vptestmq %1, %1, %0" : "=k"(set) : "v"(mask));
#elif defined(__x86_64__)
  unsigned set;
  __asm__(PACKED("movmsk") " %1, %0" : "=r"(set) : "x"(mask));
#else
  unsigned set = 0;
  for (int l = 0; l < LANES; l++) set |= (unsigned)(mask[l] != 0) << l;
#endif
  return set;
}
FUNCTION int v_any(vbool mask) { return v_true_lanes(mask) != 0; }

// Integers of float32 code fill two registers, and compilers compare such vectors a lane at a time.
typedef whole vint_register __attribute__((vector_size(VECTOR_BYTES)));
typedef bits vbool_share __attribute__((vector_size(VECTOR_BYTES * REAL_BITS / 64)));
typedef union {
  vint all;
  vint_register shares[64 / REAL_BITS];
} vint_shares;
typedef union {
  vbool all;
  vbool_share shares[64 / REAL_BITS];
} vbool_shares;

FUNCTION vint v_select_int(vbool mask, vint x, vint y) {
  const vbool_shares masks = {mask};
  vint_shares chosen = {x}, other = {y};
  UNROLLED for (int i = 0; i < 64 / REAL_BITS; i++) {
    const vint_register wide = __builtin_convertvector(masks.shares[i], vint_register);
    chosen.shares[i] = (chosen.shares[i] & wide) | (other.shares[i] & ~wide);
  }
  return chosen.all;
}

#define COMPARISON(name, symbol)                                                                               \
  FUNCTION vbool v_##name(vreal x, vreal y) { return (vbool)(x symbol y); }                                    \
  FUNCTION vbool v_##name##_int(vint x, vint y) {                                                              \
    const vint_shares left = {x}, right = {y};                                                                 \
    vbool_shares mask;                                                                                         \
    UNROLLED for (int i = 0; i < 64 / REAL_BITS; i++) mask.shares[i] =                                         \
        __builtin_convertvector(left.shares[i] symbol right.shares[i], vbool_share);                           \
    return mask.all;                                                                                           \
  }
COMPARISON(lt, <)
COMPARISON(le, <=)
COMPARISON(gt, >)
COMPARISON(ge, >=)
COMPARISON(eq, ==)
COMPARISON(ne, !=)

// Lanes from `count` on repeat the last one before it, so that they do nothing that it does not.
#define LANE(count) (l < (count) ? l : (count) - 1)
#define LANE_NUMBERS ((vbool){EACH_LANE(l)})
FUNCTION vbool v_lanes(int count) {
  const vbool is_taken = LANE_NUMBERS < count;
  return (LANE_NUMBERS & is_taken) | ((count - 1) & ~is_taken);
}
#define v_positions(first, count) ((first) + __builtin_convertvector(v_lanes(count), vint))
// In each lane, a number with the sign of `first + step * lane`.
#define v_lane_gaps(first, step, count)                                                                        \
  ((bits)s_max_int(-LANES, s_min_int(LANES, first)) + (step) * v_lanes(count))
#define v_pad(values, count, padding)                                                                          \
  ((count) == LANES ? (values) : LANEWISE(__typeof__((values) + 0), l < (count) ? (values)[l] : (padding)))
#define exchange(values, apart) LANEWISE(__typeof__((values) + 0), (values)[l ^ (apart)])

FUNCTION vint v_in_bounds(vint positions, vint extents) {
  return v_select_int(v_ge_int(positions, (vint){0}) & v_lt_int(positions, extents), positions, (vint){0});
}
FUNCTION vint v_checked(vint positions, vint extents, vbool active, whole site, whole *record) {
  if (!RARELY(v_any(v_lt_int(positions, (vint){0}) | v_ge_int(positions, extents)))) return positions;
  return LANEWISE(vint, s_checked(positions[l], extents[l], active[l] != 0, site, record));
}
// Neighbours are mostly in one row.
FUNCTION vint v_row_of(vint positions, const whole *offsets, whole rows) {
  whole row = s_row_of(positions[0], offsets, rows);
  return LANEWISE(vint, positions[l] >= offsets[row] && positions[l] < offsets[row + 1]
                            ? row
                            : (row = s_row_of(positions[l], offsets, rows)));
}

FUNCTION vreal v_real_int(vint x) { return __builtin_convertvector(x, vreal); }
FUNCTION vreal v_real_bool(vbool x) { return (vreal)(x & (vbool)v_splat(1)); }
FUNCTION vint v_int_bool(vbool x) { return -__builtin_convertvector(x, vint); }
// Before AVX-512, vectors convert only to 32 bits.
FUNCTION vint v_int(vreal x) {
  typedef int narrow __attribute__((vector_size(VECTOR_BYTES / 2)));
  const vreal_shares given = {x};
  vint_shares converted;
  if (RARELY(v_any(~(v_lt(x, v_splat(0x1p31)) & v_gt(x, v_splat(-0x1p31))))))
    for (int l = 0; l < LANES; l++) converted.all[l] = s_int(x[l]);
  else
    UNROLLED for (int i = 0; i < 64 / REAL_BITS; i++) converted.shares[i] =
        __builtin_convertvector(__builtin_convertvector(given.shares[i], narrow), vint_register);
  return converted.all;
}
FUNCTION vint v_min_int(vint x, vint y) { return v_select_int(v_lt_int(y, x), y, x); }
FUNCTION vint v_max_int(vint x, vint y) { return v_select_int(v_gt_int(y, x), y, x); }
FUNCTION vint v_abs_int(vint x) { return v_max_int(x, -x); }
FUNCTION vint v_relu_int(vint x) { return v_max_int(x, (vint){0}); }
FUNCTION vint v_sign_int(vint x) { return LANEWISE(vint, s_sign_int(x[l])); }
// A place that wraps around at most once needs no division.
FUNCTION vint v_mod_int(vint x, vint y) {
  const vint none = {0}, once = x + v_select_int(v_lt_int(x, none), y, v_select_int(v_ge_int(x, y), -y, none));
  if (!v_any(v_le_int(y, none) | v_lt_int(once, none) | v_ge_int(once, y))) return once;
  return LANEWISE(vint, s_mod_int(x[l], y[l]));
}
FUNCTION vint v_digit_int(vint x, vint weight, vint extent) {
  return LANEWISE(vint, s_digit_int(x[l], weight[l], extent[l]));
}
FUNCTION vint v_floor_div_int(vint x, vint y) { return LANEWISE(vint, s_floor_div_int(x[l], y[l])); }

// Each gives y if either is NaN.
#if defined(__x86_64__)
FUNCTION vreal v_lesser(vreal x, vreal y) {
  INSTRUCTION(PACKED("min"), x, y);
  return x;
}
FUNCTION vreal v_greater(vreal x, vreal y) {
  INSTRUCTION(PACKED("max"), x, y);
  return x;
}
FUNCTION vreal v_sqrt(vreal x) {
  __asm__(PACKED("sqrt") " %0, %0" : "+v"(x));
  return x;
}
#else
FUNCTION vreal v_lesser(vreal x, vreal y) { return v_select(v_lt(x, y), x, y); }
FUNCTION vreal v_greater(vreal x, vreal y) { return v_select(v_gt(x, y), x, y); }
FUNCTION vreal v_sqrt(vreal x) { return LANEWISE(vreal, s_sqrt(x[l])); }
#endif

// All bits set is a NaN.
FUNCTION vreal v_min(vreal x, vreal y) { return (vreal)((vbool)v_lesser(y, x) | v_ne(y, y)); }
FUNCTION vreal v_max(vreal x, vreal y) { return (vreal)((vbool)v_greater(y, x) | v_ne(y, y)); }
FUNCTION vreal v_abs(vreal x) { return (vreal)((vbool)x & ~SIGN_BIT); }
FUNCTION vreal v_with_sign(vreal size, vreal sign) { return (vreal)((vbool)size | ((vbool)sign & SIGN_BIT)); }
FUNCTION vreal v_sign(vreal x) { return v_select(v_gt(v_abs(x), v_splat(0)), v_with_sign(v_splat(1), x), x); }
FUNCTION vreal v_relu(vreal x) { return v_greater(v_splat(0), x); }
FUNCTION vreal v_rsqrt(vreal x) { return 1 / v_sqrt(x); }
FUNCTION vreal v_chain(vreal x, vreal y) {
  return (vreal)((vbool)(x * y) & v_ne(x, v_splat(0)) & v_ne(y, v_splat(0)));
}
FUNCTION vreal v_marked_mul(vreal x, vreal y) {
  const vbool mark = (vbool)v_splat((real)-0.0);
  return (vreal)((vbool)(x * y) & ((vbool)x != mark) & ((vbool)y != mark));
}
FUNCTION int v_is_finite(vreal x) { return !v_any(~v_lt(v_abs(x), v_splat(INFINITE))); }
FUNCTION vreal v_reciprocal(vreal x) { return 1 / x; }

FUNCTION vreal v_pinned(vreal x) {
  OPAQUE(x);
  return x;
}

FUNCTION vreal v_sub(vreal x, vreal y) {
  OPAQUE(x);
  OPAQUE(y);
  return x - y;
}

// Twice the sign. Read as integers, the bits of 2 and -2 are each other's negative.
FUNCTION vreal v_quick_sign(vreal x) {
#if REAL_BITS == 32 && VECTOR_BYTES == 32
  __asm__("vpsignd %1, %2, %0" : "=x"(x) : "x"(x), "x"(v_splat(2)));
  return x;
#else
  return (vreal)((vbool)v_with_sign(v_splat(2), x) & v_ne(x, v_splat(0)));
#endif
}

// Lane l of the result is lane `position` of x followed by y. The position must be known to the compiler.
#if defined(__clang__)
#define SHUFFLED(x, y, position)                                                                               \
  LANEWISE(vreal, (position) < LANES ? (x)[(position) % LANES] : (y)[(position) % LANES])
#else
#define SHUFFLED(x, y, position) __builtin_shuffle(x, y, (vbool){EACH_LANE(position)})
#endif

// GCC does not see that `exchange` is a shuffle.
FUNCTION vreal v_exchange(vreal x, int apart) { return SHUFFLED(x, x, l ^ apart); }

FUNCTION real v_total(vreal x) {
  UNROLLED for (int apart = LANES / 2; apart > 0; apart /= 2) x += v_exchange(x, apart);
  return x[0];
}

// Of LANES vectors that lie `step` apart, by swapping ever smaller squares.
FUNCTION void v_transpose(vreal *lines, int step) {
  UNROLLED for (int power = 3; power >= 0; power--) UNROLLED for (int n = 0; n < LANES; n++) {
    const int size = 1 << power;
    if (size >= LANES || (n & size)) continue;
    const vreal x = lines[n * step], y = lines[(n + size) * step];
    lines[n * step] = SHUFFLED(x, y, l & size ? LANES + l - size : l);
    lines[(n + size) * step] = SHUFFLED(x, y, l & size ? LANES + l : l + size);
  }
}

// Stores operands `step` reals apart. If it `checks`, it gives the lanes in which a quick term cannot take
// them. The bit 2 of that also asks for 0 in place of -0.
FUNCTION vbool put_operands(real *place, int step, const vreal *values, int count, int checks) {
  vbool unfit = {0};
  UNROLLED for (int n = 0; n < count; n++) {
    *(vreal *)(place + n * step) = checks & 2 ? values[n] + 0 : values[n];
    if (checks) unfit |= ~v_le(v_abs(values[n]), v_splat(OPERAND_LIMIT));
  }
  return unfit;
}

// Whether an operation overflowed or underflowed since the last call. Only x86 reports it here.
#if defined(__x86_64__)
#define REPORTS_RANGE_ERRORS 1
FUNCTION int had_range_error(void) {
  const unsigned overflow_or_underflow = 0x18, status = __builtin_ia32_stmxcsr();
  if (status & overflow_or_underflow) __builtin_ia32_ldmxcsr(status & ~overflow_or_underflow);
  return (status & overflow_or_underflow) != 0;
}
#else
#define REPORTS_RANGE_ERRORS 0
FUNCTION int had_range_error(void) { return 0; }
#endif
