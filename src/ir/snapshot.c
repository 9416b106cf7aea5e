#include "ir/snapshot.h"

Snapshot take_snapshot(Program *program) {
  Context *context = program->graph->context;
  Tensor *tensors = NEW(context, Tensor, program->tensors.count);
  for (int i = 0; i < program->tensors.count; i++) tensors[i] = *program->tensors.items[i];
  return (Snapshot){program, *program, *program->graph, tensors, context->bytes};
}

void forget_since(const Snapshot *snapshot) {
  Program *program = snapshot->program;
  Graph *graph = program->graph;
  // No search for an earlier node passes the place of a later one.
  *graph = snapshot->graph;
  for (size_t i = 0; i < graph->capacity; i++)
    if (graph->table[i] && graph->table[i]->id > graph->count) graph->table[i] = NULL;
  context_shrink(graph->context, snapshot->bytes);
  *program = snapshot->members;
  for (int i = 0; i < program->tensors.count; i++) *program->tensors.items[i] = snapshot->tensors[i];
  program->by_name = (NameMap){0};
  FOR_EACH (tensor, program->tensors) {
    if (!program_find(program, (*tensor)->name))
      name_map_put(graph->context, &program->by_name, (*tensor)->name, *tensor);
  }
}
