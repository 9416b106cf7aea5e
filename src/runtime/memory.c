// Memory for results and workspaces. Mapping a large block costs as much as filling it, so a few are kept for
// reuse.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/driver.h"
#include "backend/cuda/pool.h"
#include "base/memory_limit.h"
#include "base/system.h"

enum {
  HEADER_BYTES = 64,
  HUGE_PAGE_BYTES = 2 << 20,
  LEAST_KEPT_BYTES = 128 << 10,
  KEPT_BLOCKS = 8,
  MAX_KEPT_MIB = 512
};

typedef struct {
  size_t bytes; // with this header
} Header;

static Header *_Atomic kept[KEPT_BLOCKS];
static atomic_size_t kept_bytes;
static atomic_uint next_slot;

static void keep_or_free(Header *block, unsigned slot) {
  if (atomic_fetch_add(&kept_bytes, block->bytes) + block->bytes <= (size_t)MAX_KEPT_MIB << 20)
    block = atomic_exchange(&kept[slot % KEPT_BLOCKS], block);
  if (block) kept_bytes -= block->bytes;
  free(block);
}

static Header *reuse_block(size_t bytes) {
  for (unsigned slot = 0; slot < KEPT_BLOCKS; slot++) {
    Header *block = atomic_exchange(&kept[slot], NULL);
    if (!block) continue;
    kept_bytes -= block->bytes;
    if (block->bytes >= bytes && block->bytes <= bytes + bytes / 4) return block;
    keep_or_free(block, slot);
  }
  return NULL;
}

// Returns whether there were any.
static bool free_kept_blocks(void) {
  bool has_freed = false;
  for (unsigned slot = 0; slot < KEPT_BLOCKS; slot++) {
    Header *block = atomic_exchange(&kept[slot], NULL);
    if (block) kept_bytes -= block->bytes;
    has_freed |= block != NULL;
    free(block);
  }
  return has_freed;
}

static void *allocate_on_cpu(size_t wanted) {
  if (wanted > SIZE_MAX / 4 || (double)wanted > memory_limit(true)) return NULL;
  size_t alignment = wanted >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : HEADER_BYTES;
  size_t bytes = (size_t)round_up((int64_t)wanted + HEADER_BYTES, (int64_t)alignment);
  Header *block = bytes >= LEAST_KEPT_BYTES ? reuse_block(bytes) : NULL;
  if (!block) {
    block = aligned_alloc(alignment, bytes);
    if (!block && free_kept_blocks()) block = aligned_alloc(alignment, bytes);
    if (!block) return NULL;
    if (alignment == HUGE_PAGE_BYTES) use_huge_pages(block, bytes);
    block->bytes = bytes;
  }
  return (char *)block + HEADER_BYTES;
}

ricci_status ricci_memory_create(DLDevice device, size_t bytes, void **memory, ricci_error *error) {
  *memory = NULL;
  ricci_status status =
      device.device_type == kDLCUDA ? cuda_pool_take(device.device_id, bytes, memory, error) : RICCI_OK;
  if (device.device_type != kDLCUDA && !(*memory = allocate_on_cpu(bytes))) status = RICCI_ERROR_MEMORY;
  if (status != RICCI_ERROR_MEMORY) return status;
  return report(error, status, "out of memory: the %s has no room for %.4g GiB",
                device.device_type == kDLCUDA ? "GPU" : "CPU", (double)bytes / 0x1p30);
}

void ricci_memory_destroy(DLDevice device, void *memory) {
  if (!memory) return;
  if (device.device_type == kDLCUDA) {
    cuda_pool_return(device.device_id, memory);
    return;
  }
  Header *block = (Header *)((char *)memory - HEADER_BYTES);
  if (block->bytes >= LEAST_KEPT_BYTES)
    keep_or_free(block, next_slot++);
  else
    free(block);
}

ricci_status ricci_memory_copy(DLDevice to_device, void *to, DLDevice from_device, const void *from,
                               size_t bytes, void *stream, ricci_error *error) {
  DLDevice device = to_device.device_type == kDLCUDA ? to_device : from_device;
  if (device.device_type == kDLCUDA) return cuda_copy(device.device_id, to, from, bytes, stream, error);
  if (bytes) memmove(to, from, bytes);
  return RICCI_OK;
}
