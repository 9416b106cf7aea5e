#include "backend/cuda/nvrtc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "backend/cuda/driver.h"
#include "base/stack.h"

enum { OLDEST_GENERATION = 12, NEWEST_GENERATION = 13, STACK_BYTES = 128 << 20 };
// The number is that of nvrtc.h.
enum { OUT_OF_MEMORY = 1 };

#define NVRTC_FUNCTIONS(X)                                                                                     \
  X(nvrtcVersion, int *, int *)                                                                                \
  X(nvrtcCreateProgram, void **, const char *, const char *, int, const char *const *, const char *const *)    \
  X(nvrtcDestroyProgram, void **)                                                                              \
  X(nvrtcCompileProgram, void *, int, const char *const *)                                                     \
  X(nvrtcGetProgramLogSize, void *, size_t *)                                                                  \
  X(nvrtcGetProgramLog, void *, char *)                                                                        \
  X(nvrtcGetCUBINSize, void *, size_t *)                                                                       \
  X(nvrtcGetCUBIN, void *, char *)

#define AS_FIELD(name, ...) int (*name)(__VA_ARGS__);
static struct {
  NVRTC_FUNCTIONS(AS_FIELD)
  bool is_open;
} nvrtc;

// The newest that the driver can run: by name, as a framework may have loaded it, and then in the toolkit.
static void *find_library(void) {
  const char *chosen = getenv("RICCI_NVRTC"), *toolkit = getenv("CUDA_HOME");
  if (chosen && *chosen) return dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
  void *library = NULL;
  int newest = cuda_driver_generation() ? cuda_driver_generation() : NEWEST_GENERATION;
  for (int generation = newest; generation >= OLDEST_GENERATION && !library; generation--) {
    char path[4096];
    snprintf(path, sizeof path, "libnvrtc.so.%d", generation);
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    snprintf(path, sizeof path, "%s/lib64/libnvrtc.so.%d", toolkit ? toolkit : "/usr/local/cuda", generation);
    if (!library) library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  }
  return library;
}

// A failure is not remembered, since the host may load the library later.
static void open_nvrtc(Context *context) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  void *library = nvrtc.is_open ? NULL : find_library();
  if (library) {
    nvrtc.is_open = true;
#define LOOK_UP(name, ...) nvrtc.is_open &= (nvrtc.name = (int (*)(__VA_ARGS__))dlsym(library, #name)) != NULL;
    NVRTC_FUNCTIONS(LOOK_UP)
  }
  bool is_open = nvrtc.is_open;
  pthread_mutex_unlock(&lock);
  if (!is_open)
    fail(context, RICCI_ERROR_DEVICE,
         "GPU kernels need NVRTC %d or later: install the CUDA toolkit, or put the path of libnvrtc.so in "
         "RICCI_NVRTC",
         OLDEST_GENERATION);
}

const char *describe_nvrtc(Context *context, const Target *target) {
  int major = 0, minor = 0;
  open_nvrtc(context);
  nvrtc.nvrtcVersion(&major, &minor);
  return format_string(context, "NVRTC %d.%d for sm_%d", major, minor, target->architecture);
}

static void destroy_program(void *program) { nvrtc.nvrtcDestroyProgram(&program); }

typedef struct {
  const Target *target;
  const char *source;
  Bytes binary;
} Compilation;

static void compile(Context *context, void *argument) {
  Compilation *compilation = argument;
  const Target *target = compilation->target;
  open_nvrtc(context);
  // The instructions of Hopper's tensor cores exist only in its own variant of the architecture.
  const char *options[] = {format_string(context, "--gpu-architecture=sm_%d%s", target->architecture,
                                         target->architecture == 90 ? "a" : ""),
                           "--std=c++17", "-w", "--modify-stack-limit=false"};
  void *program = NULL;
  if (nvrtc.nvrtcCreateProgram(&program, compilation->source, "kernels.cu", 0, NULL, NULL))
    fail(context, RICCI_ERROR_MEMORY, "out of memory");
  context_own(context, destroy_program, program);
  int result = nvrtc.nvrtcCompileProgram(program, COUNT_OF(options), options);
  if (result == OUT_OF_MEMORY) fail(context, RICCI_ERROR_MEMORY, "out of memory: NVRTC has too little");
  size_t size = 0;
  (result ? nvrtc.nvrtcGetProgramLogSize : nvrtc.nvrtcGetCUBINSize)(program, &size);
  char *output = allocate(context, size + 1);
  bool has_output = size && !(result ? nvrtc.nvrtcGetProgramLog : nvrtc.nvrtcGetCUBIN)(program, output);
  if (result || !has_output)
    fail(context, RICCI_ERROR_DEVICE, "%s failed: %s", describe_nvrtc(context, target),
         has_output ? output : "it gave nothing");
  compilation->binary = (Bytes){output, size};
}

// NVRTC needs a large stack. Left to itself it would raise the limit of the whole process, which races with
// other threads and helps only the first.
Bytes run_nvrtc(Context *context, const Target *target, const char *source) {
  Compilation compilation = {.target = target, .source = source};
  require_ok(context, context_try_on_thread(context, compile, &compilation, STACK_BYTES, context->error));
  return compilation.binary;
}
