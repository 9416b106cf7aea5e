#include "backend/cuda/nvrtc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/driver.h"
#include "backend/cuda/libraries.h"
#include "base/stack.h"
#include "base/system.h"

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
  X(nvrtcGetNumSupportedArchs, int *)                                                                          \
  X(nvrtcGetSupportedArchs, int *)                                                                             \
  X(nvrtcGetPTXSize, void *, size_t *)                                                                         \
  X(nvrtcGetPTX, void *, char *)                                                                               \
  X(nvrtcGetCUBINSize, void *, size_t *)                                                                       \
  X(nvrtcGetCUBIN, void *, char *)

#define AS_FIELD(name, ...) int (*name)(__VA_ARGS__);
static struct {
  NVRTC_FUNCTIONS(AS_FIELD)
  bool is_open;
} nvrtc;

// The newest that the driver can run.
static void *find_library(void) {
  const char *chosen = getenv("RICCI_NVRTC");
  if (chosen && *chosen) return dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
  void *library = NULL;
  int newest = cuda_driver_generation() ? cuda_driver_generation() : NEWEST_GENERATION;
  for (int generation = newest; generation >= OLDEST_GENERATION && !library; generation--)
    library = open_cuda_library("nvrtc", generation, generation);
  return library;
}

// NVRTC opens them by name, which fails in a folder that the loader does not search.
static void open_builtins(void) {
  Dl_info found;
  int major = 0, minor = 0;
  const char *slash = dladdr((void *)nvrtc.nvrtcVersion, &found) ? strrchr(found.dli_fname, '/') : NULL;
  if (!slash || nvrtc.nvrtcVersion(&major, &minor)) return;
  char path[PATH_BYTES];
  snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - found.dli_fname),
           found.dli_fname, major, minor);
  dlopen(path, RTLD_LAZY | RTLD_LOCAL);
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
    if (nvrtc.is_open) open_builtins();
  }
  bool is_open = nvrtc.is_open;
  pthread_mutex_unlock(&lock);
  if (!is_open)
    fail(context, RICCI_ERROR_DEVICE,
         "GPU kernels need NVRTC %d or later: install the CUDA toolkit or NVIDIA's pip wheel of NVRTC, or put "
         "the path of libnvrtc.so in RICCI_NVRTC",
         OLDEST_GENERATION);
}

// The newest architecture that NVRTC knows and the GPU can run. For a GPU older than all, its own, which NVRTC
// then refuses.
static int known_architecture(Context *context, const Target *target) {
  int count = 0, best = 0;
  nvrtc.nvrtcGetNumSupportedArchs(&count);
  int *known = NEW(context, int, count);
  nvrtc.nvrtcGetSupportedArchs(known);
  for (int i = 0; i < count; i++)
    if (known[i] <= target->architecture && known[i] > best) best = known[i];
  return best ? best : target->architecture;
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
  int known = known_architecture(context, target);
  bool is_ptx = known != target->architecture;
  // The instructions of Hopper's tensor cores exist only in its own variant of the architecture.
  const char *options[] = {format_string(context, "--gpu-architecture=%s_%d%s", is_ptx ? "compute" : "sm",
                                         known, target->architecture == 90 ? "a" : ""),
                           "--std=c++17", "-w", "--modify-stack-limit=false"};
  void *program = NULL;
  if (nvrtc.nvrtcCreateProgram(&program, compilation->source, "kernels.cu", 0, NULL, NULL))
    fail(context, RICCI_ERROR_MEMORY, "out of memory");
  context_own(context, destroy_program, program);
  int result = nvrtc.nvrtcCompileProgram(program, COUNT_OF(options), options);
  if (result == OUT_OF_MEMORY) fail(context, RICCI_ERROR_MEMORY, "out of memory: NVRTC has too little");
  size_t size = 0;
  int (*get_code_size)(void *, size_t *) = is_ptx ? nvrtc.nvrtcGetPTXSize : nvrtc.nvrtcGetCUBINSize;
  int (*get_code)(void *, char *) = is_ptx ? nvrtc.nvrtcGetPTX : nvrtc.nvrtcGetCUBIN;
  (result ? nvrtc.nvrtcGetProgramLogSize : get_code_size)(program, &size);
  char *output = allocate(context, size + 1);
  bool has_output = size && !(result ? nvrtc.nvrtcGetProgramLog : get_code)(program, output);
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
