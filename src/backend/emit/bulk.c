#include "backend/emit/bulk.h"

#include <string.h>

#include "schedule/analysis/work.h"

enum { LEAST_COSTLY_FUNCTION = 12, MAX_INLINED_CHAINS = 100, MAX_INLINED_READS = 48 };
// A GPU thread takes more rows at once, each with calls of its own.
enum { MAX_INLINED_ON_CPU = 24, MAX_INLINED_ON_GPU = 96 };

// A reciprocal root is slow, but short.
static bool is_costly(Op op) {
  return operations[op].cost >= LEAST_COSTLY_FUNCTION && operations[op].gives == GIVES_REAL &&
         !op_is_reducer(op) && op != OP_RSQRT;
}

// On a CPU, single numbers go to the C library anyway, but a `chain` of them is two branches.
bool is_called_apart(const Emitter *emitter, const Node *node, bool vector) {
  if (!emitter->calls_apart) return false;
  return vector == has_vectors(emitter) ? is_costly(node->op) : node->op == OP_CHAIN && !node->free.count;
}

bool has_many_calls(Graph *graph, const Target *target, const Kernel *kernel) {
  if (!is_one_function(kernel)) return false;
  Nodes nodes = nodes_under_all(graph->context, kernel_roots(graph, kernel));
  int calls = 0, chains = 0;
  FOR_EACH (node, nodes) {
    calls += is_costly((*node)->op) && (*node)->free.count;
    // In a loop, these are too short to be worth a call.
    chains +=
        (*node)->op == OP_CHAIN && !kernel->indices.count && !kernel->serial.count && !(*node)->free.count;
  }
  return target->is_gpu ? calls > MAX_INLINED_ON_GPU
                        : calls > MAX_INLINED_ON_CPU || chains > MAX_INLINED_CHAINS;
}

bool has_many_reads(Graph *graph, const Kernel *kernel) {
  Nodes nodes =
      is_one_function(kernel) ? nodes_under_all(graph->context, kernel_roots(graph, kernel)) : (Nodes){0};
  int reads = 0;
  FOR_EACH (node, nodes) {
    reads += (*node)->op == OP_LOAD && (*node)->free.count;
  }
  return reads > MAX_INLINED_READS;
}

const char *functions_apart(Context *context, const Target *target) {
  Text text = {.context = context};
  const char *type = type_name(TYPE_REAL, !target->is_gpu), *prefix = target->is_gpu ? "s" : "v";
  text_add(&text, "COLD_FUNCTION real s_chain_apart(real x, real y) { return s_chain(x, y); }\n");
  for (Op op = 0; op < OP_COUNT; op++) {
    if (!is_costly(op)) continue;
    const char *name = format_string(context, "%s_%s", prefix, operations[op].name);
    if (operations[op].arity == 1)
      text_add(&text, "COLD_FUNCTION %s %s_apart(%s x) { return %s(x); }\n", type, name, type, name);
    else
      text_add(&text, "COLD_FUNCTION %s %s_apart(%s x, %s y) { return %s(x, y); }\n", type, name, type, type,
               name);
  }
  return text_string(&text);
}

const char *without_constants(Context *context, const char *code) {
  static const char cast[] = "(real)";
  char *shape = allocate(context, strlen(code) + 1), *end = shape;
  for (const char *found; (found = strstr(code, cast));) {
    memcpy(end, code, (size_t)(found - code));
    end += found - code;
    code = found + strlen(cast);
    code += strspn(code, "0123456789+-.e");
  }
  memcpy(end, code, strlen(code) + 1);
  return shape;
}
