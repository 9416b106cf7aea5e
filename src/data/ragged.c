// Ragged tensors, their copies and their batches.
#include "data/ragged.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/driver.h"
#include "base/files.h"
#include "runtime/devices.h"
#include "runtime/options.h"

enum { MAX_SHARED_ROWS = 4096 };

typedef struct {
  void (*job)(Making *);
  Making making;
  const ricci_ragged_options *options;
} Job;

static void run_making(Context *context, void *argument) {
  Job *job = argument;
  job->making.context = context;
  take_options(context, &job->making.options, sizeof job->making.options, job->options);
  if (job->making.options.threads < 0) fail(context, RICCI_ERROR_ARGUMENT, "the number of threads is negative");
  job->job(&job->making);
}

ricci_status make_ragged(void (*job)(Making *), const void *request, const ricci_ragged_options *options,
                         ricci_ragged **ragged, ricci_error *error) {
  ricci_ragged *result = calloc(1, sizeof *result);
  ricci_status status =
      result ? run_job(run_making, &(Job){job, {.result = result, .request = request}, options}, error)
             : report(error, RICCI_ERROR_MEMORY, "out of memory");
  if (status) ricci_ragged_destroy(result);
  *ragged = status ? NULL : result;
  return status;
}

void place_result(Making *making, DLDevice source, Dtype held) {
  const ricci_ragged_options *options = &making->options;
  DLDevice device = options->device.device_type ? plain_device(options->device) : source;
  if ((device.device_type != kDLCPU && device.device_type != kDLCUDA) ||
      (source.device_type != kDLCPU && source.device_type != kDLCUDA))
    fail(making->context, RICCI_ERROR_DEVICE, "only the CPU and CUDA are supported");
  // A replay would find other lengths and values in the memory that they passed through.
  if (device.device_type == kDLCUDA && cuda_is_capturing(device.device_id, options->stream))
    fail(making->context, RICCI_ERROR_DEVICE, "a ragged tensor cannot be made while a CUDA graph is captured");
  Dtype dtype = held;
  if (options->dtype.bits && !dtype_from_dlpack(options->dtype, &dtype))
    fail(making->context, RICCI_ERROR_ARGUMENT, "the type must be " DTYPE_NAMES);
  if (options->keeps_integers && !is_real_dtype(held)) dtype = held;
  making->result->values = (DLTensor){.device = device, .dtype = dtype_to_dlpack(dtype)};
}

int64_t *new_offsets(Context *context, double rows) {
  int64_t *offsets = allocate_large(context, (rows + 1) * sizeof *offsets, "the list of rows");
  offsets[0] = 0;
  return offsets;
}

void add_level(Making *making, const int64_t *offsets, int64_t count) {
  ricci_ragged *result = making->result;
  DLTensor tensor = {(void *)offsets, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &(int64_t){count + 1}, NULL, 0};
  ricci_rows *inner;
  require_ok(making->context, ricci_rows_create(&tensor, result->rows, result->values.device, NULL, &inner,
                                                making->context->error));
  ricci_rows_destroy(result->rows);
  result->rows = inner;
}

static void take_layout(ricci_ragged *ragged, const DLTensor *values) {
  for (int axis = 0; axis < values->ndim; axis++) {
    ragged->shape[axis] = values->shape[axis];
    ragged->strides[axis] = dltensor_stride(values, axis);
  }
  ragged->values = *values;
  ragged->values.shape = ragged->shape;
  ragged->values.strides = ragged->strides;
}

int64_t fill_result(Making *making, const Pieces *pieces, const int64_t *shape, int rank) {
  Context *context = making->context;
  const ricci_ragged_options *options = &making->options;
  DLTensor *values = &making->result->values;
  take_layout(making->result,
              &(DLTensor){NULL, values->device, rank, values->dtype, (int64_t *)shape, NULL, 0});
  size_t bytes = (size_t)pieces->starts[pieces->count] * (values->dtype.bits / 8);
  if (options->allocate) {
    values->data = options->allocate(options->state, values);
    if (!values->data && bytes)
      fail(context, RICCI_ERROR_CALLBACK, "the allocator gave no memory for the values");
  } else {
    require_ok(context, ricci_memory_create(values->device, bytes, &values->data, context->error));
    making->result->owns_values = true;
  }
  return copy_pieces(context, pieces, values, options);
}

int list_levels(const ricci_rows *rows, const ricci_rows *levels[RICCI_MAX_RANK]) {
  int count = ricci_rows_levels(rows);
  for (int level = count - 1; level >= 0; level--, rows = ricci_rows_outer(rows)) levels[level] = rows;
  return count;
}

