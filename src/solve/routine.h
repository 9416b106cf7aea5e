// Routines on the CPU: see kernels/routine_common.h.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "backend/cuda/driver.h"

#define INLINE static inline __attribute__((always_inline))
#include "solve/kernels/routine_common.h"

typedef Sums (*Loop)(const void *arguments, int64_t begin, int64_t end);

typedef struct {
  const char *name;
  Loop plain, wide; // the latter needs AVX2 and FMA
  bool has_teams;
  void *_Atomic on_gpu[MAX_GPUS];
} Routine;

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define LANES 1
#define LANE 0
// Passes of these loops must not depend on each other. The last is for those too short for vectors.
#define FOR_LANES(k, from, to) PRAGMA(omp simd) for (int64_t k = (from); k < (to); k++)
#define FOR_LANES_SUMMING(k, from, to, ...)                                                                    \
  PRAGMA(omp simd reduction(+ : __VA_ARGS__)) for (int64_t k = (from); k < (to); k++)
#define FOR_FEW_LANES(k, from, to) for (int64_t k = (from), k##_end = (to); k < k##_end; k++)
// Within one lane of a team.
#define FOR_VECTOR(k, count) FOR_LANES (k, 0, count)
INLINE void team_sync(void) {}
INLINE double team_sum(double value) { return value; }

#ifdef __x86_64__
#define WIDE __attribute__((target("avx2,fma")))
#else
#define WIDE
#endif

#define DEFINE_LOOP(function, name, body)                                                                      \
  static Sums function(const void *arguments, int64_t begin, int64_t end) {                                    \
    const name##_arguments a = *(const name##_arguments *)arguments;                                           \
    double first = 0, second = 0, third = 0, fourth = 0;                                                       \
    body(name);                                                                                                \
    return sums_of(first, second, third, fourth);                                                              \
  }

#define DEFINE_ROUTINE(Result, name, body, teams, ...)                                                         \
  typedef struct {                                                                                             \
    Head head;                                                                                                 \
    __VA_ARGS__;                                                                                               \
  } name##_arguments;                                                                                          \
  INLINE Result name##_item(name##_arguments a, int64_t i);                                                    \
  DEFINE_LOOP(name##_plain, name, body)                                                                        \
  WIDE DEFINE_LOOP(name##_wide, name, body) static Routine name##_routine = {#name, name##_plain, name##_wide, \
                                                                             .has_teams = teams};              \
  INLINE Result name##_item(name##_arguments a, __attribute__((unused)) int64_t i)

#define ELEMENT_LOOP(name)                                                                                     \
  FOR_LANES (i, begin, end) name##_item(a, i)
#define TEAM_LOOP(name)                                                                                        \
  FOR_FEW_LANES (i, begin, end) name##_item(a, i)
#define SUMMING_LOOP(name)                                                                                     \
  FOR_LANES_SUMMING (i, begin, end, first, second, third, fourth) {                                            \
    const Sums item = name##_item(a, i);                                                                       \
    first += item.of[0], second += item.of[1], third += item.of[2], fourth += item.of[3];                      \
  }

#define ROUTINE(name, ...) DEFINE_ROUTINE(void, name, ELEMENT_LOOP, false, __VA_ARGS__)
#define SUMMING(name, ...) DEFINE_ROUTINE(Sums, name, SUMMING_LOOP, false, __VA_ARGS__)
#define TEAM_ROUTINE(name, ...) DEFINE_ROUTINE(void, name, TEAM_LOOP, true, __VA_ARGS__)
