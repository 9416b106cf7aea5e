// The two 16-bit formats of reals: IEEE's float16, and bfloat16, which is the upper half of a float32.
#pragma once

#include <stdint.h>
#include <string.h>

static inline float float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline double bfloat16_value(uint16_t bits) { return float_of_bits((uint32_t)bits << 16); }

// Moved into a float32, the bits mean a value that is too small by the difference of the two biases. Subnormal
// ones go another way, since the host program may have those flushed to zero.
static inline double float16_value(uint16_t bits) {
  uint32_t size = bits & 0x7fffU;
  float value = size < 0x400    ? (float)size * 0x1p-24F
                : size < 0x7c00 ? float_of_bits(size << 13) * 0x1p112F
                                : float_of_bits(size << 13 | 0x7f800000);
  return bits >> 15 ? -value : value;
}

// To the nearest, and from a tie to the even one.
uint16_t float16_bits(double value);
uint16_t bfloat16_bits(double value);
