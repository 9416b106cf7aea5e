#include "ir/complex.h"

// Whether the result is complex if an operand is.
static bool keeps_complex(Op op) {
  static const bool keeps[OP_COUNT] = {
      [OP_ADD] = 1,  [OP_SUB] = 1,  [OP_MUL] = 1,   [OP_DIV] = 1,  [OP_POW] = 1,    [OP_NEG] = 1,
      [OP_SIGN] = 1, [OP_SQRT] = 1, [OP_RSQRT] = 1, [OP_EXP] = 1,  [OP_LOG] = 1,    [OP_SIN] = 1,
      [OP_COS] = 1,  [OP_TAN] = 1,  [OP_SINH] = 1,  [OP_COSH] = 1, [OP_TANH] = 1,   [OP_CHAIN] = 1,
      [OP_CONJ] = 1, [OP_SUM] = 1,  [OP_PROD] = 1,  [OP_MEAN] = 1, [OP_IFELSE] = 1, [OP_DETACH] = 1};
  return keeps[op];
}

static bool takes_complex(Op op, int argument) {
  if (op == OP_IFELSE) return argument > 0;
  if (op_is_reducer(op)) return keeps_complex(op) && argument == ARG_BODY;
  return keeps_complex(op) || op_is_for_complex(op) || op == OP_REAL || op == OP_ABS || op == OP_EQ ||
         op == OP_NE || op == OP_ISNAN;
}

bool is_complex_value(ComplexTypes *types, const Node *node) {
  static char yes, no;
  if (node->op == OP_LOAD) return map_get(&types->tensors, node->tensor);
  if (!keeps_complex(node->op)) return node->op == OP_COMPLEX || node->op == OP_CIS;
  const char *known = map_get(&types->nodes, node);
  if (known) return known == &yes;
  bool is_complex = false;
  for (int i = 0; i < node->count; i++)
    is_complex |= takes_complex(node->op, i) && is_complex_value(types, node->args[i]);
  map_put(types->context, &types->nodes, node, is_complex ? &yes : &no);
  return is_complex;
}

int misused_argument(ComplexTypes *types, const Node *node) {
  for (int i = 0; i < node->count; i++)
    if (!takes_complex(node->op, i) && is_complex_value(types, node->args[i])) return i;
  return -1;
}

ComplexTypes find_complex_types(const Program *program, Names inputs) {
  const Graph *graph = program->graph;
  ComplexTypes types = {.context = graph->context};
  FOR_EACH (input, program->inputs) {
    if (names_find(&inputs, (*input)->name) >= 0) map_visit(types.context, &types.tensors, *input);
  }
  types.has_any = types.tensors.count > 0;
  for (size_t i = 0; i < graph->capacity; i++)
    types.has_any |= graph->table[i] && op_is_for_complex(graph->table[i]->op);
  // In a scan, a statement also reads those below it.
  for (bool goes_on = types.has_any; goes_on;) {
    goes_on = false;
    types.nodes = (Map){0};
    FOR_EACH (statement, program->statements) {
      if (is_complex_value(&types, statement->value))
        goes_on |= map_visit(types.context, &types.tensors, statement->tensor) && program->scan_count;
    }
  }
  return types;
}
