// How bound tensors lie in memory.
#pragma once

#include "ir/program.h"

// False if tensors cannot hold that type.
bool dtype_from_dlpack(DLDataType type, Dtype *dtype);
DLDataType dtype_to_dlpack(Dtype dtype);
const char *dtype_name(Dtype dtype);
int dtype_size(Dtype dtype);
static inline bool is_real_dtype(Dtype dtype) { return dtype <= DTYPE_F64; }
static inline bool is_16_bit(Dtype dtype) { return dtype == DTYPE_F16 || dtype == DTYPE_BF16; }
static inline bool is_complex_dtype(Dtype dtype) { return dtype == DTYPE_C64 || dtype == DTYPE_C128; }
static inline Dtype part_dtype(Dtype dtype) {
  if (!is_complex_dtype(dtype)) return dtype;
  return dtype == DTYPE_C64 ? DTYPE_F32 : DTYPE_F64;
}
// The names of all, for messages.
#define DTYPE_NAMES "float16, bfloat16, float32, float64, complex64, complex128, int32, int64 or bool"

// The value of a read of a number that the caller passed on the CPU. A complex one has a subscript.
Number read_host_scalar(const void *data, const Node *read);
// Not for complex types.
Number read_element(const void *data, Dtype dtype, int64_t position);
void write_element(void *data, Dtype dtype, int64_t position, Number value);

// Reals, since a tensor that is never stored may have more elements than an integer holds.
double tensor_elements(const Tensor *tensor);
double tensor_bytes(const Tensor *tensor);
// Whether two elements lie in one place.
bool overlaps_itself(Context *context, const Tensor *tensor);
// Gives a defined tensor its dtype, and the shape of its extents in row-major order.
void tensor_lay_out(Tensor *tensor, Dtype real);

// A new intermediate of a bound program.
Tensor *add_laid_out_tensor(Program *program, const char *name, Type type, Nodes extents, Dtype real);

static inline void *dltensor_data(const DLTensor *tensor) {
  return tensor->byte_offset ? (char *)tensor->data + tensor->byte_offset : tensor->data;
}
int64_t dltensor_stride(const DLTensor *tensor, int axis);

// The type of each part of complex64 or complex128. Any other stays as it is.
DLDataType part_type(DLDataType type);
typedef struct {
  int64_t shape[RICCI_MAX_RANK + 1], strides[RICCI_MAX_RANK + 1];
} PairAxes;
// The same memory with a last axis over the two parts, which `axes` holds. A real tensor takes no step along
// it.
DLTensor as_pairs(const DLTensor *tensor, PairAxes *axes);
// The way back.
DLTensor as_complex(Context *context, const DLTensor *pairs);
