// Ways of writing that keep long formulas quick to compile: a compiler takes quadratic time for one large
// function, and starts anew on each kernel that differs in a single number.
#pragma once

#include "backend/emit/emitter.h"

// Whether the kernel is one function, in which all values can reach its arguments.
static inline bool is_one_function(const Kernel *kernel) {
  return kernel->kind == KERNEL_MAP || shares_terms(kernel);
}

// Whether the kernel has so many costly functions that it should call them, and not hold a copy of each.
bool has_many_calls(Graph *graph, const Target *target, const Kernel *kernel);
// The same for the reads of a CPU whose lanes lie apart.
bool has_many_reads(Graph *graph, const Kernel *kernel);
// Whether the node calls its function under the name with `_apart`, which is never inlined.
bool is_called_apart(const Emitter *emitter, const Node *node, bool vector);
// Those functions, for the end of a prelude.
const char *functions_apart(Context *context, const Target *target);

// The same for all kernels that differ only in their real constants.
const char *without_constants(Context *context, const char *code);
