// The source of all kernels of a schedule, and what each launch needs.
#pragma once

#include "backend/emit/skeleton.h"

enum { MAX_ARGUMENTS = 2048 };

typedef struct {
  const Kernel *kernel;
  const char *name;
  int number; // among the kernels of the module
  Arguments arguments;
  int64_t tasks;    // on a GPU, blocks
  int rounds;       // on a CPU, how often the tasks run, each time under the next numbers
  int block_size;   // GPU threads
  int shared_bytes; // of dynamic shared memory
  void *entry;      // set when the module is loaded
} Launch;
typedef LIST(Launch) Launches;

typedef struct {
  const char *source;
  Launches launches; // for the kernels of all stages, in order
  // The source again, in pieces that can be compiled apart. A module that is written by hand has none.
  const char *prelude;
  Names kernels;
} Module;

// Gives the source of the emitter's kernel, and sets the size of the launch.
typedef const char *(*KernelWriter)(Emitter *emitter, Launch *launch);

Module write_module(const Schedule *schedule, const char *prelude, KernelWriter write_kernel);
// Some kernels of a module, after what they use of its prelude.
const char *source_of_kernels(Context *context, const char *prelude, Names kernels);
