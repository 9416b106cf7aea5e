// Arrays, and which format a file has.
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "data/formats.h"
#include "data/ragged.h"

static const DLDevice cpu = {kDLCPU, 0};

Dtype any_dtype_of(Context *context, const DLTensor *tensor) {
  Dtype dtype;
  if (!dtype_from_dlpack(tensor->dtype, &dtype) || tensor->ndim < 0 || tensor->ndim > RICCI_MAX_RANK)
    fail(context, RICCI_ERROR_ARGUMENT, "a tensor must hold " DTYPE_NAMES ", on at most %d axes",
         RICCI_MAX_RANK);
  return dtype;
}

Dtype dtype_of(Context *context, const DLTensor *tensor) {
  Dtype dtype = any_dtype_of(context, tensor);
  if (is_complex_dtype(dtype))
    fail(context, RICCI_ERROR_ARGUMENT,
         "parameters and JSON hold no complex numbers: give each part a name of its own, or use .npy or .npz");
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

bool has_ending(const char *path, const char *ending) {
  return strlen(path) >= strlen(ending) && strcasecmp(path + strlen(path) - strlen(ending), ending) == 0;
}

bool is_json_lines(const char *path) { return has_ending(path, ".jsonl") || has_ending(path, ".ndjson"); }

const char *part_name(Context *context, const char *owner, int level) {
  const char *part = level > 1 ? format_string(context, "offsets_%d", level) : level ? "offsets" : "values";
  return owner ? format_string(context, "%s.%s", owner, part) : part;
}

static _Noreturn void blame_file(const Reading *reading, const ricci_error *error) {
  fail(reading->context, error->status == RICCI_ERROR_ARGUMENT ? RICCI_ERROR_FILE : error->status,
       "cannot read '%s': %s", reading->path, error->message);
}

void add_offsets(Reading *reading, const DLTensor *offsets) {
  ricci_rows *inner;
  ricci_error error;
  if (ricci_rows_create(offsets, reading->rows, cpu, NULL, &inner, &error)) blame_file(reading, &error);
  ricci_rows_destroy(reading->rows);
  reading->rows = inner;
}

static void free_data(void *array) { ricci_memory_destroy(cpu, ((ricci_array *)array)->tensor.data); }

const DLTensor *read_file_array(Reading *reading, const Archive *archive, int position) {
  reading->array = NEW(reading->context, ricci_array, 1);
  context_own(reading->context, free_data, reading->array);
  read_npy(reading, npz_member(reading, archive, position));
  return &reading->array->tensor;
}

// The array keeps only the values that the offsets pick.
static void take_rows(Reading *reading, const DLTensor *offsets, int levels) {
  DLTensor *values = &reading->array->tensor;
  ricci_ragged *ragged;
  ricci_error error;
  if (ricci_ragged_from_offsets(values, offsets, levels, &ragged, NULL, &error)) blame_file(reading, &error);
  size_t bytes = (size_t)element_count(values) * (values->dtype.bits / 8);
  size_t unused = ricci_ragged_values(ragged)->byte_offset;
  if (unused && unused < bytes) memmove(values->data, (char *)values->data + unused, bytes - unused);
  values->shape[0] = ricci_ragged_values(ragged)->shape[0];
  reading->rows = ricci_rows_share(ricci_ragged_rows(ragged));
  ricci_ragged_destroy(ragged);
}

static void read_archive(Reading *reading, Bytes file, const char *member) {
  Context *context = reading->context;
  Archive archive = open_npz(reading, file);
  int values = name_position(&archive.members, part_name(context, member, 0));
  LIST(DLTensor) offsets = {0};
  while (values >= 0) {
    int found = name_position(&archive.members, part_name(context, member, offsets.count + 1));
    if (found < 0) break;
    PUSH(context, offsets,
         *read_file_array(&(Reading){.context = context, .path = reading->path}, &archive, found));
  }
  read_npy(reading,
           offsets.count ? npz_member(reading, &archive, values) : find_in_npz(reading, &archive, member));
  if (offsets.count) take_rows(reading, offsets.items, offsets.count);
}

// Cuts the name off "file.npz:name", unless a file is called so.
static const char *split_member(char *path) {
  static const char *const endings[] = {".npz:", ".json:", ".jsonl:", ".ndjson:"};
  for (int i = 0; i < COUNT_OF(endings); i++) {
    char *found = strcasestr(path, endings[i]);
    if (!found || access(path, F_OK) == 0) continue;
    found[strlen(endings[i]) - 1] = 0;
    return found + strlen(endings[i]);
  }
  return NULL;
}

// A pipe has no ending to go by, and the header of a table may start with a bracket.
static bool is_json(const char *path, Bytes file) {
  const char *name = strrchr(path, '/') ? strrchr(path, '/') : path;
  return has_ending(path, ".json") || is_json_lines(path) ||
         (!strchr(name, '.') && file.data[0] == '[' &&
          strchr("[]-0123456789", file.data[1 + strspn(file.data + 1, " \r\n\t")]));
}

static void read_any(Context *context, void *argument) {
  Reading *reading = argument;
  reading->context = context;
  char *path = copy_string(context, reading->path);
  const char *member = split_member(path);
  Bytes file = read_file(context, path);
  if (is_json(path, file))
    read_json(reading, file, member, is_json_lines(path));
  else if (member || is_npz(file) || (file.size < 4 && has_ending(path, ".npz")))
    read_archive(reading, file, member);
  else if (is_npy(file) || has_ending(path, ".npy"))
    read_npy(reading, file);
  else
    read_table(reading, file);
  hand_over_notes(reading, reading->array);
  if (reading->rows && !reading->takes_rows)
    fail(context, RICCI_ERROR_FILE, "'%s' holds ragged rows, where a dense array is needed", reading->path);
}

static ricci_status make_array(void (*job)(Context *, void *), Reading *reading, ricci_array **array,
                               ricci_error *error) {
  reading->array = calloc(1, sizeof(ricci_array));
  ricci_status status =
      reading->array ? run_job(job, reading, error) : report(error, RICCI_ERROR_MEMORY, "out of memory");
  if (status) ricci_array_destroy(reading->array);
  if (status) ricci_rows_destroy(reading->rows);
  *array = status ? NULL : reading->array;
  return status;
}

ricci_status ricci_array_read(const char *path, int rank, int real_bits, ricci_array **array,
                              ricci_error *error) {
  return make_array(read_any, &(Reading){.path = path, .rank = rank, .real_bits = real_bits}, array, error);
}

ricci_status ricci_array_read_ragged(const char *path, int rank, int real_bits, ricci_array **array,
                                     ricci_rows **rows, ricci_error *error) {
  Reading reading = {.path = path, .rank = rank, .real_bits = real_bits, .takes_rows = true};
  ricci_status status = make_array(read_any, &reading, array, error);
  *rows = status ? NULL : reading.rows;
  return status;
}

typedef struct {
  Reading reading;
  const DLTensor *model;
} Creation;

static void create_like(Context *context, void *argument) {
  const Creation *creation = argument;
  shape_array(context, creation->reading.array, any_dtype_of(context, creation->model), creation->model->shape,
              creation->model->ndim, false);
}

ricci_status ricci_array_create(const DLTensor *model, ricci_array **array, ricci_error *error) {
  return make_array(create_like, &(&(Creation){.model = model})->reading, array, error);
}

void ricci_array_destroy(ricci_array *array) {
  if (!array) return;
  ricci_memory_destroy(cpu, array->tensor.data);
  ricci_text_destroy(array->notes);
  free(array);
}

const DLTensor *ricci_array_tensor(const ricci_array *array) { return &array->tensor; }
