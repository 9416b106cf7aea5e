#include "transform/rounding.h"

static bool is_rounded(const Tensor *output, Dtype real) {
  return output->type == TYPE_REAL && output->dtype != real;
}

static Map find_read_tensors(const Program *program) {
  Context *context = program->graph->context;
  Map read = {0};
  FOR_EACH (statement, program->statements) {
    Nodes nodes = statement_nodes(context, statement);
    FOR_EACH (node, nodes) {
      if ((*node)->op == OP_LOAD) map_visit(context, &read, (*node)->tensor);
    }
  }
  return read;
}

// The tensor itself becomes the twin, so that no read has to change. Returns the new output.
static Tensor *copy_out(Program *program, Tensor *twin, Dtype real) {
  Graph *graph = program->graph;
  Tensor *output = program_add_tensor(program, twin->name, twin->type, twin->rank);
  *output = *twin;
  output->scan = (ScanPlace){0};
  output->is_accumulated = output->stays_stored = false;
  twin->output = -1;
  tensor_lay_out(twin, real);
  Nodes indices = indices_of_axes(graph, twin);
  PUSH(graph->context, program->statements,
       (Statement){output, indices, indices, load_at(graph, twin, indices), false, NULL});
  return output;
}

void round_outputs_last(BoundProgram bound) {
  Program *program = bound.program;
  bool rounds_any = false;
  FOR_EACH (output, program->outputs) {
    rounds_any |= is_rounded(*output, bound.real);
  }
  if (!rounds_any) return;
  Map read = find_read_tensors(program);
  FOR_EACH (item, program->outputs) {
    Tensor *output = *item;
    if (is_rounded(output, bound.real) &&
        (output->is_accumulated || output->scan.number || map_get(&read, output)))
      *item = copy_out(program, output, bound.real);
  }
}
