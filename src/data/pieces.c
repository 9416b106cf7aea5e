// Threads share the target by chunks of its bytes, so a few long arrays are as balanced as many short ones.
#include "data/pieces.h"

#include <stdatomic.h>
#include <string.h>

#include "backend/cuda/driver.h"
#include "backend/cuda/upload.h"
#include "base/files.h"
#include "base/threads.h"
#include "data/gather.h"

// One thread copies less than this in the time it takes to wake another.
enum { LEAST_CHUNK_BYTES = 256 << 10, ARRAYS_AHEAD = 4 };

// The axes of an array in the order of reading, merged where they follow each other in memory.
typedef struct {
  int rank;
  int64_t shape[RICCI_MAX_RANK], steps[RICCI_MAX_RANK];
} Walk;

typedef struct {
  const Pieces *pieces;
  const DLTensor *target;
  Dtype dtype;
  int64_t chunk_elements;
  void *stream;
  _Atomic int64_t misfit;
  atomic_bool has_failed;
  ricci_error *error;
} Copy;

typedef struct {
  Copy *copy;
  int64_t begin, end;
} Chunk;

static void plan_walk(Walk *walk, const DLTensor *array, int axis) {
  int size = array->dtype.bits / 8, last = 0;
  walk->shape[0] = 1;
  walk->steps[0] = size;
  for (int position = 0; position < array->ndim; position++) {
    int moved = moved_axis(array, axis, position);
    int64_t extent = array->shape[moved], step = dltensor_stride(array, moved) * size;
    if (extent == 1) continue;
    if (walk->shape[last] > 1 && walk->steps[last] != extent * step) walk->shape[++last] = 1;
    walk->shape[last] *= extent;
    walk->steps[last] = step;
  }
  walk->rank = last + 1;
}

static bool copy_part(char *to, Dtype dtype, const DLTensor *array, int axis, int64_t begin, int64_t end) {
  Walk walk;
  plan_walk(&walk, array, axis);
  int last = walk.rank - 1;
  const char *data = dltensor_data(array);
  if (!last)
    return convert_run(to, dtype, data + begin * walk.steps[0], array->dtype, walk.steps[0], end - begin);
  for (int64_t count; begin < end; begin += count, to += count * dtype_size(dtype)) {
    const char *from = data;
    for (int64_t k = last, rest = begin; k >= 0; rest /= walk.shape[k--])
      from += rest % walk.shape[k] * walk.steps[k];
    count = smaller(end - begin, walk.shape[last] - begin % walk.shape[last]);
    if (!convert_run(to, dtype, from, array->dtype, walk.steps[last], count)) return false;
  }
  return true;
}

static int64_t piece_at(const Pieces *pieces, int64_t element) {
  int64_t low = 0;
  for (int64_t high = pieces->count; high - low > 1;) {
    int64_t middle = (low + high) / 2;
    *(pieces->starts[middle] <= element ? &low : &high) = middle;
  }
  return low;
}

static void fill_chunk(void *state, void *buffer) {
  const Chunk *chunk = state;
  Copy *copy = chunk->copy;
  const Pieces *pieces = copy->pieces;
  int size = dtype_size(copy->dtype);
  for (int64_t at = chunk->begin, piece = piece_at(pieces, at); at < chunk->end; piece++) {
    int64_t start = pieces->starts[piece], end = smaller(pieces->starts[piece + 1], chunk->end);
    // The processor cannot guess where the next short array lies.
    __builtin_prefetch(dltensor_data(&pieces->arrays[smaller(piece + ARRAYS_AHEAD, pieces->count - 1)]));
    if (end > at && !copy_part((char *)buffer + (at - chunk->begin) * size, copy->dtype, &pieces->arrays[piece],
                               pieces->axis, at - start, end - start)) {
      for (int64_t known = copy->misfit;
           piece < known && !atomic_compare_exchange_weak(&copy->misfit, &known, piece);)
        continue;
      return;
    }
    at = end;
  }
}

static void copy_chunk(void *argument, int64_t task, int worker) {
  (void)worker;
  Copy *copy = argument;
  Chunk chunk = {copy, task * copy->chunk_elements,
                 smaller((task + 1) * copy->chunk_elements, copy->pieces->starts[copy->pieces->count])};
  int size = dtype_size(copy->dtype);
  char *to = (char *)copy->target->data + chunk.begin * size;
  ricci_error error;
  if (copy->target->device.device_type != kDLCUDA)
    fill_chunk(&chunk, to);
  else if (cuda_upload_chunk(copy->target->device.device_id, to, (size_t)((chunk.end - chunk.begin) * size),
                             fill_chunk, &chunk, copy->stream, &error) &&
           !atomic_exchange(&copy->has_failed, true))
    *copy->error = error;
}

