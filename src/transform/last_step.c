// A tensor of a scan that is only read at its end needs no memory for the other steps.
#include "ir/layout.h"
#include "ir/linear.h"
#include "ir/rows.h"
#include "ir/scan.h"
#include "transform/lower.h"

typedef struct {
  Program *program;
  const Tensor *reader;
  Map needed_whole;
} Finder;

static bool reads_scan_from_outside(const Finder *finder, const Node *node) {
  return node->op == OP_LOAD && node->tensor->scan.number && !reads_state(node, finder->reader);
}

static Node *steps_of(Graph *graph, const Node *read) {
  return tensor_extent_at(graph, read->tensor, read->tensor->scan.time_axis, read->args);
}

static Node *note_read(Rewriter *rewriter, Node *node) {
  Finder *finder = rewriter->state;
  Graph *graph = rewriter->graph;
  rewrite_arguments(rewriter, node);
  if (!reads_scan_from_outside(finder, node)) return node;
  Tensor *tensor = node->tensor;
  Node *last = tensor->scan.is_reverse ? make_int(graph, 0) : int_offset(graph, steps_of(graph, node), -1);
  bool has_plain_rows = !tensor->levels || (tensor->levels == 1 && tensor->scan.time_axis == 1);
  if (tensor->output >= 0 || !has_plain_rows || !same_integer(graph, node->args[tensor->scan.time_axis], last))
    map_visit(graph->context, &finder->needed_whole, tensor);
  return node;
}

static Tensor *last_step_of(Program *program, Tensor *tensor) {
  if (tensor->last_step) return tensor->last_step;
  Tensor *last = tensor->last_step = program_add_tensor(program, tensor->name, tensor->type, tensor->rank);
  for (int axis = 0; axis < tensor->rank; axis++) last->extents[axis] = tensor->extents[axis];
  last->extents[tensor->scan.time_axis] = make_int(program->graph, tensor->shape[tensor->scan.time_axis] > 0);
  tensor_lay_out(last, tensor->dtype);
  last->is_last_step = true;
  last->padded_axes = tensor->padded_axes;
  return last;
}

// A row without steps has no end, which is still an error.
static Node *from_last_step(Rewriter *rewriter, Node *original) {
  Finder *finder = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *node = rewrite_arguments(rewriter, original), *subscripts[RICCI_MAX_RANK], *zero = make_int(graph, 0);
  if (!reads_scan_from_outside(finder, node) || map_get(&finder->needed_whole, node->tensor)) return node;
  for (int axis = 0; axis < node->count; axis++) subscripts[axis] = node->args[axis];
  subscripts[node->tensor->scan.time_axis] =
      make_ifelse(graph, make_binary(graph, OP_LT, zero, steps_of(graph, node)), zero, make_int(graph, -1));
  return make_load(graph, last_step_of(finder->program, node->tensor), subscripts, node->count);
}

Map find_whole_states(Program *program) {
  Finder finder = {.program = program};
  FOR_EACH (statement, program->statements) {
    finder.reader = statement->tensor;
    rewrite_statement(&(Rewriter){program->graph, note_read, &finder, {0}}, statement);
  }
  return finder.needed_whole;
}

void keep_only_last_steps(Program *program) {
  if (!program->scan_count) return;
  Finder finder = {.program = program, .needed_whole = find_whole_states(program)};
  FOR_EACH (statement, program->statements) {
    finder.reader = statement->tensor;
    *statement = rewrite_statement(&(Rewriter){program->graph, from_last_step, &finder, {0}}, statement);
  }
}
