// Ragged tensors through the C interface, on the CPU and on a GPU if there is one.
#include <ricci/ragged.h>
#include <string.h>

#include "check.h"

static const DLDataType f32 = {kDLFloat, 32, 1}, f64 = {kDLFloat, 64, 1}, i32 = {kDLInt, 32, 1};

static bool has_offsets(const ricci_rows *rows, const int64_t *wanted, int64_t count) {
  int64_t on_device[8];
  const DLTensor *offsets = ricci_rows_offsets(rows);
  size_t bytes = (size_t)(count + 1) * sizeof *wanted;
  return ricci_rows_count(rows) == count && !memcmp(ricci_rows_host_offsets(rows), wanted, bytes) &&
         !ricci_memory_copy(cpu, on_device, offsets->device, offsets->data, bytes, NULL, &error) &&
         !memcmp(on_device, wanted, bytes);
}

static bool has_values(const ricci_ragged *ragged, const float *wanted, int count) {
  ricci_ragged *copy;
  CHECK(!ricci_ragged_copy(ragged, &(ricci_ragged_options){.size = sizeof(ricci_ragged_options), .device = cpu},
                           &copy, &error));
  const DLTensor *values = ricci_ragged_values(copy);
  bool same = values->dtype.bits == 32 && values->shape[0] * values->strides[0] == count;
  for (int i = 0; same && i < count; i++) same = ((const float *)values->data)[i] == wanted[i];
  ricci_ragged_destroy(copy);
  return same;
}

static void test_column_major_sequences(DLDevice device) {
  double first[] = {1, 2, 3, 4, 5, 6}, last[] = {7, 8};
  int64_t shapes[][2] = {{2, 3}, {2, 0}, {2, 1}}, strides[] = {1, 2};
  DLTensor arrays[] = {{first, cpu, 2, f64, shapes[0], strides, 0},
                       {NULL, cpu, 2, f64, shapes[1], strides, 0},
                       {last, cpu, 2, f64, shapes[2], strides, 0}};
  ricci_ragged_options options = {
      .size = sizeof options, .device = device, .dtype = f32, .axis = -1, .base = 1};
  ricci_ragged *all, *batch;
  CHECK(!ricci_ragged_pack(arrays, 3, NULL, &options, &all, &error));
  CHECK(ricci_ragged_count(all) == 3 && has_offsets(ricci_ragged_rows(all), (int64_t[]){0, 3, 3, 4}, 3));
  CHECK(has_values(all, (float[]){1, 2, 3, 4, 5, 6, 7, 8}, 8));
  CHECK(ricci_ragged_take(all, (int64_t[]){0}, 1, &options, &batch, &error) == RICCI_ERROR_BOUNDS && !batch);
  CHECK(!ricci_ragged_take(all, (int64_t[]){3, 2, 1, 3}, 4, &options, &batch, &error));
  ricci_ragged_destroy(all);
  CHECK(has_offsets(ricci_ragged_rows(batch), (int64_t[]){0, 1, 1, 4, 5}, 4));
  CHECK(has_values(batch, (float[]){7, 8, 1, 2, 3, 4, 5, 6, 7, 8}, 10));
  ricci_ragged_destroy(batch);
  shapes[2][0] = 1;
  CHECK(ricci_ragged_pack(arrays, 3, NULL, &options, &all, &error) && strstr(error.message, "row 3"));
}

static void test_nested_rows(DLDevice device) {
  int32_t outer_offsets[] = {0, 2, 3}, inner_offsets[] = {0, 1, 3, 4};
  float numbers[] = {1, 2, 3, 4};
  DLTensor offsets = {outer_offsets, cpu, 1, i32, (int64_t[]){3}, NULL, 0};
  DLTensor values = {numbers, cpu, 1, f32, (int64_t[]){4}, NULL, 0};
  ricci_rows *outer, *inner;
  CHECK(!ricci_rows_create(&offsets, NULL, cpu, NULL, &outer, &error));
  CHECK(ricci_rows_create(&offsets, outer, cpu, NULL, &inner, &error) && strstr(error.message, "level above"));
  offsets.data = inner_offsets;
  offsets.shape[0] = 4;
  CHECK(!ricci_rows_create(&offsets, outer, device, NULL, &inner, &error) && ricci_rows_levels(inner) == 2);
  CHECK(ricci_rows_equal(ricci_rows_outer(inner), outer) && !ricci_rows_equal(inner, outer));
  ricci_rows_destroy(outer);
  ricci_ragged *whole, *batch;
  ricci_ragged_options options = {.size = sizeof options, .device = device};
  CHECK(!ricci_ragged_create(&values, inner, &whole, &error) && ricci_ragged_values(whole)->data == numbers);
  CHECK(!ricci_ragged_take(whole, (int64_t[]){1, 0}, 2, &options, &batch, &error));
  CHECK(has_offsets(ricci_rows_outer(ricci_ragged_rows(batch)), (int64_t[]){0, 1, 3}, 2));
  CHECK(has_offsets(ricci_ragged_rows(batch), (int64_t[]){0, 1, 2, 4}, 3));
  CHECK(has_values(batch, (float[]){4, 1, 2, 3}, 4));
  ricci_ragged_destroy(whole);
  ricci_ragged_destroy(batch);
  values.shape[0] = 2;
  CHECK(ricci_ragged_create(&values, inner, &whole, &error) && strstr(error.message, "row 1"));
  ricci_rows_destroy(inner);
  inner_offsets[3] = 2;
  CHECK(ricci_rows_create(&offsets, NULL, device, NULL, &inner, &error) && strstr(error.message, "row 2"));
}

static void test_offsets_that_start_past_zero(void) {
  float numbers[] = {9, 1, 5, 2, 7};
  DLTensor values = {numbers, cpu, 1, f32, (int64_t[]){5}, NULL, 0};
  DLTensor offsets = {(int32_t[]){1, 2, 4}, cpu, 1, i32, (int64_t[]){3}, NULL, 0};
  ricci_ragged *part;
  int64_t first;
  CHECK(!ricci_ragged_from_offsets(&values, &offsets, 1, &part, &first, &error) && first == 1);
  CHECK(has_offsets(ricci_ragged_rows(part), (int64_t[]){0, 1, 3}, 2) && has_values(part, numbers + 1, 3));
  ricci_ragged_destroy(part);
  values.shape[0] = 3;
  CHECK(ricci_ragged_from_offsets(&values, &offsets, 1, &part, NULL, &error) && strstr(error.message, "row 1"));
}

int main(void) {
  test_offsets_that_start_past_zero();
  if (!ricci_cuda_device_count()) puts("skipped on a GPU: there is none");
  for (int on_gpu = 0; on_gpu <= (ricci_cuda_device_count() > 0); on_gpu++) {
    DLDevice device = {on_gpu ? kDLCUDA : kDLCPU, 0};
    test_column_major_sequences(device);
    test_nested_rows(device);
  }
  return 0;
}
