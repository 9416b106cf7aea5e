// What a formula stores for all fits, one fit stores for itself: m[s,i] becomes m[0,i], as long as the longest
// row.
#include "solve/each/fit_program.h"

typedef struct {
  FitProgram *fit;
  Map by_tensor;
  Tensors all;
} Locals;

static Tensor *local_for(Locals *locals, Tensor *tensor) {
  Context *context = locals->fit->program->graph->context;
  Tensor *local = map_get(&locals->by_tensor, tensor);
  if (local) return local;
  local = NEW(context, Tensor, 1);
  *local = (Tensor){tensor->name, tensor->type,     tensor->rank,           .scan = tensor->scan, .input = -1,
                    .output = -1, .is_bound = true, .dtype = tensor->dtype, .is_local = true};
  double size = 1;
  for (int axis = tensor->rank - 1; axis >= 0; size *= (double)local->shape[axis--]) {
    local->shape[axis] = is_fit_axis(&locals->fit->independence, tensor, axis) ? 1 : tensor->shape[axis];
    local->strides[axis] = size < 0x1p60 ? (int64_t)size : 0;
  }
  map_put(context, &locals->by_tensor, tensor, local);
  PUSH(context, locals->all, local);
  return local;
}

static Nodes local_subscripts(const FitProgram *fit, const Tensor *tensor, Node *const *subscripts) {
  Graph *graph = fit->program->graph;
  Nodes own = {0};
  for (int axis = 0; axis < tensor->rank; axis++)
    PUSH(graph->context, own,
         is_fit_axis(&fit->independence, tensor, axis) ? make_int(graph, 0) : subscripts[axis]);
  return own;
}

static Node *with_local_reads(Rewriter *rewriter, Node *original) {
  Locals *locals = rewriter->state;
  Node *node = rewrite_arguments(rewriter, original);
  if (node->op != OP_LOAD || node->known || node->tensor->input >= 0) return node;
  return load_at(rewriter->graph, local_for(locals, node->tensor),
                 local_subscripts(locals->fit, node->tensor, node->args));
}

static void store_statement(Locals *locals, Statement *statement) {
  FitProgram *fit = locals->fit;
  Context *context = fit->program->graph->context;
  Tensor *const *tangents = map_get(&fit->tangents, statement->tensor);
  if (!tangents) return;
  Tensor **local_tangents = NEW(context, Tensor *, fit->directions);
  for (int n = 0; n < fit->directions; n++)
    local_tangents[n] = tangents[n] ? local_for(locals, tangents[n]) : NULL;
  statement->subscripts = local_subscripts(fit, statement->tensor, statement->subscripts.items);
  statement->tensor = local_for(locals, statement->tensor);
  map_put(context, &fit->tangents, statement->tensor, local_tangents);
}

Tensors store_locally(FitProgram *fit, Nodes positions) {
  Graph *graph = fit->program->graph;
  Locals locals = {.fit = fit};
  FOR_EACH (statement, fit->program->statements) {
    Rewriter rewriter = {graph, with_local_reads, &locals, {0}};
    for (int n = 0; n < positions.count; n++)
      map_put(graph->context, &rewriter.done, fit->indices.items[n], positions.items[n]);
    *statement = rewrite_statement(&rewriter, statement);
    store_statement(&locals, statement);
  }
  return locals.all;
}
