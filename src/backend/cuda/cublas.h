// Products of 16-bit matrices by cuBLASLt, which is opened when first wanted.
#pragma once

#include "backend/backend.h"

bool has_cublas(void);
// Gives the launch its arguments. It has no code.
const char *write_library_call(Emitter *emitter, Launch *launch);
// What `launch_library_call` needs as the launch's entry.
void *open_cublas_on(Context *context, int device);
ricci_status launch_library_call(const Launch *launch, const void *arguments, const LaunchSite *site, ricci_error *error);
