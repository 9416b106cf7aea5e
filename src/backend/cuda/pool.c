// A buffer that comes back is first `returned`. When memory is next wanted, one event marks the work of all
// streams and those buffers are `draining`; once it has passed they are `idle`. So nothing waits, and nobody
// has to tell which streams used a buffer.
#include "backend/cuda/pool.h"

#include <pthread.h>
#include <stdlib.h>

#include "backend/cuda/driver.h"

enum {
  LEAST_BYTES = 512,
  MAX_KEPT_BYTES = 512 << 20,
  STEPS_PER_DOUBLING = 4,
  SIZE_CLASSES = 81,
  BUCKETS = 1021
};

typedef struct Buffer {
  struct Buffer *next;
  void *memory;
  int size_class; // SIZE_CLASSES for one that is too large to keep
} Buffer;

typedef struct {
  Buffer *in_use[BUCKETS], *returned, *draining, *idle[SIZE_CLASSES];
  void *event;
  size_t kept_bytes;
} Pool;

static Pool pools[MAX_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t class_bytes(int size_class) {
  size_t step = (size_t)LEAST_BYTES / STEPS_PER_DOUBLING << size_class / STEPS_PER_DOUBLING;
  return step * (size_t)(STEPS_PER_DOUBLING + size_class % STEPS_PER_DOUBLING);
}

static void push(Buffer **list, Buffer *buffer) {
  buffer->next = *list;
  *list = buffer;
}

static Buffer *pop(Buffer **list) {
  Buffer *buffer = *list;
  if (buffer) *list = buffer->next;
  return buffer;
}

static Buffer **bucket_of(Pool *pool, const void *memory) { return &pool->in_use[(uintptr_t)memory % BUCKETS]; }

static void make_idle(Pool *pool, Buffer **list) {
  for (Buffer *buffer; (buffer = pop(list));) push(&pool->idle[buffer->size_class], buffer);
}

static Buffer *find_idle(int device, int size_class) {
  Pool *pool = &pools[device];
  if (!pool->idle[size_class] && pool->draining && cuda_has_passed(device, pool->event))
    make_idle(pool, &pool->draining);
  if (!pool->idle[size_class] && !pool->draining && pool->returned &&
      cuda_mark_all_streams(device, &pool->event)) {
    pool->draining = pool->returned;
    pool->returned = NULL;
    if (cuda_has_passed(device, pool->event)) make_idle(pool, &pool->draining);
  }
  Buffer *buffer = pop(&pool->idle[size_class]);
  if (buffer) pool->kept_bytes -= class_bytes(size_class);
  return buffer;
}

static void free_kept(int device) {
  Pool *pool = &pools[device];
  cuda_wait(device, NULL, NULL);
  make_idle(pool, &pool->returned);
  make_idle(pool, &pool->draining);
  for (int size_class = 0; size_class < SIZE_CLASSES; size_class++)
    for (Buffer *buffer; (buffer = pop(&pool->idle[size_class])); free(buffer))
      cuda_free(device, buffer->memory);
  pool->kept_bytes = 0;
}

static ricci_status add_buffer(int device, size_t bytes, int size_class, Buffer **buffer, ricci_error *error) {
  void *memory = NULL;
  if (size_class < SIZE_CLASSES) bytes = class_bytes(size_class);
  if (cuda_allocate(device, bytes, &memory, NULL)) {
    free_kept(device);
    ricci_status status = cuda_allocate(device, bytes, &memory, error);
    if (status) return status;
  }
  if (!(*buffer = malloc(sizeof **buffer))) {
    cuda_free(device, memory);
    return report(error, RICCI_ERROR_MEMORY, "out of memory");
  }
  **buffer = (Buffer){NULL, memory, size_class};
  return RICCI_OK;
}

ricci_status cuda_pool_take(int device, size_t bytes, void **memory, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  if (status) return status;
  int size_class = 0;
  while (size_class < SIZE_CLASSES && class_bytes(size_class) < bytes) size_class++;
  pthread_mutex_lock(&lock);
  Buffer *buffer = size_class < SIZE_CLASSES ? find_idle(device, size_class) : NULL;
  if (!buffer) status = add_buffer(device, bytes, size_class, &buffer, error);
  if (buffer) push(bucket_of(&pools[device], *memory = buffer->memory), buffer);
  pthread_mutex_unlock(&lock);
  cuda_leave();
  return status;
}

void cuda_pool_return(int device, void *memory) {
  if (device < 0 || device >= MAX_GPUS || cuda_is_forked()) return;
  Pool *pool = &pools[device];
  pthread_mutex_lock(&lock);
  Buffer **link = bucket_of(pool, memory);
  while (*link && (*link)->memory != memory) link = &(*link)->next;
  Buffer *buffer = pop(link);
  if (buffer && buffer->size_class == SIZE_CLASSES) {
    cuda_wait(device, NULL, NULL);
    cuda_free(device, memory);
    free(buffer);
  } else if (buffer) {
    if (pool->kept_bytes + class_bytes(buffer->size_class) > MAX_KEPT_BYTES) free_kept(device);
    pool->kept_bytes += class_bytes(buffer->size_class);
    push(&pool->returned, buffer);
  }
  pthread_mutex_unlock(&lock);
}
