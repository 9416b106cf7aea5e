#include "backend/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

// The numbers are those of cuda.h. Handles are pointers, and a device address has the size of one.
enum { OUT_OF_MEMORY = 2 };
enum { STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2 };
enum { MULTIPROCESSOR_COUNT = 16, COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };
enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };

#define DRIVER_FUNCTIONS(X)                                                                                    \
  X(cuInit, unsigned)                                                                                          \
  X(cuDriverGetVersion, int *)                                                                                 \
  X(cuGetErrorString, int, const char **)                                                                      \
  X(cuDeviceGetCount, int *)                                                                                   \
  X(cuDeviceGet, int *, int)                                                                                   \
  X(cuDeviceGetName, char *, int, int)                                                                         \
  X(cuDeviceGetAttribute, int *, int, int)                                                                     \
  X(cuDeviceTotalMem_v2, size_t *, int)                                                                        \
  X(cuDevicePrimaryCtxRetain, void **, int)                                                                    \
  X(cuCtxPushCurrent_v2, void *)                                                                               \
  X(cuCtxPopCurrent_v2, void **)                                                                               \
  X(cuMemAlloc_v2, void **, size_t)                                                                            \
  X(cuMemFree_v2, void *)                                                                                      \
  X(cuMemHostAlloc, void **, size_t, unsigned)                                                                 \
  X(cuMemsetD8Async, void *, unsigned char, size_t, void *)                                                    \
  X(cuMemcpyAsync, void *, const void *, size_t, void *)                                                       \
  X(cuStreamCreate, void **, unsigned)                                                                         \
  X(cuStreamDestroy_v2, void *)                                                                                \
  X(cuStreamWaitEvent, void *, void *, unsigned)                                                               \
  X(cuStreamSynchronize, void *)                                                                               \
  X(cuStreamIsCapturing, void *, int *)                                                                        \
  X(cuCtxSynchronize, void)                                                                                    \
  X(cuEventCreate, void **, unsigned)                                                                          \
  X(cuEventDestroy_v2, void *)                                                                                 \
  X(cuEventRecord, void *, void *)                                                                             \
  X(cuEventQuery, void *)                                                                                      \
  X(cuEventSynchronize, void *)                                                                                \
  X(cuModuleLoadData, void **, const void *)                                                                   \
  X(cuModuleGetFunction, void **, void *, const char *)                                                        \
  X(cuFuncGetAttribute, int *, int, void *)                                                                    \
  X(cuFuncSetAttribute, void *, int, int)                                                                      \
  X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,      \
    void **, void **)

#define AS_FIELD(name, ...) int (*name)(__VA_ARGS__);
static struct {
  DRIVER_FUNCTIONS(AS_FIELD)
  int (*cuCtxRecordEvent)(void *, void *); // since CUDA 12.5
  int count, version;
  ricci_error absence; // why there is no GPU
  bool is_forked;
  void *_Atomic contexts[MAX_GPUS], *_Atomic side_streams[MAX_GPUS];
} driver;

static ricci_status check(int result, const char *action, ricci_error *error) {
  const char *reason = NULL;
  if (!result) return RICCI_OK;
  driver.cuGetErrorString(result, &reason);
  return report(error, result == OUT_OF_MEMORY ? RICCI_ERROR_MEMORY : RICCI_ERROR_DEVICE,
                "CUDA could not %s: %s", action, reason ? reason : "unknown error");
}

// CUDA does not survive a fork, and its locks may be held by threads that the child lacks.
static void forget_gpus(void) {
  driver.is_forked = true;
  driver.count = 0;
  for (int device = 0; device < MAX_GPUS; device++) driver.contexts[device] = NULL;
  report(&driver.absence, RICCI_ERROR_DEVICE,
         "CUDA cannot be used in a process that was forked after its first use: spawn the process instead");
}

bool cuda_is_forked(void) { return driver.is_forked; }

static void open_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    report(&driver.absence, RICCI_ERROR_DEVICE, "there is no NVIDIA driver: %s", dlerror());
    return;
  }
