#include "backend/cuda/libraries.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/folders.h"
#include "base/system.h"

typedef struct {
  const char *name;
  int version, generation;
  void *library;
} Search;

static bool open_in(const char *folder, const char *below, Search *search) {
  char path[2 * PATH_BYTES];
  snprintf(path, sizeof path, "%s%slib%s.so.%d", folder, below, search->name, search->version);
  search->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  return search->library;
}

// The wheels of CUDA 13 share a folder, those of CUDA 12 have one each, and an artifact of Julia is a prefix.
static bool open_in_packages(const char *folder, void *state) {
  Search *search = state;
  char shared[32], own[64];
  snprintf(shared, sizeof shared, "/nvidia/cu%d/lib/", search->generation);
  const char *package = strcmp(search->name, "nvrtc") == 0 ? "cuda_nvrtc" : strcmp(search->name, "cublasLt") == 0 ? "cublas" : search->name;
  snprintf(own, sizeof own, "/nvidia/%s/lib/", package);
  return open_in(folder, shared, search) || open_in(folder, own, search) || open_in(folder, "/lib/", search);
}

// By name first, as a framework may have loaded it.
void *open_cuda_library(const char *name, int version, int generation) {
  const char *toolkit = getenv("CUDA_HOME");
  Search search = {name, version, generation, NULL};
  if (!open_in("", "", &search) && !open_in(toolkit ? toolkit : "/usr/local/cuda", "/lib64/", &search))
    search_folders(open_in_packages, &search);
  return search.library;
}
