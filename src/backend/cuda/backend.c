// The CUDA back end, in terms of the driver and NVRTC.
#include "backend/backend.h"

#include <stdlib.h>

#include "backend/cuda/cublas.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/generate.h"
#include "backend/cuda/nvrtc.h"

// For a plan that is made without a GPU.
enum { ASSUMED_MULTIPROCESSORS = 132 };

// A row serves its architecture and those up to the next row.
static const struct {
  int architecture;
  TensorCores tensor_cores;
  int shared_kib; // for one block
} generations[] = {{0, NO_TENSOR_CORES, 64},      {80, WARP_TENSOR_CORES, 163}, {86, WARP_TENSOR_CORES, 99},
                   {90, GROUP_TENSOR_CORES, 227}, {91, WARP_TENSOR_CORES, 227}, {120, WARP_TENSOR_CORES, 99}};

static Target find_target(Context *context, int device, const ricci_plan_options *options) {
  GpuDescription gpu = {.architecture = options->cuda_architecture, .multiprocessors = ASSUMED_MULTIPROCESSORS};
  if (!options->cuda_architecture) require_ok(context, cuda_describe(device, &gpu, context->error));
  const char *limit = getenv("RICCI_GPU_FEATURES");
  long features = limit && *limit ? smaller(gpu.architecture, strtol(limit, NULL, 10)) : gpu.architecture;
  int row = 0;
  while (row + 1 < COUNT_OF(generations) && generations[row + 1].architecture <= features) row++;
  return (Target){.is_gpu = true,
                  .threads = gpu.multiprocessors,
                  .architecture = gpu.architecture,
                  .tensor_cores = generations[row].tensor_cores,
                  .memory_bytes = (double)gpu.bytes,
                  .shared_bytes = generations[row].shared_kib << 10,
                  .has_library = generations[row].tensor_cores ? has_cublas : NULL,
                  .deterministic = options->deterministic};
}

static void *load(Context *context, int device, Bytes binary) {
  void *module = NULL;
  require_ok(context, cuda_load(device, binary.data, &module, context->error));
  return module;
}

static void *find_kernel(Context *context, int device, void *loaded, const Launch *launch) {
  if (launch->kernel && launch->kernel->kind == KERNEL_LIBRARY) return open_cublas_on(context, device);
  void *function = NULL;
  require_ok(context,
             cuda_find_function(device, loaded, launch->name, launch->shared_bytes, &function, context->error));
  return function;
}

static ricci_status launch_kernel(const Launch *launch, void *arguments, const LaunchSite *site,
                                  ricci_error *error) {
  if (launch->kernel->kind == KERNEL_LIBRARY) return launch_library_call(launch, arguments, site, error);
  return cuda_launch(site->device, launch->entry, (unsigned)launch->tasks, (unsigned)launch->block_size,
                     (unsigned)launch->shared_bytes, arguments, site->stream, error);
}

const Backend cuda_backend = {find_target, generate_cuda_module, describe_nvrtc, run_nvrtc,
                              load,        find_kernel,          launch_kernel};
