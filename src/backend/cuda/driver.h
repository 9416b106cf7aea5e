// The CUDA driver, opened at run time so that one binary serves hosts with and without a GPU.
#pragma once

#include "base/context.h"

enum { MAX_GPUS = 64 };

typedef struct {
  char name[128];
  int architecture, multiprocessors;
  size_t bytes;
} GpuDescription;

// Each returns RICCI_OK or fills `error`. All take the device's primary context for the length of the call.
ricci_status cuda_count_devices(int *count, ricci_error *error);
ricci_status cuda_describe(int device, GpuDescription *description, ricci_error *error);
bool cuda_is_forked(void);
// The newest major version of CUDA that the driver runs; 0 if there is no driver.
int cuda_driver_generation(void);

// For calls to other libraries, which work in the current context. A `cuda_enter` that succeeds needs its
// leave.
ricci_status cuda_enter(int device, ricci_error *error);
void cuda_leave(void);

ricci_status cuda_allocate(int device, size_t bytes, void **memory, ricci_error *error);
void cuda_free(int device, void *memory);
// CPU memory that the GPU copies from without the driver's help. It is never freed.
ricci_status cuda_allocate_pinned(int device, size_t bytes, void **memory, ricci_error *error);
ricci_status cuda_clear(int device, void *memory, size_t bytes, void *stream, ricci_error *error);
// Either side may be CPU memory. It waits for the stream, also if there are no bytes.
ricci_status cuda_copy(int device, void *to, const void *from, size_t bytes, void *stream, ricci_error *error);
// Into memory that no work uses, on a stream of its own: it waits for this copy and for nothing else.
ricci_status cuda_copy_aside(int device, void *to, const void *from, size_t bytes, ricci_error *error);
// Within the GPU, or from pinned memory, without waiting.
ricci_status cuda_move(int device, void *to, const void *from, size_t bytes, void *stream, ricci_error *error);

// An event marks the work that has been given so far. One that is NULL is made first.
ricci_status cuda_mark(int device, void **event, void *stream, ricci_error *error);
// False if the driver cannot.
bool cuda_mark_all_streams(int device, void **event);
bool cuda_has_passed(int device, void *event);
// With no event, for all work on the device.
ricci_status cuda_wait(int device, void *event, ricci_error *error);
bool cuda_is_capturing(int device, void *stream);
ricci_status cuda_create_stream(int device, void **stream, ricci_error *error);
// Later work on the stream starts when the event has passed.
ricci_status cuda_follow(int device, void *stream, void *event, ricci_error *error);
void cuda_destroy_stream(int device, void *stream);
void cuda_destroy_event(int device, void *event);

ricci_status cuda_load(int device, const void *binary, void **module, ricci_error *error);
ricci_status cuda_find_function(int device, void *module, const char *name, int shared_bytes, void **function,
                                ricci_error *error);
ricci_status cuda_launch(int device, void *function, unsigned blocks, unsigned threads, unsigned shared_bytes,
                         void *arguments, void *stream, ricci_error *error);
