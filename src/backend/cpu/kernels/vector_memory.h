// Vectors to and from memory. Lanes from `count` on repeat the last one before it, and are not stored.
#define IS_REAL(address) _Generic(*(address) + 0, real: 1, default: 0)
// The values, such that C's own conversion to the type of the elements gives what is to be stored.
#define v_storable(address, values)                                                                            \
  __builtin_choose_expr(IS_16_BIT(address),                                                                    \
                        v_round_to_16_bits(__builtin_convertvector(values, vreal), IS_BFLOAT16(address)),      \
                        values)
// A loop that set the lanes of a vector in turn would wait for each before the next.
#define GATHERED(Type, value)                                                                                  \
  ({                                                                                                           \
    Type lanes_;                                                                                               \
    __typeof__(lanes_[0]) elements_[LANES];                                                                    \
    for (int l = 0; l < LANES; l++) elements_[l] = (value);                                                    \
    __builtin_memcpy(&lanes_, elements_, sizeof lanes_);                                                       \
    lanes_;                                                                                                    \
  })
#define v_gather(Type, address, offsets) GATHERED(Type, s_load((address) + (offsets)[l]))
#define v_scatter(address, offsets, values)                                                                    \
  for (int l = 0; l < LANES; l++) (address)[(offsets)[l]] = v_storable(address, values)[l]

// Masks keep the processor from touching what lies beyond the last lane.
#if VECTOR_BYTES == 64
FUNCTION vreal v_load_part(const real *address, int count) {
  vreal x = v_splat(address[count - 1]);
  __asm__(PACKED("movu") " %1, %0%{%2%}"
          : "+v"(x)
          : "m"(*(const real(*)[LANES])address), "Yk"((unsigned short)((1U << count) - 1)));
  return x;
}
FUNCTION void v_store_part(real *address, int count, vreal x) {
  __asm__(PACKED("movu") " %1, %0%{%2%}"
          : "+m"(*(real(*)[LANES])address)
          : "v"(x), "Yk"((unsigned short)((1U << count) - 1)));
}
#elif VECTOR_BYTES == 32
FUNCTION vreal v_load_part(const real *address, int count) {
  const vbool mask = LANE_NUMBERS < count;
  vreal x;
  __asm__(PACKED("maskmov") " %1, %2, %0" : "=x"(x) : "m"(*(const real(*)[LANES])address), "x"(mask));
  return v_select(mask, x, v_splat(address[count - 1]));
}
#else
FUNCTION vreal v_load_part(const real *address, int count) { return GATHERED(vreal, address[LANE(count)]); }
#endif
#if VECTOR_BYTES < 64
FUNCTION void v_store_part(real *address, int count, vreal x) {
  for (int l = 0; l < count; l++) address[l] = x[l];
}
#endif

FUNCTION void v_store_reversed(real *address, vreal x) {
  x = SHUFFLED(x, x, LANES - 1 - l);
  __builtin_memcpy(address + 1 - LANES, &x, sizeof x);
}

// The second read overlaps the first, so that it ends with the last element.
FUNCTION vreal v_load_alternate(const real *address, int count) {
  const int span = 2 * count - 1;
  const vreal first = span >= LANES ? UNALIGNED(address) : v_load_part(address, span),
              second = count == LANES  ? UNALIGNED(address + LANES - 1)
                       : span >= LANES ? v_load_part(address + LANES - 1, span - LANES + 1)
                                       : v_splat(address[span - 1]);
  return SHUFFLED(first, second, 2 * l + (2 * l >= LANES));
}

FUNCTION vreal v_load_reals(const real *address, whole step, int count) {
  if (__builtin_constant_p(step) && step == 1)
    return count == LANES ? UNALIGNED(address) : v_load_part(address, count);
  if (__builtin_constant_p(step) && step == 2) return v_load_alternate(address, count);
  if (__builtin_constant_p(step) && step == -1 && count == LANES) {
    const vreal x = UNALIGNED(address + 1 - LANES);
    return SHUFFLED(x, x, LANES - 1 - l);
  }
  return RARELY(count != LANES) ? GATHERED(vreal, address[LANE(count) * step])
                                : (vreal){EACH_LANE(address[l * step])};
}

COLD_FUNCTION vreal v_load_apart(const real *address, whole step, int count) {
  return v_load_reals(address, step, count);
}

#define v_load_converted(Type, address, step, count)                                                           \
  (RARELY((count) != LANES)               ? GATHERED(Type, s_load((address) + LANE(count) * (step)))           \
   : (step) != 1 || sizeof *(address) < 4 ? GATHERED(Type, s_load((address) + l * (step)))                     \
                                          : __builtin_convertvector(UNALIGNED(address), Type))
