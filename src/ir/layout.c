#include "ir/layout.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/float16.h"
#include "ir/rows.h"

static const struct {
  const char *name;
  DLDataType type;
} dtypes[] = {
    [DTYPE_F32] = {"float32", {kDLFloat, 32, 1}},       [DTYPE_F16] = {"float16", {kDLFloat, 16, 1}},
    [DTYPE_BF16] = {"bfloat16", {kDLBfloat, 16, 1}},    [DTYPE_F64] = {"float64", {kDLFloat, 64, 1}},
    [DTYPE_I32] = {"int32", {kDLInt, 32, 1}},           [DTYPE_I64] = {"int64", {kDLInt, 64, 1}},
    [DTYPE_BOOL] = {"bool", {kDLBool, 8, 1}},           [DTYPE_C64] = {"complex64", {kDLComplex, 64, 1}},
    [DTYPE_C128] = {"complex128", {kDLComplex, 128, 1}}};

bool dtype_from_dlpack(DLDataType type, Dtype *dtype) {
  for (int i = 0; i < COUNT_OF(dtypes); i++) {
    *dtype = (Dtype)i;
    if (memcmp(&dtypes[i].type, &type, sizeof type) == 0) return true;
  }
  return false;
}

DLDataType dtype_to_dlpack(Dtype dtype) { return dtypes[dtype].type; }
const char *dtype_name(Dtype dtype) { return dtypes[dtype].name; }
int dtype_size(Dtype dtype) { return dtypes[dtype].type.bits / 8; }

Number read_element(const void *data, Dtype dtype, int64_t position) {
  switch (dtype) {
  case DTYPE_F32: return real_number(((const float *)data)[position]);
  case DTYPE_F16: return real_number(float16_value(((const uint16_t *)data)[position]));
  case DTYPE_BF16: return real_number(bfloat16_value(((const uint16_t *)data)[position]));
  case DTYPE_F64: return real_number(((const double *)data)[position]);
  case DTYPE_I32: return integer_number(((const int32_t *)data)[position]);
  case DTYPE_I64: return integer_number(((const int64_t *)data)[position]);
  default: return integer_number(((const uint8_t *)data)[position] != 0);
  }
}

Number read_host_scalar(const void *data, const Node *read) {
  return read_element(data, read->tensor->dtype, read->count ? read->args[0]->value.integer : 0);
}

void write_element(void *data, Dtype dtype, int64_t position, Number value) {
  if (dtype == DTYPE_F32)
    ((float *)data)[position] = (float)number_real(value);
  else if (dtype == DTYPE_F64)
    ((double *)data)[position] = number_real(value);
  else if (is_16_bit(dtype))
    ((uint16_t *)data)[position] = (dtype == DTYPE_F16 ? float16_bits : bfloat16_bits)(number_real(value));
  else
    ((int64_t *)data)[position] = number_integer(value);
}

double tensor_elements(const Tensor *tensor) {
  double elements = tensor->levels && tensor->rows ? (double)rows_total(tensor->rows) : 1;
  for (int axis = tensor->levels ? tensor->levels + 1 : 0; axis < tensor->rank; axis++)
    elements *= (double)tensor->shape[axis];
  return elements;
}

double tensor_bytes(const Tensor *tensor) { return tensor_elements(tensor) * dtype_size(tensor->dtype); }

void tensor_lay_out(Tensor *tensor, Dtype real) {
  tensor->is_bound = true;
  tensor->dtype = tensor->type == TYPE_REAL ? real : DTYPE_I64;
  uint64_t stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    tensor->shape[axis] = axis > 0 && axis <= tensor->levels
                              ? rows_at_level(tensor->rows, axis)->longest
                              : larger(0, number_integer(tensor->extents[axis]->value));
    tensor->strides[axis] = axis < tensor->levels ? 0 : (int64_t)stride;
    stride *= (uint64_t)tensor->shape[axis];
  }
}

Tensor *add_laid_out_tensor(Program *program, const char *name, Type type, Nodes extents, Dtype real) {
  name = format_string(program->graph->context, "%s#%d", name, program->tensors.count);
  Tensor *tensor = program_add_tensor(program, name, type, extents.count);
  for (int axis = 0; axis < extents.count; axis++) tensor->extents[axis] = extents.items[axis];
  tensor_lay_out(tensor, real);
  return tensor;
}

int64_t dltensor_stride(const DLTensor *tensor, int axis) {
  if (tensor->strides) return tensor->strides[axis];
  uint64_t stride = 1;
  while (++axis < tensor->ndim) stride *= (uint64_t)tensor->shape[axis];
  return (int64_t)stride;
}

DLDataType part_type(DLDataType type) {
  bool is_complex = type.code == kDLComplex && (type.bits == 64 || type.bits == 128);
  return is_complex ? (DLDataType){kDLFloat, type.bits / 2, type.lanes} : type;
}

DLTensor as_pairs(const DLTensor *tensor, PairAxes *axes) {
  DLTensor pairs = *tensor;
  int is_complex = tensor->dtype.code == kDLComplex;
  for (int axis = 0; axis < tensor->ndim; axis++) {
    axes->shape[axis] = tensor->shape[axis];
    axes->strides[axis] = (int64_t)((uint64_t)dltensor_stride(tensor, axis) << is_complex);
  }
  axes->shape[pairs.ndim] = 2;
  axes->strides[pairs.ndim++] = is_complex;
  pairs.dtype = part_type(tensor->dtype);
  pairs.shape = axes->shape;
  pairs.strides = axes->strides;
  return pairs;
}

DLTensor as_complex(Context *context, const DLTensor *pairs) {
  DLTensor tensor = *pairs;
  tensor.dtype = (DLDataType){kDLComplex, (uint8_t)(2 * pairs->dtype.bits), 1};
  tensor.strides = NEW(context, int64_t, tensor.ndim--);
  for (int axis = 0; axis < tensor.ndim; axis++) tensor.strides[axis] = dltensor_stride(pairs, axis) / 2;
  return tensor;
}

// Whether a step along the axis passes all that the axes with shorter steps reach.
static bool steps_clear(const Tensor *tensor, int axis) {
  double step = fabs((double)tensor->strides[axis]), reach = 0;
  for (int other = 0; other < tensor->rank; other++) {
    double own = fabs((double)tensor->strides[other]);
    if (other != axis && own <= step) reach += own * (double)(tensor->shape[other] - 1);
  }
  return step > reach;
}

// Axes that interleave may still miss each other, which only a visit to each element can tell.
bool overlaps_itself(Context *context, const Tensor *tensor) {
  bool interleaves = false;
  double span = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    interleaves |= tensor->shape[axis] > 1 && !steps_clear(tensor, axis);
    span += fabs((double)tensor->strides[axis]) * (double)(tensor->shape[axis] - 1);
  }
  if (!interleaves || !tensor_elements(tensor)) return false;
  if (span < tensor_elements(tensor)) return true;
  unsigned char *visited = memset(allocate_large(context, span / CHAR_BIT + 1, "checking an output"), 0,
                                  (size_t)(span / CHAR_BIT) + 1);
  for (int64_t element = 0, count = (int64_t)tensor_elements(tensor); element < count; element++) {
    int64_t place = 0, rest = element;
    for (int axis = 0; axis < tensor->rank; rest /= tensor->shape[axis++])
      place += rest % tensor->shape[axis] * llabs(tensor->strides[axis]);
    if (visited[place / CHAR_BIT] >> place % CHAR_BIT & 1) return true;
    visited[place / CHAR_BIT] |= 1 << place % CHAR_BIT;
  }
  return false;
}
