#include "runtime/loader.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cache.h"
#include "runtime/parts.h"

// The list only grows, so it needs no lock. Two threads may load the same module; either copy serves.
typedef struct Loaded {
  struct Loaded *next;
  uint64_t hashes[2];
  int device;
  void *handles[]; // for each kernel, that of its part
} Loaded;
static Loaded *_Atomic loaded_modules;

typedef struct {
  const Backend *backend;
  const Target *target;
  int device;
  Module *module;
} Request;

// Binaries are kept only once they have loaded, so that a bad run of the compiler spoils no later one.
static void **load_parts(Context *context, const Request *request, const char *key) {
  Bytes cached = cache_read(context, key);
  Parts parts = cached.data ? unpack_parts(context, cached)
                            : compile_in_parts(context, request->backend, request->target, request->module);
  void **loaded = NEW(context, void *, parts.count), **handles = NEW(context, void *, parts.kernel_count);
  for (int part = 0; part < parts.count && request->device >= 0; part++)
    loaded[part] = request->backend->load(context, request->device, parts.binaries[part]);
  for (int kernel = 0; kernel < parts.kernel_count; kernel++) handles[kernel] = loaded[parts.part_of[kernel]];
  if (!cached.data) cache_write(context, key, pack_parts(context, parts));
  return handles;
}

static void *const *find_handles(Context *context, const Request *request, const char *key) {
  Loaded wanted = {
      .hashes = {hash_bytes(1, key, strlen(key)), hash_bytes(0x9e3779b97f4a7c15U, key, strlen(key))},
      .device = request->device};
  for (const Loaded *known = loaded_modules; known; known = known->next)
    if (known->device == wanted.device && memcmp(known->hashes, wanted.hashes, sizeof wanted.hashes) == 0)
      return known->handles;
  void **handles = load_parts(context, request, key);
  size_t bytes = sizeof *handles * (size_t)larger(1, request->module->kernels.count);
  Loaded *entry = malloc(sizeof *entry + bytes);
  if (!entry) return handles;
  *entry = wanted;
  memcpy(entry->handles, handles, bytes);
  while (!atomic_compare_exchange_weak(&loaded_modules, &entry->next, entry)) continue;
  return handles;
}

static void load(Context *context, void *argument) {
  const Request *request = argument;
  const Backend *backend = request->backend;
  // Other versions share the cache, so the key names the layout of its entry.
  const char *key =
      format_string(context, "parts 1\n%s\n%s", backend->describe_compiler(context, request->target),
                    request->module->source);
  if (request->device < 0) {
    load_parts(context, request, key);
    return;
  }
  void *const *handles = find_handles(context, request, key);
  FOR_EACH (launch, request->module->launches) {
    launch->entry = backend->find_kernel(context, request->device, handles[launch->number], launch);
  }
}

ricci_status load_module(const Backend *backend, const Target *target, int device, Module *module,
                         ricci_error *error) {
  return module->launches.count ? run_job(load, &(Request){backend, target, device, module}, error) : RICCI_OK;
}
