#include "backend/emit/bulk.h"

#include <string.h>

#include "schedule/work.h"

enum { LEAST_COSTLY_FUNCTION = 12, MAX_INLINED_CALLS = 24 };

// A reciprocal root is slow, but short.
static bool is_costly(Op op) {
  return operations[op].cost >= LEAST_COSTLY_FUNCTION && operations[op].gives == GIVES_REAL &&
         !op_is_reducer(op) && op != OP_RSQRT;
}

bool can_call_apart(const Node *node) { return is_costly(node->op) && !node->known; }

bool has_many_calls(Graph *graph, const Kernel *kernel) {
  if (!is_one_function(kernel)) return false;
  Nodes nodes = nodes_under_all(graph->context, kernel_roots(graph, kernel));
  int calls = 0;
  FOR_EACH (node, nodes) {
    calls += can_call_apart(*node) && (*node)->free.count;
  }
  return calls > MAX_INLINED_CALLS;
}

const char *functions_apart(Context *context, const Target *target) {
  Text text = {.context = context};
  const char *type = type_name(TYPE_REAL, !target->is_gpu), *prefix = target->is_gpu ? "s" : "v";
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
    end = mempcpy(end, code, (size_t)(found - code));
    code = found + strlen(cast);
    code += strspn(code, "0123456789+-.e");
  }
  memcpy(end, code, strlen(code) + 1);
  return shape;
}