#define v_load(Type, address, step, count)                                                                     \
  __builtin_choose_expr(IS_REAL(address), v_load_reals((const real *)(address), step, count),                  \
                        __builtin_choose_expr(IS_16_BIT(address),                                              \
                                              v_load_16_bits((const unsigned short *)(address), step, count,   \
                                                             IS_BFLOAT16(address)),                            \
                                              v_load_converted(Type, address, step, count)))
// A processor follows only a few runs of reads by itself.
#define v_load_ahead(Type, address, step, count)                                                               \
  (__builtin_prefetch((const char *)(address) + 256), v_load(Type, address, step, count))
// The lanes from `low` up to `high`, and 0 in the others.
#if VECTOR_BYTES == 64
FUNCTION vreal v_load_between(const real *address, int low, int high) {
  vreal x;
  __asm__(PACKED("movu") " %1, %0%{%2%}%{z%}"
          : "=v"(x)
          : "m"(*(const real(*)[LANES])address), "Yk"((unsigned short)((1U << high) - (1U << low))));
  return x;
}
#elif VECTOR_BYTES == 32
FUNCTION vreal v_load_between(const real *address, int low, int high) {
  const vbool mask = (LANE_NUMBERS >= low) & (LANE_NUMBERS < high);
  vreal x;
  __asm__(PACKED("maskmov") " %1, %2, %0" : "=x"(x) : "m"(*(const real(*)[LANES])address), "x"(mask));
  return x;
}
#else
FUNCTION vreal v_load_between(const real *address, int low, int high) {
  return GATHERED(vreal, l >= low && l < high ? address[l] : 0);
}
#endif

// A part of a vector of 16 bits moves as the reals that its pairs fill, and its last element by itself.
#define MOVES_PAIRS (REAL_BITS == 32 && VECTOR_BYTES >= 32)
FUNCTION vreal v_load_16_bits(const unsigned short *address, whole step, int count, int is_bfloat16) {
  vnarrow x;
  if (MOVES_PAIRS && step == 1 && count != LANES) {
    const vreal pairs = v_load_between((const real *)address, 0, count / 2);
    __builtin_memcpy(&x, &pairs, sizeof x);
    return v_select(LANE_NUMBERS < count - 1, v_from_16_bits(x, is_bfloat16),
                    v_splat(s_load_16_bits(address + count - 1, is_bfloat16)));
  }
  if (RARELY(count != LANES))
    x = LANEWISE(vnarrow, address[LANE(count) * step]);
  else if (step == 1)
    __builtin_memcpy(&x, address, sizeof x);
  else
    x = LANEWISE(vnarrow, address[l * step]);
  return v_from_16_bits(x, is_bfloat16);
}
FUNCTION void v_store_part_of_16_bits(unsigned short *address, int count, vnarrow x) {
#if MOVES_PAIRS && VECTOR_BYTES == 64
  vreal pairs = {0};
  __builtin_memcpy(&pairs, &x, sizeof x);
  v_store_part((real *)address, count / 2, pairs);
  if (count % 2) address[count - 1] = x[count - 1];
#else
  for (int l = 0; l < count; l++) address[l] = x[l];
#endif
}

FUNCTION vreal v_load_at_an_end(const real *row, int count, whole first, whole extent) {
  const int low = (int)s_max_int(0, -first), high = (int)s_min_int(count, extent - first);
  const vreal x = v_load_between(row + first, low, high < low ? low : high);
  return count == LANES
             ? x
             : v_select(LANE_NUMBERS < count, x, v_splat(row[s_in_bounds(first + count - 1, extent)]));
}
// What the lanes outside the axis hold does not count.
#define v_load_shifted(Type, row, stride, count, first, extent)                                                \
  ((first) + LANES <= 0 || (first) >= (extent) ? LANEWISE(Type, s_load(row))                                   \
   : !RARELY((first) < 0 || (first) + (count) > (extent))                                                      \
       ? v_load(Type, (row) + (first) * (stride), stride, count)                                               \
   : IS_REAL(row) && (stride) == 1                                                                             \
       ? __builtin_convertvector(v_load_at_an_end((const real *)(row), count, first, extent), Type)            \
       : GATHERED(Type, s_load((row) + s_in_bounds((first) + LANE(count), extent) * (stride))))
