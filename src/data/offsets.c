// Ragged tensors from offsets as callers hold them, which may pick a run of the values.
#include <inttypes.h>

#include "data/convert.h"
#include "data/ragged.h"
#include "ir/layout.h"

typedef struct {
  const DLTensor *values, *offsets;
  int levels;
  int64_t *first;
} Request;

static void check_form(Context *context, const DLTensor *offsets) {
  Dtype dtype;
  if (offsets->ndim != 1)
    fail(context, RICCI_ERROR_ARGUMENT, "the offsets have %d axes, not one", offsets->ndim);
  if (offsets->shape[0] < 1)
    fail(context, RICCI_ERROR_ARGUMENT, "the offsets are empty; there is one more of them than rows");
  if (!dtype_from_dlpack(offsets->dtype, &dtype) || (dtype != DTYPE_I32 && dtype != DTYPE_I64))
    fail(context, RICCI_ERROR_ARGUMENT, "the offsets must be int32 or int64");
  if (!offsets->data || offsets->device.device_type == kDLCUDA)
    fail(context, RICCI_ERROR_ARGUMENT, "the offsets are not in CPU memory");
}

// They point into `length` elements, which are values or the rows of the next level.
static int64_t *checked_offsets(Context *context, const DLTensor *given, int64_t length, const char *elements) {
  int64_t count = given->shape[0] - 1, *offsets = new_offsets(context, (double)count);
  int size = given->dtype.bits / 8;
  convert_run(offsets, DTYPE_I64, dltensor_data(given), given->dtype, dltensor_stride(given, 0) * size,
              count + 1);
  if (offsets[0] < 0 || offsets[0] > length)
    fail(context, RICCI_ERROR_ARGUMENT, "row 0 starts at offset %" PRId64 ", outside the %" PRId64 " %s",
         offsets[0], length, elements);
  for (int64_t row = 0; row < count; row++)
    if (offsets[row + 1] < offsets[row])
      fail(context, RICCI_ERROR_ARGUMENT,
           "the offsets fall at row %" PRId64 ", which starts at %" PRId64 " and ends at %" PRId64, row,
           offsets[row], offsets[row + 1]);
  for (int64_t row = 0; row < count; row++)
    if (offsets[row + 1] > length)
      fail(context, RICCI_ERROR_ARGUMENT, "row %" PRId64 " ends at offset %" PRId64 ", past the %" PRId64 " %s",
           row, offsets[row + 1], length, elements);
  // That is what the starts of the rows look like without the last end, and a row would be lost.
  if (offsets[0] == 0 && offsets[count] < length)
    fail(context, RICCI_ERROR_ARGUMENT,
         "the last row ends at offset %" PRId64 ", but there are %" PRId64
         " %s: add the end of the last row, or leave out the rest",
         offsets[count], length, elements);
  return offsets;
}

static void from_offsets(Making *making) {
  Context *context = making->context;
  const Request *request = making->request;
  if (request->levels < 1 || !request->offsets) fail(context, RICCI_ERROR_ARGUMENT, "there are no offsets");
  view_values(making, request->values, request->levels);
  for (int level = 0; level < request->levels; level++) check_form(context, &request->offsets[level]);
  ricci_ragged *result = making->result;
  int64_t begin = 0, end = request->offsets[0].shape[0] - 1;
  for (int level = 0; level < request->levels; level++) {
    const DLTensor *given = &request->offsets[level];
    int64_t *all = level + 1 < request->levels
                       ? checked_offsets(context, given, given[1].shape[0] - 1, "rows of the next level")
                       : checked_offsets(context, given, result->shape[0], "values");
    int64_t *offsets = all + begin, count = end - begin;
    begin = offsets[0];
    end = offsets[count];
    for (int64_t row = 0; row <= count; row++) offsets[row] -= begin;
    add_level(making, offsets, count);
  }
  result->shape[0] = end - begin;
  result->values.byte_offset += (uint64_t)(begin * result->strides[0] * (result->values.dtype.bits / 8));
  if (request->first) *request->first = begin;
}

ricci_status ricci_ragged_from_offsets(const DLTensor *values, const DLTensor *offsets, int levels,
                                       ricci_ragged **ragged, int64_t *first, ricci_error *error) {
  return make_ragged(from_offsets, &(Request){values, offsets, levels, first}, NULL, ragged, error);
}
