// NVIDIA's libraries, wherever they were installed.
#pragma once

// Opens libNAME.so.VERSION of that major version of CUDA, or returns NULL. `name` is such as "cublas".
void *open_cuda_library(const char *name, int version, int generation);
