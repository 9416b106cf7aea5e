// What the runtime asks of a back end that compiles.
#pragma once

#include "backend/emit/module.h"
#include "base/files.h"

typedef struct {
  int device;
  void *stream;
  char *scratch; // `scratch_bytes` for each thread
  size_t scratch_bytes;
  int threads;
  int followers; // the next launches, which run in a relay with this one; their arguments follow its own
} LaunchSite;

typedef struct {
  Target (*find_target)(Context *, int device, const ricci_plan_options *);
  Module (*generate)(const Schedule *);
  // All that the binary depends on beside its source. No compiler is started for it.
  const char *(*describe_compiler)(Context *, const Target *);
  // Several threads may compile at once.
  Bytes (*compile)(Context *, const Target *, const char *source);
  // What is loaded stays for the life of the process, since work that was launched may outlive its plan.
  void *(*load)(Context *, int device, Bytes binary);
  void *(*find_kernel)(Context *, int device, void *loaded, const Launch *);
  ricci_status (*launch)(const Launch *, void *arguments, const LaunchSite *, ricci_error *);
} Backend;

extern const Backend cpu_backend, cuda_backend;
