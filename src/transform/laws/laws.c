#include "transform/laws/laws.h"

#include <math.h>

#include "ir/layout.h"

Tensor *define_intermediate(Algebra *algebra, const char *name, Nodes extents, Statement definition) {
  definition.tensor =
      add_laid_out_tensor(algebra->program, name, definition.value->type, extents, algebra->real);
  PUSH(algebra->graph->context, algebra->statements,
       rewrite_statement(&(Rewriter){.graph = algebra->graph}, &definition));
  return definition.tensor;
}

Node *without_guard(Node *node) {
  bool is_guard = node->op == OP_IFELSE && node->args[0]->op == OP_EQ &&
                  node->args[0]->args[0] == node->args[2] && is_constant(node->args[0]->args[1], -INFINITY) &&
                  is_constant(node->args[1], 0);
  return is_guard ? node->args[2] : node;
}
