#include "base/float16.h"

#include <math.h>

enum { DOUBLE_FRACTION_BITS = 52, DOUBLE_BIAS = 1023 };

static uint16_t rounded_size(double size, int fraction_bits) {
  int bias = (1 << (14 - fraction_bits)) - 1, infinity = (2 * bias + 1) << fraction_bits;
  if (isnan(size)) return (uint16_t)(infinity | 1 << (fraction_bits - 1));
  uint64_t bits, leading_one = 1ULL << DOUBLE_FRACTION_BITS;
  memcpy(&bits, &size, sizeof bits);
  int exponent = (int)(bits >> DOUBLE_FRACTION_BITS) - DOUBLE_BIAS + bias;
  if (exponent > 2 * bias) return (uint16_t)infinity;
  if (exponent < -fraction_bits) return 0;
  // A subnormal result has the spacing of the least normal ones.
  int normal = exponent < 1 ? 1 : exponent, dropped = DOUBLE_FRACTION_BITS - fraction_bits + normal - exponent;
  uint64_t digits = bits % leading_one + leading_one;
  digits = (digits + (1ULL << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
  // The leading one, and a carry from rounding, count towards the exponent.
  return (uint16_t)(((uint64_t)(normal - 1) << fraction_bits) + digits);
}

static uint16_t rounded(double value, int fraction_bits) {
  return (uint16_t)((signbit(value) ? 0x8000 : 0) | rounded_size(fabs(value), fraction_bits));
}

uint16_t float16_bits(double value) { return rounded(value, 10); }
uint16_t bfloat16_bits(double value) { return rounded(value, 7); }
