// NVRTC, the CUDA compiler, opened at run time.
#pragma once

#include "base/files.h"
#include "schedule/schedule.h"

const char *describe_nvrtc(Context *context, const Target *target);
// Gives a cubin, since a driver older than NVRTC would refuse its PTX. A GPU that NVRTC does not know has a
// newer driver, and gets PTX.
Bytes run_nvrtc(Context *context, const Target *target, const char *source);
