#include "solve/lapack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/context.h"
#include "base/system.h"

static Lapack lapack;
static bool is_open;

static void *find_routine(void *library, const char *name) {
  // Wheels rename their routines, so that several copies can share a process.
  static const char *const spellings[][2] = {{"scipy_", "_64_"}, {"scipy_", "_"}, {"", "_64_"}, {"", "_"}};
  void *routine = NULL;
  for (int i = 0; i < COUNT_OF(spellings) && !routine; i++) {
    char symbol[32];
    snprintf(symbol, sizeof symbol, "%s%s%s", spellings[i][0], name, spellings[i][1]);
    routine = dlsym(library, symbol);
  }
  return routine;
}

static bool open_library(const char *path) {
  void *library = *path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
  if (!library) return false;
#define LOOK_UP(name) (lapack.name = (__typeof__(lapack.name))find_routine(library, #name))
  is_open = LOOK_UP(dsyrk) && LOOK_UP(dpotrf) && LOOK_UP(dgeqrf);
  if (!is_open) dlclose(library);
  return is_open;
}

// One that the process has loaded already, as NumPy does, comes first: a second would bring more threads.
static void open_any(void) {
  static const char *const usual[] = {"libopenblas.so.0", "libmkl_rt.so", "liblapack.so.3"};
  const char *chosen = getenv("RICCI_LAPACK");
  char loaded[PATH_BYTES] = "";
  if (__BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) return;
  find_loaded_library("openblas", loaded);
  if (open_library(chosen && *chosen ? chosen : loaded) || (chosen && *chosen)) return;
  for (int i = 0; i < COUNT_OF(usual) && !open_library(usual[i]);) i++;
}

const Lapack *find_lapack(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_any);
  return is_open ? &lapack : NULL;
}
