
// What each_fits.h needs on a GPU. It follows the evaluation of the formula.
typedef int int32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define INLINE static __device__ __forceinline__
#define STEP_FUNCTION static __device__ __noinline__
#define UNKNOWNS_OF(fit) UNKNOWNS
#define WITH_KNOWN_COUNT(fit, statement) statement
#define WRITTEN_OUT
#define FOR_ROWS_SUMMING(i, count, total) FOR_ROWS(i, count)
#ifndef NULL
#define NULL nullptr
#endif
#ifndef INFINITY
#define INFINITY __longlong_as_double(0x7ff0000000000000LL)
#endif

#define call_formula(fit, point, direction)                                                                    \
  evaluate_fit((const Arguments *)(fit)->fits->arguments, (fit)->number, (point)->unknowns, direction,         \
               (point)->table, (fit)->fits->stride, (fit)->scratch, (fit)->is_exact)
// The host looks between launches.
INLINE bool is_cancelled() { return false; }