static int64_t copy_from_cpu(Context *context, const Pieces *pieces, const DLTensor *target,
                             const ricci_ragged_options *options) {
  Copy copy = {pieces, target, .stream = options->stream, .misfit = pieces->count, .error = context->error};
  dtype_from_dlpack(target->dtype, &copy.dtype);
  int size = dtype_size(copy.dtype);
  int64_t total = pieces->starts[pieces->count];
  int threads = total * size <= LEAST_CHUNK_BYTES ? 1
                : options->threads                ? options->threads
                                                  : default_thread_count();
  // Two threads that touch a fresh huge page at once would both clear one.
  int64_t most = target->device.device_type == kDLCUDA ? UPLOAD_CHUNK_BYTES : 4 * UPLOAD_CHUNK_BYTES;
  copy.chunk_elements = larger(LEAST_CHUNK_BYTES, smaller(most, round_up(total * size / threads, 4096))) / size;
  parallel_for((int)smaller(threads, MAX_THREADS), divide_up(total, copy.chunk_elements), copy_chunk, &copy);
  if (copy.has_failed) require_ok(context, context->error->status);
  return copy.misfit < pieces->count ? copy.misfit : -1;
}

static bool has_only_bytes_to_move(const Pieces *pieces, DLDataType type) {
  for (int64_t i = 0; i < pieces->count; i++) {
    const DLTensor *array = &pieces->arrays[i];
    if (pieces->starts[i] == pieces->starts[i + 1]) continue;
    Walk walk;
    plan_walk(&walk, array, pieces->axis);
    if (walk.rank > 1 || walk.steps[0] != type.bits / 8 || array->dtype.code != type.code ||
        array->dtype.bits != type.bits)
      return false;
  }
  return true;
}

// Each array comes with all that lies between its elements, and keeps its strides.
static Pieces bring_to_cpu(Context *context, const Pieces *pieces, void *stream) {
  DLTensor *arrays = allocate_large(context, (double)pieces->count * sizeof *arrays, "the list of rows");
  Pieces brought = {arrays, pieces->count, pieces->axis, pieces->starts, {kDLCPU, 0}};
  for (int64_t i = 0; i < pieces->count; i++) {
    DLTensor *array = memcpy(&arrays[i], &pieces->arrays[i], sizeof *array);
    if (pieces->starts[i] == pieces->starts[i + 1]) continue;
    int64_t size = array->dtype.bits / 8, low = 0, high = size;
    for (int axis = 0; axis < array->ndim; axis++) {
      int64_t reach = (array->shape[axis] - 1) * dltensor_stride(array, axis) * size;
      *(reach < 0 ? &low : &high) += reach;
    }
    char *copy = allocate_large(context, (double)(high - low), "a copy of values from the GPU");
    require_ok(context, cuda_copy(pieces->device.device_id, copy, (char *)dltensor_data(array) + low,
                                  (size_t)(high - low), stream, context->error));
    array->data = copy;
    array->byte_offset = (uint64_t)-low;
    array->device = brought.device;
  }
  return brought;
}

static void copy_from_gpu(Context *context, const Pieces *pieces, const DLTensor *target, void *stream) {
  int size = target->dtype.bits / 8, device = pieces->device.device_id;
  GatherSpan *spans = allocate_large(context, (double)(pieces->count + 1) * sizeof *spans, "the list of rows");
  int64_t count = 0;
  for (int64_t i = 0; i < pieces->count; i++) {
    const DLTensor *array = &pieces->arrays[i];
    if (pieces->starts[i] == pieces->starts[i + 1]) continue;
    GatherSpan span = {dltensor_data(array), pieces->starts[i] * size};
    if (!count || spans[count - 1].from + (span.start - spans[count - 1].start) != span.from)
      spans[count++] = span;
  }
  spans[count] = (GatherSpan){NULL, pieces->starts[pieces->count] * size};
  if (count > 1 && target->device.device_type == kDLCUDA && target->device.device_id == device) {
    cuda_gather(context, device, target->data, spans, count, stream);
    return;
  }
  for (const GatherSpan *span = spans; span < spans + count; span++) {
    bool stays = target->device.device_type == kDLCUDA && target->device.device_id == device;
    require_ok(context,
               (stays ? cuda_move : cuda_copy)(device, (char *)target->data + span->start, span->from,
                                               (size_t)(span[1].start - span->start), stream, context->error));
  }
}

int64_t copy_pieces(Context *context, const Pieces *pieces, const DLTensor *target,
                    const ricci_ragged_options *options) {
  if (!pieces->starts[pieces->count]) return -1;
  if (pieces->device.device_type != kDLCUDA) return copy_from_cpu(context, pieces, target, options);
  if (!has_only_bytes_to_move(pieces, target->dtype)) {
    Pieces brought = bring_to_cpu(context, pieces, options->stream);
    return copy_from_cpu(context, &brought, target, options);
  }
  copy_from_gpu(context, pieces, target, options->stream);
  return -1;
}
