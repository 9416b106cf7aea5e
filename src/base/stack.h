// Passes over a formula recurse as deep as it is, which the stack of the caller's thread may not bear.
#pragma once

#include "base/context.h"

// Like `context_try`, on a thread of its own. So the job may not call the user back.
ricci_status context_try_on_thread(Context *context, void (*job)(Context *, void *), void *argument,
                                   size_t stack_bytes, ricci_error *error);
// The same, but only if little of the caller's stack is left.
ricci_status context_try_deep(Context *context, void (*job)(Context *, void *), void *argument,
                              ricci_error *error);
// Like `run_job`, in the same way.
ricci_status run_deep_job(void (*job)(Context *, void *), void *argument, ricci_error *error);
