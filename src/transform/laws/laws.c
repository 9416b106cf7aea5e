#include "transform/laws/laws.h"

#include "ir/layout.h"

Tensor *define_intermediate(Algebra *algebra, const char *name, Nodes extents, Statement definition) {
  definition.tensor =
      add_laid_out_tensor(algebra->program, name, definition.value->type, extents, algebra->real);
  PUSH(algebra->graph->context, algebra->statements,
       rewrite_statement(&(Rewriter){.graph = algebra->graph}, &definition));
  return definition.tensor;
}
