#include "data/convert.h"

#include <math.h>
#include <string.h>

#include "base/float16.h"

enum { BATCH = 256 };

bool dtype_that_holds(DLDataType type, Dtype *dtype) {
  if (type.code == kDLComplex) return dtype_from_dlpack(type, dtype);
  bool is_sized = type.bits == 8 || type.bits == 16 || type.bits == 32 || type.bits == 64;
  if (type.lanes != 1 || !is_sized) return false;
  switch (type.code) {
  case kDLFloat: *dtype = type.bits == 64 ? DTYPE_F64 : DTYPE_F32; return type.bits > 8;
  case kDLBfloat: *dtype = DTYPE_F32; return type.bits == 16;
  case kDLInt: *dtype = type.bits == 64 ? DTYPE_I64 : DTYPE_I32; return true;
  case kDLUInt: *dtype = type.bits >= 32 ? DTYPE_I64 : DTYPE_I32; return true;
  case kDLBool: *dtype = DTYPE_BOOL; return type.bits == 8;
  default: return false;
  }
}

// The elements need not be aligned. The compiler makes vector code of the first loop.
#define EACH(Type, statement)                                                                                  \
  do {                                                                                                         \
    Type x;                                                                                                    \
    for (int64_t i = 0; step == sizeof x && i < count; i++) {                                                  \
      memcpy(&x, from + i * (int64_t)sizeof x, sizeof x);                                                      \
      statement;                                                                                               \
    }                                                                                                          \
    for (int64_t i = 0; step != sizeof x && i < count; i++) {                                                  \
      memcpy(&x, from + i * step, sizeof x);                                                                   \
      statement;                                                                                               \
    }                                                                                                          \
  } while (0)

static void load_reals(double *to, const char *from, DLDataType type, int64_t step, int64_t count) {
  if (type.bits == 64) EACH(double, to[i] = x);
  if (type.bits == 32) EACH(float, to[i] = x);
  if (type.code == kDLBfloat) EACH(uint16_t, to[i] = bfloat16_value(x));
  if (type.code == kDLFloat && type.bits == 16) EACH(uint16_t, to[i] = float16_value(x));
}

static void load_integers(int64_t *to, const char *from, DLDataType type, int64_t step, int64_t count) {
  int64_t sign = type.code == kDLInt && type.bits < 64 ? (int64_t)1 << (type.bits - 1) : 0;
  if (type.bits == 64) EACH(int64_t, to[i] = x);
  if (type.bits == 32) EACH(uint32_t, to[i] = (x ^ sign) - sign);
  if (type.bits == 16) EACH(uint16_t, to[i] = (x ^ sign) - sign);
  if (type.bits == 8) EACH(uint8_t, to[i] = type.code == kDLBool ? x != 0 : (x ^ sign) - sign);
}

static bool store_integers(void *to, Dtype dtype, const int64_t *from, int64_t count, bool is_unsigned) {
  int64_t least = is_unsigned || dtype == DTYPE_BOOL ? 0 : dtype == DTYPE_I32 ? INT32_MIN : INT64_MIN;
  int64_t most = dtype == DTYPE_BOOL ? 1 : dtype == DTYPE_I32 ? INT32_MAX : INT64_MAX;
  bool fits = true;
  for (int64_t i = 0; i < count; i++) {
    fits &= from[i] >= least && from[i] <= most;
    switch (dtype) {
    case DTYPE_F32: ((float *)to)[i] = (float)from[i]; break;
    case DTYPE_F16:
    case DTYPE_BF16: write_element(to, dtype, i, integer_number(from[i])); break;
    case DTYPE_F64: ((double *)to)[i] = (double)from[i]; break;
    case DTYPE_I32: ((int32_t *)to)[i] = (int32_t)from[i]; break;
    case DTYPE_I64: ((int64_t *)to)[i] = from[i]; break;
    default: ((uint8_t *)to)[i] = (uint8_t)from[i];
    }
  }
  return fits;
}

static bool convert_batch(void *to, Dtype dtype, const char *from, DLDataType type, int64_t step,
                          int64_t count) {
  int64_t integers[BATCH] = {0};
  if (type.code == kDLFloat || type.code == kDLBfloat) {
    double reals[BATCH] = {0};
    load_reals(reals, from, type, step, count);
    for (int64_t i = 0; dtype == DTYPE_F32 && i < count; i++) ((float *)to)[i] = (float)reals[i];
    for (int64_t i = 0; is_16_bit(dtype) && i < count; i++) write_element(to, dtype, i, real_number(reals[i]));
    if (is_real_dtype(dtype)) return true;
    for (int64_t i = 0; i < count; i++) {
      if (!(fabs(reals[i]) < 0x1p63) || reals[i] != floor(reals[i])) return false;
      integers[i] = (int64_t)reals[i];
    }
  } else {
    load_integers(integers, from, type, step, count);
  }
  return store_integers(to, dtype, integers, count, type.code == kDLUInt);
}

static bool convert_to_complex(char *to, Dtype dtype, const char *from, DLDataType type, int64_t step,
                               int64_t count) {
  int size = dtype_size(dtype), parts = type.code == kDLComplex ? 2 : 1;
  bool fits = true;
  memset(to, 0, (size_t)(count * size));
  for (int64_t i = 0; i < count; i++)
    fits &=
        convert_run(to + i * size, part_dtype(dtype), from + i * step, part_type(type), type.bits / 16, parts);
  return fits;
}

bool convert_run(void *to, Dtype dtype, const char *from, DLDataType type, int64_t step, int64_t count) {
  int size = dtype_size(dtype);
  bool is_real = type.code == kDLFloat || type.code == kDLBfloat;
  if (type.code == dtype_to_dlpack(dtype).code && type.bits == 8 * size && step == size) {
    memcpy(to, from, (size_t)(count * size));
  } else if (is_complex_dtype(dtype) || type.code == kDLComplex) {
    return is_complex_dtype(dtype) && convert_to_complex(to, dtype, from, type, step, count);
  } else if (is_real && dtype == DTYPE_F64) {
    load_reals(to, from, type, step, count);
  } else if (is_real && dtype == DTYPE_F32 && type.bits == 64) {
    EACH(double, ((float *)to)[i] = (float)x);
  } else if (is_real && dtype == DTYPE_F32 && type.bits == 32) {
    EACH(float, ((float *)to)[i] = x);
  } else {
    for (int64_t done = 0; done < count; done += BATCH)
      if (!convert_batch((char *)to + done * size, dtype, from + done * step, type, step,
                         smaller(BATCH, count - done)))
        return false;
  }
  return true;
}
