#include "runtime/loader.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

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
  const char *key;      // all that makes a binary right for the request
  const char *compiler; // NULL if there is none
  Parts parts;
  ricci_error failure; // of the compiler, or of the search for it
} Request;

static void find_compiler(Context *context, void *argument) {
  Request *request = argument;
  request->compiler = request->backend->describe_compiler(context, request->target);
}

static void compile(Context *context, void *argument) {
  Request *request = argument;
  request->parts = compile_in_parts(context, request->backend, request->target, request->module);
}

// Sets the parts, and tells whether they are new. If no compiler works, what another one made will do.
static bool find_parts(Context *context, Request *request) {
  Bytes cached = request->compiler ? cache_read(context, request->key, request->compiler) : (Bytes){0};
  if (!cached.data && request->compiler && !context_try(context, compile, request, &request->failure))
    return true;
  if (!cached.data && request->failure.status == RICCI_ERROR_DEVICE)
    cached = cache_read(context, request->key, NULL);
  if (!cached.data) fail(context, request->failure.status, "%s", request->failure.message);
  request->parts = unpack_parts(context, cached);
  return false;
}

// Binaries are kept only once they have loaded, so that a bad run of the compiler spoils no later one.
static void **load_parts(Context *context, Request *request) {
  bool is_new = find_parts(context, request);
  Parts parts = request->parts;
  void **loaded = NEW(context, void *, parts.count), **handles = NEW(context, void *, parts.kernel_count);
  for (int part = 0; part < parts.count && request->device >= 0; part++)
    loaded[part] = request->backend->load(context, request->device, parts.binaries[part]);
  for (int kernel = 0; kernel < parts.kernel_count; kernel++) handles[kernel] = loaded[parts.part_of[kernel]];
  if (is_new) cache_write(context, request->key, request->compiler, pack_parts(context, parts));
  return handles;
}

static void *const *find_handles(Context *context, Request *request) {
  const char *key = format_string(context, "%s\n%s", request->compiler ? request->compiler : "", request->key);
  Loaded wanted = {
      .hashes = {hash_bytes(1, key, strlen(key)), hash_bytes(0x9e3779b97f4a7c15U, key, strlen(key))},
      .device = request->device};
  for (const Loaded *known = loaded_modules; known; known = known->next)
    if (known->device == wanted.device && memcmp(known->hashes, wanted.hashes, sizeof wanted.hashes) == 0)
      return known->handles;
  void **handles = load_parts(context, request);
  size_t bytes = sizeof *handles * (size_t)larger(1, request->module->kernels.count);
  Loaded *entry = malloc(sizeof *entry + bytes);
  if (!entry) return handles;
  *entry = wanted;
  memcpy(entry->handles, handles, bytes);
  while (!atomic_compare_exchange_weak(&loaded_modules, &entry->next, entry)) continue;
  return handles;
}

static const char *describe_target(Context *context, const Target *target) {
  if (target->is_gpu) return format_string(context, "sm_%d", target->architecture);
  struct utsname system = {0};
  uname(&system);
  return format_string(context, "%s %s, vectors of %d bytes", system.sysname, system.machine,
                       target->vector_bytes);
}

static void load(Context *context, void *argument) {
  Request *request = argument;
  const Backend *backend = request->backend;
  // Other versions share the cache, so the key names the layout of its entry.
  request->key = format_string(context, "parts 1\n%s\n%s", describe_target(context, request->target),
                               request->module->source);
  context_try(context, find_compiler, request, &request->failure);
  if (request->device < 0) {
    load_parts(context, request);
    return;
  }
  void *const *handles = find_handles(context, request);
  FOR_EACH (launch, request->module->launches) {
    launch->entry = backend->find_kernel(context, request->device, handles[launch->number], launch);
  }
}

ricci_status load_module(const Backend *backend, const Target *target, int device, Module *module,
                         ricci_error *error) {
  Request request = {.backend = backend, .target = target, .device = device, .module = module};
  return module->launches.count ? run_job(load, &request, error) : RICCI_OK;
}