COLD_FUNCTION vreal v_load_shifted_apart(const real *row, whole stride, int count, whole first, whole extent) {
  return v_load_shifted(vreal, row, stride, count, first, extent);
}
#define v_store(address, step, count, values)                                                                  \
  do {                                                                                                         \
    typedef VECTOR_OF(*(address)) Stored;                                                                      \
    const Stored stored = __builtin_convertvector(v_storable(address, values), Stored);                        \
    if ((step) == 1 && (count) == LANES)                                                                       \
      __builtin_memcpy(address, &stored, sizeof stored);                                                       \
    else if (__builtin_constant_p(step) && (step) == -1 && (count) == LANES && IS_REAL(address))               \
      v_store_reversed((real *)(address), __builtin_convertvector(stored, vreal));                             \
    else if ((step) == 1 && IS_REAL(address))                                                                  \
      v_store_part((real *)(address), count, __builtin_convertvector(stored, vreal));                          \
    else if ((step) == 1 && IS_16_BIT(address))                                                                \
      v_store_part_of_16_bits((unsigned short *)(address), count, __builtin_convertvector(stored, vnarrow));   \
    else                                                                                                       \
      for (int l = 0; l < (count); l++) (address)[l * (step)] = stored[l];                                     \
  } while (0)

// Whether the lanes' offsets, which a table lists, lie `step` apart.
#define lie_evenly(offsets, step, count)                                                                       \
  ((count) == LANES && sizeof *(offsets) == 4 &&                                                               \
   !v_any(__builtin_convertvector(                                                                             \
       UNALIGNED((const int *)(offsets)) - LANEWISE(VECTOR_OF(int), l * (step)) != (int)*(offsets), vbool)))
// Lanes in a few runs of neighbours take one masked read for each run.
#if VECTOR_BYTES == 64 && REAL_BITS == 32
#define READS_RUNS 1
FUNCTION vreal v_load_runs(const void *address, int bytes, int is_bfloat16, const int *offsets) {
  const vbool starts = UNALIGNED(offsets) - LANE_NUMBERS;
  vreal x = {0};
  vnarrow narrow = {0};
  for (unsigned left = 0xffff; left;) {
    const int lane = __builtin_ctz(left), start = offsets[lane] - lane;
    const unsigned run = v_true_lanes(starts == start);
    if (bytes == 2)
      __asm__("vmovdqu16 %1, %0%{%2%}"
              : "+v"(narrow)
              : "m"(*(const short(*)[LANES])((const short *)address + start)), "Yk"((unsigned short)run));
    else
      __asm__("vmovups %1, %0%{%2%}"
              : "+v"(x)
              : "m"(*(const real(*)[LANES])((const real *)address + start)), "Yk"((unsigned short)run));
    left &= ~run;
  }
  return bytes == 2 ? v_from_16_bits(narrow, is_bfloat16) : x;
}
#else
#define READS_RUNS 0
#define v_load_runs(...) (vreal){0}
#endif
#define v_load_in_runs(Type, address, offsets, step, count)                                                    \
  __builtin_choose_expr(                                                                                       \
      READS_RUNS && (IS_REAL(address) || IS_16_BIT(address)) && sizeof *(offsets) == 4,                        \
      (count) == LANES ? v_load_runs(address, sizeof *(address), IS_BFLOAT16(address), (const int *)(offsets)) \
                       : v_load_listed(vreal, address, offsets, step, count),                                  \
      v_load_listed(Type, address, offsets, step, count))
#define v_load_listed(Type, address, offsets, step, count)                                                     \
  (lie_evenly(offsets, step, count) ? v_load(Type, (address) + *(offsets), step, LANES)                        \
   : (count) == LANES               ? GATHERED(Type, s_load((address) + (offsets)[l]))                         \
                                    : GATHERED(Type, s_load((address) + (offsets)[LANE(count)])))
#define v_store_listed(address, offsets, step, count, values)                                                  \
  do {                                                                                                         \
    if ((step) == 1 && lie_evenly(offsets, 1, count))                                                          \
      v_store((address) + *(offsets), 1, LANES, values);                                                       \
    else                                                                                                       \
      for (int l = 0; l < (count); l++) (address)[(offsets)[l]] = v_storable(address, values)[l];              \
  } while (0)

// For `+=`. The elements of the target are reals or float64.
#define v_add_into(address, step, count, values)                                                               \
  do {                                                                                                         \
    if ((count) == LANES)                                                                                      \
      v_add_to(address, sizeof *(address), values, 0);                                                         \
    else                                                                                                       \
      for (int l = 0; l < (count); l++) (address)[l] += (values)[l];                                           \
  } while (0)