int64_t find_odd_row(const int64_t *offsets, int64_t count) {
  for (int64_t row = 1; row < count; row++)
    if (offsets[row + 1] - offsets[row] != offsets[1]) return row;
  return -1;
}

typedef struct {
  const DLTensor *values;
  const ricci_rows *rows;
} Parts;

static void require_axis(Context *context, const DLTensor *values) {
  if (values->ndim < 1) fail(context, RICCI_ERROR_ARGUMENT, "the values of a ragged tensor need an axis");
}

void require_rows_fit(Context *context, const DLTensor *values, const ricci_rows *rows) {
  require_axis(context, values);
  int64_t length = values->shape[0];
  const int64_t *offsets = ricci_rows_host_offsets(rows);
  if (ricci_rows_total(rows) < length)
    fail(context, RICCI_ERROR_ARGUMENT,
         "the last row ends at offset %" PRId64 ", but there are %" PRId64 " values", ricci_rows_total(rows),
         length);
  for (int64_t row = 0; ricci_rows_total(rows) > length; row++)
    if (offsets[row + 1] > length)
      fail(context, RICCI_ERROR_ARGUMENT,
           "row %" PRId64 " ends at offset %" PRId64 ", past the %" PRId64 " values", row, offsets[row + 1],
           length);
}

void view_values(Making *making, const DLTensor *values, int levels) {
  Context *context = making->context;
  if (!values) fail(context, RICCI_ERROR_ARGUMENT, "the values are NULL");
  if (values->ndim < 0 || levels > RICCI_MAX_RANK - values->ndim)
    fail(context, RICCI_ERROR_ARGUMENT, "the axes of the values and the levels are more than %d",
         RICCI_MAX_RANK);
  if (!dtype_that_holds(values->dtype, &(Dtype){0}))
    fail(context, RICCI_ERROR_ARGUMENT, "the values are not real numbers, integers or bool");
  if (levels) require_axis(context, values);
  take_layout(making->result, values);
}

static void view(Making *making) {
  Context *context = making->context;
  const Parts *parts = making->request;
  view_values(making, parts->values, ricci_rows_levels(parts->rows));
  if (parts->rows) require_rows_fit(context, parts->values, parts->rows);
  require_ok(context, ricci_rows_to(parts->rows, parts->values->device, &making->result->rows, context->error));
}

ricci_status ricci_ragged_create(const DLTensor *values, const ricci_rows *rows, ricci_ragged **ragged,
                                 ricci_error *error) {
  return make_ragged(view, &(Parts){values, rows}, NULL, ragged, error);
}

// Gives the elements for each step along the first axis.
static int64_t begin_from(Making *making, const ricci_ragged *from) {
  if (!from) fail(making->context, RICCI_ERROR_ARGUMENT, "the ragged tensor is NULL");
  Dtype held = DTYPE_F64;
  dtype_that_holds(from->values.dtype, &held);
  place_result(making, plain_device(from->values.device), held);
  int64_t width = 1;
  for (int axis = 1; axis < from->values.ndim; axis++) width *= from->shape[axis];
  if (!from->values.data && width && (!from->values.ndim || from->shape[0]))
    fail(making->context, RICCI_ERROR_ARGUMENT, "the values have no data");
  return width;
}

static void fill_from(Making *making, const Pieces *pieces, const int64_t *shape, int rank) {
  if (fill_result(making, pieces, shape, rank) >= 0)
    fail(making->context, RICCI_ERROR_ARGUMENT, "there is a value that the new type cannot hold");
}

static void copy(Making *making) {
  const ricci_ragged *from = making->request;
  int64_t width = begin_from(making, from), starts[] = {0, from->values.ndim ? width * from->shape[0] : 1};
  require_ok(making->context, ricci_rows_to(from->rows, making->result->values.device, &making->result->rows,
                                            making->context->error));
  fill_from(making, &(Pieces){&from->values, 1, 0, starts, plain_device(from->values.device)}, from->shape,
            from->values.ndim);
}

ricci_status ricci_ragged_copy(const ricci_ragged *from, const ricci_ragged_options *options,
                               ricci_ragged **ragged, ricci_error *error) {
  return make_ragged(copy, from, options, ragged, error);
}

typedef struct {
  const ricci_ragged *from;
  const int64_t *numbers;
  int64_t count;
} Batch;

typedef struct {
  int64_t begin, end;
} Range;

static Range *first_ranges(const Making *making, const Batch *batch) {
  int64_t rows = ricci_ragged_count(batch->from), base = making->options.base;
  Range *ranges = allocate_large(making->context, (double)batch->count * sizeof *ranges, "the list of rows");
  for (int64_t i = 0; i < batch->count; i++) {
    int64_t number = batch->numbers[i];
    if (number < base || number - base >= rows)
      fail(making->context, RICCI_ERROR_BOUNDS, "there is no row %" PRId64 " among %" PRId64, number, rows);
    ranges[i] = (Range){number - base, number - base + 1};
  }
  return ranges;
}

