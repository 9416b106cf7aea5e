// Arrays, and which format a file has.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "data/formats.h"

static const DLDevice cpu = {kDLCPU, 0};

Dtype dtype_of(Context *context, const DLTensor *tensor) {
  Dtype dtype;
  if (!dtype_from_dlpack(tensor->dtype, &dtype) || tensor->ndim < 0 || tensor->ndim > RICCI_MAX_RANK)
    fail(context, RICCI_ERROR_ARGUMENT,
         "a tensor must hold float32, float64, int32, int64 or bool, on at most %d axes", RICCI_MAX_RANK);
  return dtype;
}

int64_t element_count(const DLTensor *tensor) {
  uint64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= (uint64_t)tensor->shape[axis];
  return (int64_t)count;
}

int64_t element_place(const DLTensor *tensor, int64_t number) {
  int64_t place = 0;
  for (int axis = tensor->ndim - 1; axis >= 0; number /= tensor->shape[axis--])
    place += number % tensor->shape[axis] * dltensor_stride(tensor, axis);
  return place;
}

bool lies_in_order(const DLTensor *tensor, bool column_major) {
  uint64_t stride = 1;
  for (int i = 0; i < tensor->ndim; i++) {
    int axis = column_major ? i : tensor->ndim - 1 - i;
    if (tensor->shape[axis] > 1 && dltensor_stride(tensor, axis) != (int64_t)stride) return false;
    stride *= (uint64_t)tensor->shape[axis];
  }
  return true;
}

void *shape_array(Context *context, ricci_array *array, Dtype dtype, const int64_t *shape, int rank,
                  bool column_major) {
  double bytes = dtype_size(dtype);
  uint64_t stride = 1;
  for (int i = 0; i < rank; i++) {
    int axis = column_major ? i : rank - 1 - i;
    array->shape[axis] = shape[axis];
    array->strides[axis] = (int64_t)stride;
    stride *= (uint64_t)shape[axis];
    bytes *= (double)shape[axis];
  }
  array->tensor = (DLTensor){NULL, cpu, rank, dtype_to_dlpack(dtype), array->shape, array->strides, 0};
  if (!(bytes >= 0 && bytes < 0x1p60) || ricci_memory_create(cpu, (size_t)bytes, &array->tensor.data, NULL))
    fail(context, RICCI_ERROR_MEMORY, "out of memory: %s %s takes %s", format_shape(context, shape, rank),
         dtype_name(dtype), format_bytes(context, bytes));
  return array->tensor.data;
}

static bool has_ending(const char *path, const char *ending) {
  return strlen(path) >= strlen(ending) && strcasecmp(path + strlen(path) - strlen(ending), ending) == 0;
}

static void read_any(Context *context, void *argument) {
  Reading *reading = argument;
  reading->context = context;
  char *path = copy_string(context, reading->path),
       *member = access(path, F_OK) == 0 ? NULL : strstr(path, ".npz:");
  if (member) member[strlen(".npz")] = 0;
  Bytes file = read_file(context, path);
  if (member || is_npz(file))
    read_npy(reading, find_in_npz(reading, file, member ? member + strlen(".npz:") : NULL));
  else if (is_npy(file) || has_ending(path, ".npy"))
    read_npy(reading, file);
  else
    read_table(reading, file);
}

static ricci_status make_array(void (*job)(Context *, void *), Reading *reading, ricci_array **array,
                               ricci_error *error) {
  reading->array = calloc(1, sizeof(ricci_array));
  ricci_status status =
      reading->array ? run_job(job, reading, error) : report(error, RICCI_ERROR_MEMORY, "out of memory");
  if (status) ricci_array_destroy(reading->array);
  *array = status ? NULL : reading->array;
  return status;
}

ricci_status ricci_array_read(const char *path, int rank, int real_bits, ricci_array **array,
                              ricci_error *error) {
  return make_array(read_any, &(Reading){.path = path, .rank = rank, .real_bits = real_bits}, array, error);
}

typedef struct {
  Reading reading;
  const DLTensor *model;
} Creation;

static void create_like(Context *context, void *argument) {
  const Creation *creation = argument;
  shape_array(context, creation->reading.array, dtype_of(context, creation->model), creation->model->shape,
              creation->model->ndim, false);
}

ricci_status ricci_array_create(const DLTensor *model, ricci_array **array, ricci_error *error) {
  return make_array(create_like, &(&(Creation){.model = model})->reading, array, error);
}

void ricci_array_destroy(ricci_array *array) {
  if (array) ricci_memory_destroy(cpu, array->tensor.data);
  free(array);
}

const DLTensor *ricci_array_tensor(const ricci_array *array) { return &array->tensor; }

typedef struct {
  const char *path;
  FILE *stream;
  const DLTensor *tensors;
  const char *const *names;
  int count;
} Writing;

static void write_content(Context *context, FILE *file, const void *content) {
  const Writing *writing = content;
  if (has_ending(writing->path, ".npz"))
    write_npz(context, file, writing->tensors, writing->names, writing->count, "");
  else if (has_ending(writing->path, ".npy"))
    stream_npy(context, writing->tensors, write_to_file, file);
  else
    write_table(context, file, writing->tensors, has_ending(writing->path, ".tsv") ? '\t' : ',');
}

static void write_any(Context *context, void *argument) {
  const Writing *writing = argument;
  const char *path = writing->path;
  for (int i = 0; i < writing->count; i++)
    if (writing->tensors[i].device.device_type == kDLCUDA)
      fail(context, RICCI_ERROR_ARGUMENT, "only tensors in CPU memory can be written");
  if (writing->stream) {
    write_table(context, writing->stream, writing->tensors, ',');
    if (fflush(writing->stream) || ferror(writing->stream))
      fail(context, RICCI_ERROR_FILE, "cannot write the result: %s", strerror(errno));
    return;
  }
  if (!has_ending(path, ".npz") && writing->count != 1)
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' can hold one array, not %d: use .npz", path, writing->count);
  if (!has_ending(path, ".npz") && !has_ending(path, ".npy") && !has_ending(path, ".csv") &&
      !has_ending(path, ".tsv"))
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' does not end with .npy, .npz, .csv or .tsv", path);
  replace_file(context, path, write_content, writing);
}

ricci_status ricci_tensors_write(const char *path, const DLTensor *tensors, const char *const *names, int count,
                                 ricci_error *error) {
  return run_job(write_any, &(Writing){path, NULL, tensors, names, count}, error);
}

ricci_status ricci_tensor_print(FILE *stream, const DLTensor *tensor, ricci_error *error) {
  return run_job(write_any, &(Writing){NULL, stream, tensor, NULL, 1}, error);
}