#define LOOK_UP(name, ...)                                                                                     \
  if (!(driver.name = (int (*)(__VA_ARGS__))dlsym(library, #name)))                                            \
    report(&driver.absence, RICCI_ERROR_DEVICE, "the NVIDIA driver is too old: it lacks %s", #name);
  DRIVER_FUNCTIONS(LOOK_UP)
  driver.cuCtxRecordEvent = (int (*)(void *, void *))dlsym(library, "cuCtxRecordEvent");
  if (driver.absence.status || check(driver.cuInit(0), "start", &driver.absence)) return;
  pthread_atfork(NULL, NULL, forget_gpus);
  driver.cuDriverGetVersion(&driver.version);
  check(driver.cuDeviceGetCount(&driver.count), "count the GPUs", &driver.absence);
}

ricci_status cuda_count_devices(int *count, ricci_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_driver);
  *count = (int)smaller(driver.count, MAX_GPUS);
  if (error && driver.absence.status) *error = driver.absence;
  return driver.absence.status;
}

int cuda_driver_generation(void) { return cuda_count_devices(&(int){0}, NULL) ? 0 : driver.version / 1000; }

static ricci_status find_device(int number, int *handle, ricci_error *error) {
  int count;
  ricci_status status = cuda_count_devices(&count, error);
  if (status) return status;
  if (number < 0 || number >= count)
    return report(error, RICCI_ERROR_DEVICE, "there is no device cuda:%d; the number of GPUs is %d", number,
                  count);
  return check(driver.cuDeviceGet(handle, number), "find the GPU", error);
}

ricci_status cuda_describe(int device, GpuDescription *description, ricci_error *error) {
  int handle = 0, major = 0, minor = 0;
  ricci_status status = find_device(device, &handle, error);
  if (status) return status;
  int result = driver.cuDeviceGetName(description->name, sizeof description->name, handle);
  if (!result) result = driver.cuDeviceTotalMem_v2(&description->bytes, handle);
  if (!result)
    result = driver.cuDeviceGetAttribute(&description->multiprocessors, MULTIPROCESSOR_COUNT, handle);
  if (!result) result = driver.cuDeviceGetAttribute(&major, COMPUTE_CAPABILITY_MAJOR, handle);
  if (!result) result = driver.cuDeviceGetAttribute(&minor, COMPUTE_CAPABILITY_MINOR, handle);
  description->architecture = 10 * major + minor;
  return check(result, "describe the GPU", error);
}

ricci_status cuda_enter(int device, ricci_error *error) {
  void *context = device >= 0 && device < MAX_GPUS ? driver.contexts[device] : NULL;
  if (!context) {
    int handle = 0;
    ricci_status status = find_device(device, &handle, error);
    if (!status) status = check(driver.cuDevicePrimaryCtxRetain(&context, handle), "open the GPU", error);
    if (status) return status;
    driver.contexts[device] = context;
  }
  return check(driver.cuCtxPushCurrent_v2(context), "use the GPU", error);
}

void cuda_leave(void) { driver.cuCtxPopCurrent_v2(&(void *){NULL}); }

static ricci_status leave(int result, const char *action, ricci_error *error) {
  cuda_leave();
  return check(result, action, error);
}

ricci_status cuda_allocate(int device, size_t bytes, void **memory, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  return status ? status : leave(driver.cuMemAlloc_v2(memory, bytes ? bytes : 1), "allocate memory", error);
}

void cuda_free(int device, void *memory) {
  if (!cuda_enter(device, NULL)) leave(driver.cuMemFree_v2(memory), "free memory", NULL);
}

ricci_status cuda_allocate_pinned(int device, size_t bytes, void **memory, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  return status ? status : leave(driver.cuMemHostAlloc(memory, bytes, 0), "pin memory", error);
}

ricci_status cuda_clear(int device, void *memory, size_t bytes, void *stream, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  return status ? status : leave(driver.cuMemsetD8Async(memory, 0, bytes, stream), "clear memory", error);
}

ricci_status cuda_copy(int device, void *to, const void *from, size_t bytes, void *stream, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  if (status) return status;
  int result = bytes ? driver.cuMemcpyAsync(to, from, bytes, stream) : 0;
  return leave(result ? result : driver.cuStreamSynchronize(stream), "finish its work", error);
}

ricci_status cuda_copy_aside(int device, void *to, const void *from, size_t bytes, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  if (status) return status;
  void *stream = driver.side_streams[device];
  if (!stream) {
    int result = driver.cuStreamCreate(&stream, STREAM_NON_BLOCKING);
    if (result) return leave(result, "make a stream", error);
    driver.side_streams[device] = stream;
  }
  cuda_leave();
  return cuda_copy(device, to, from, bytes, stream, error);
}

ricci_status cuda_move(int device, void *to, const void *from, size_t bytes, void *stream, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  return status ? status : leave(driver.cuMemcpyAsync(to, from, bytes, stream), "copy memory", error);
}

static int ensure_event(void **event) { return *event ? 0 : driver.cuEventCreate(event, EVENT_DISABLE_TIMING); }

ricci_status cuda_mark(int device, void **event, void *stream, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  if (status) return status;
  int result = ensure_event(event);
  return leave(result ? result : driver.cuEventRecord(*event, stream), "record an event", error);
}

bool cuda_mark_all_streams(int device, void **event) {
  if (cuda_enter(device, NULL)) return false;
  bool marked = driver.cuCtxRecordEvent && !ensure_event(event) &&
                !driver.cuCtxRecordEvent(driver.contexts[device], *event);
  cuda_leave();
  return marked;
}

bool cuda_has_passed(int device, void *event) {
  return !cuda_enter(device, NULL) && !leave(driver.cuEventQuery(event), "query an event", NULL);
}

ricci_status cuda_wait(int device, void *event, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  if (status) return status;
  return leave(event ? driver.cuEventSynchronize(event) : driver.cuCtxSynchronize(), "finish its work", error);
}

bool cuda_is_capturing(int device, void *stream) {
  int state = 0;
  if (!cuda_enter(device, NULL)) leave(driver.cuStreamIsCapturing(stream, &state), "query a stream", NULL);
  return state;
}

ricci_status cuda_create_stream(int device, void **stream, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  return status ? status : leave(driver.cuStreamCreate(stream, STREAM_NON_BLOCKING), "make a stream", error);
}

ricci_status cuda_follow(int device, void *stream, void *event, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  return status ? status : leave(driver.cuStreamWaitEvent(stream, event, 0), "order its streams", error);
}

void cuda_destroy_stream(int device, void *stream) {
  if (stream && !cuda_enter(device, NULL)) leave(driver.cuStreamDestroy_v2(stream), "free a stream", NULL);
}

void cuda_destroy_event(int device, void *event) {
  if (event && !cuda_enter(device, NULL)) leave(driver.cuEventDestroy_v2(event), "free an event", NULL);
}

ricci_status cuda_load(int device, const void *binary, void **module, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  return status ? status : leave(driver.cuModuleLoadData(module, binary), "load the kernels", error);
}

// Plans for other sizes share the function, so its limit only grows.
static int allow_shared_memory(void *function, int bytes) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  int allowed = 0;
  pthread_mutex_lock(&lock);
  int result = driver.cuFuncGetAttribute(&allowed, MAX_DYNAMIC_SHARED_SIZE_BYTES, function);
  if (!result && allowed < bytes)
    result = driver.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  pthread_mutex_unlock(&lock);
  return result;
}

ricci_status cuda_find_function(int device, void *module, const char *name, int shared_bytes, void **function,
                                ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  if (status) return status;
  int result = driver.cuModuleGetFunction(function, module, name);
  if (!result && shared_bytes) result = allow_shared_memory(*function, shared_bytes);
  return leave(result, "prepare a kernel", error);
}

ricci_status cuda_launch(int device, void *function, unsigned blocks, unsigned threads, unsigned shared_bytes,
                         void *arguments, void *stream, ricci_error *error) {
  ricci_status status = cuda_enter(device, error);
  if (status) return status;
  return leave(
      driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, &arguments, NULL),
      "launch a kernel", error);
}