static bool are_these_rows(const ricci_rows *rows, const int64_t *offsets, int64_t count, DLDevice device) {
  return rows && ricci_rows_count(rows) == count && same_device(ricci_rows_offsets(rows)->device, device) &&
         memcmp(ricci_rows_host_offsets(rows), offsets, (size_t)(count + 1) * sizeof *offsets) == 0;
}

// The frames and the labels of a batch are taken in turn. They share their rows, which saves an upload.
static void add_batch_level(Making *making, const int64_t *offsets, int64_t count) {
  static ricci_rows *_Atomic latest;
  ricci_ragged *result = making->result;
  ricci_rows *known = atomic_exchange(&latest, NULL);
  if (are_these_rows(known, offsets, count, result->values.device)) {
    result->rows = known;
  } else {
    ricci_rows_destroy(known);
    add_level(making, offsets, count);
  }
  ricci_rows_destroy(atomic_exchange(&latest, ricci_rows_share(result->rows)));
}

// Adds the rows in the ranges as a level of the result. The ranges become those of their elements.
static void take_level(Making *making, const ricci_rows *level, Range *ranges, int64_t count) {
  const int64_t *old = ricci_rows_host_offsets(level);
  double rows = 0;
  for (int64_t i = 0; i < count; i++) rows += (double)(ranges[i].end - ranges[i].begin);
  int64_t *offsets = new_offsets(making->context, rows), used = 0;
  for (Range *range = ranges; range < ranges + count; range++) {
    for (int64_t row = range->begin; row < range->end; row++, used++)
      offsets[used + 1] = offsets[used] + old[row + 1] - old[row];
    *range = (Range){old[range->begin], old[range->end]};
  }
  if (making->result->rows || used > MAX_SHARED_ROWS)
    add_level(making, offsets, used);
  else
    add_batch_level(making, offsets, used);
}

static void take(Making *making) {
  Context *context = making->context;
  const Batch *batch = making->request;
  const ricci_ragged *from = batch->from;
  int64_t width = begin_from(making, from), count = batch->count, rank = from->values.ndim;
  if (count < 0 || (count && !batch->numbers) || !rank)
    fail(context, RICCI_ERROR_ARGUMENT, "taking rows needs their numbers, and a tensor that has an axis");
  Range *ranges = first_ranges(making, batch);
  const ricci_rows *levels[RICCI_MAX_RANK];
  for (int level = 0, depth = list_levels(from->rows, levels); level < depth; level++)
    take_level(making, levels[level], ranges, count);
  DLTensor *arrays = allocate_large(context, (double)count * sizeof *arrays, "the list of rows");
  int64_t *shapes = new_offsets(context, (double)((count + 1) * rank)),
          *starts = new_offsets(context, (double)count);
  int64_t *total = memcpy(shapes + count * rank, from->shape, (size_t)rank * sizeof *shapes);
  total[0] = 0;
  for (int64_t i = 0; i < count; i++) {
    arrays[i] = from->values;
    arrays[i].byte_offset += (uint64_t)(ranges[i].begin * from->strides[0] * (from->values.dtype.bits / 8));
    arrays[i].shape = memcpy(shapes + i * rank, from->shape, (size_t)rank * sizeof *shapes);
    arrays[i].shape[0] = ranges[i].end - ranges[i].begin;
    total[0] += arrays[i].shape[0];
    starts[i + 1] = total[0] * width;
  }
  fill_from(making, &(Pieces){arrays, count, 0, starts, plain_device(from->values.device)}, total, (int)rank);
}

ricci_status ricci_ragged_take(const ricci_ragged *from, const int64_t *numbers, int64_t count,
                               const ricci_ragged_options *options, ricci_ragged **ragged, ricci_error *error) {
  return make_ragged(take, &(Batch){from, numbers, count}, options, ragged, error);
}

void ricci_ragged_destroy(ricci_ragged *ragged) {
  if (!ragged) return;
  if (ragged->owns_values) ricci_memory_destroy(ragged->values.device, ragged->values.data);
  ricci_rows_destroy(ragged->rows);
  free(ragged);
}

const DLTensor *ricci_ragged_values(const ricci_ragged *ragged) { return &ragged->values; }
const ricci_rows *ricci_ragged_rows(const ricci_ragged *ragged) { return ragged->rows; }

int64_t ricci_ragged_count(const ricci_ragged *ragged) {
  const ricci_rows *levels[RICCI_MAX_RANK];
  return list_levels(ragged->rows, levels) > 0 ? ricci_rows_count(levels[0]) : ragged->shape[0];
}
