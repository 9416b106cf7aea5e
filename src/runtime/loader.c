#include "runtime/loader.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cache.h"

// The list only grows, so it needs no lock. Two threads may load the same module; either copy serves.
typedef struct Loaded {
  struct Loaded *next;
  uint64_t hashes[2];
  int device;
  void *handle;
} Loaded;
static Loaded *_Atomic loaded_modules;

typedef struct {
  const Backend *backend;
  const Target *target;
  int device;
  Module *module;
} Request;

// A binary is kept only once it has loaded, so that a bad run of the compiler spoils no later one.
static void *load_binary(Context *context, const Request *request, const char *key) {
  Bytes binary = cache_read(context, key);
  bool is_new = !binary.data;
  if (is_new) binary = request->backend->compile(context, request->target, request->module->source);
  void *handle = request->device < 0 ? NULL : request->backend->load(context, request->device, binary);
  if (is_new) cache_write(context, key, binary);
  return handle;
}

static void *find_handle(Context *context, const Request *request, const char *key) {
  Loaded wanted = {NULL,
                   {hash_bytes(1, key, strlen(key)), hash_bytes(0x9e3779b97f4a7c15U, key, strlen(key))},
                   request->device,
                   NULL};
  for (const Loaded *known = loaded_modules; known; known = known->next)
    if (known->device == wanted.device && memcmp(known->hashes, wanted.hashes, sizeof wanted.hashes) == 0)
      return known->handle;
  wanted.handle = load_binary(context, request, key);
  Loaded *entry = malloc(sizeof *entry);
  if (entry) *entry = wanted;
  while (entry && !atomic_compare_exchange_weak(&loaded_modules, &entry->next, entry)) continue;
  return wanted.handle;
}

static void load(Context *context, void *argument) {
  const Request *request = argument;
  const Backend *backend = request->backend;
  const char *key = format_string(context, "%s\n%s", backend->describe_compiler(context, request->target),
                                  request->module->source);
  if (request->device < 0) {
    load_binary(context, request, key);
    return;
  }
  void *handle = find_handle(context, request, key);
  FOR_EACH (launch, request->module->launches) {
    launch->entry = backend->find_kernel(context, request->device, handle, launch);
  }
}

ricci_status load_module(const Backend *backend, const Target *target, int device, Module *module,
                         ricci_error *error) {
  return module->launches.count ? run_job(load, &(Request){backend, target, device, module}, error) : RICCI_OK;
}
