// Which devices there are.
#include "runtime/devices.h"

#include "backend/backend.h"
#include "backend/cuda/driver.h"

const char *device_name(Context *context, DLDevice device) {
  return device.device_type == kDLCUDA ? format_string(context, "cuda:%d", device.device_id) : "cpu";
}

int ricci_cuda_device_count(void) {
  int count;
  return cuda_count_devices(&count, NULL) ? 0 : count;
}

typedef struct {
  const Backend *backend;
  Target target;
} Compiler;

static void find_compiler(Context *context, void *argument) {
  const Compiler *compiler = argument;
  compiler->backend->describe_compiler(context, &compiler->target);
}

static const char *compiler_remark(Context *context, Compiler compiler) {
  ricci_error error;
  return context_try(context, find_compiler, &compiler, &error) ? format_string(context, "; %s", error.message)
                                                                : "";
}

static void describe(Context *context, void *result) {
  Text text = {.context = context};
  Target cpu = cpu_backend.find_target(context, 0, &(ricci_plan_options){0});
  text_add(&text, "cpu: %d thread%s, %d-bit vectors%s", cpu.threads, cpu.threads == 1 ? "" : "s",
           8 * cpu.vector_bytes, compiler_remark(context, (Compiler){&cpu_backend, cpu}));
  int count;
  ricci_error error;
  if (cuda_count_devices(&count, &error)) text_add(&text, "\nno GPU: %s", error.message);
  for (int device = 0; device < count; device++) {
    GpuDescription gpu;
    require_ok(context, cuda_describe(device, &gpu, context->error));
    text_add(&text, "\ncuda:%d: %s, sm_%d, %d multiprocessors, %s%s", device, gpu.name, gpu.architecture,
             gpu.multiprocessors, format_bytes(context, (double)gpu.bytes),
             compiler_remark(context, (Compiler){&cuda_backend, {.is_gpu = true}}));
  }
  *(char **)result = export_string(context, text_string(&text));
}

ricci_status ricci_devices_describe(char **text, ricci_error *error) { return run_job(describe, text, error); }
