// A CPU cannot guess which row an index from the data will pick, so it is told some steps ahead.
#include <stdlib.h>

#include "backend/emit/emitter.h"
#include "ir/linear.h"
#include "schedule/analysis/work.h"

enum { MOST_LINES = 16, LINE_BYTES = 64 };

static bool looks_up(Context *context, Nodes roots, const Node *index) {
  Nodes nodes = nodes_under_all(context, roots);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && (*node)->type == TYPE_INT && !(*node)->tensor->run &&
        depends_on(*node, index))
      return true;
  }
  return false;
}

// A prefetch cannot fault, so it needs no check.
static Node *row_start(Graph *graph, Node *read, Node *lane, Node *first, Node *index, Node *ahead) {
  Node *subscripts[RICCI_MAX_RANK];
  for (int axis = 0; axis < read->count; axis++) {
    Node *subscript = read->args[axis]->op == OP_CHECKED ? read->args[axis]->args[0] : read->args[axis];
    subscripts[axis] = substitute(graph, subscript, (Node *[]){index, lane}, (Node *[]){ahead, first}, 2);
  }
  return remake(graph, read, subscripts);
}

void emit_row_prefetches(Emitter *emitter, Nodes roots, Node *index, Node *ahead, Node *lane, Node *condition) {
  Graph *graph = emitter->graph;
  Context *context = emitter->context;
  Nodes nodes = outer_nodes(context, roots);
  // Where each vector of a row runs through the terms by itself, it asks only for what it will read.
  const Lanes *own =
      emitter->scope->in_reducer && emitter->kernel->kind == KERNEL_MAP ? map_get(&emitter->lanes, lane) : NULL;
  const Tensor *asked = NULL;
  Node *asked_start = NULL;
  FOR_EACH (item, nodes) {
    Node *read = *item;
    if (read->op != OP_LOAD || !has_known_range(lane) || tensor_bytes(read->tensor) < LEAST_FAR_BYTES ||
        step_along(graph, read, lane) != 1 || !looks_up(context, (Nodes){read->args, read->count, 0}, index))
      continue;
    Node *start =
        element_offset(emitter, row_start(graph, read, lane, own ? own->first : lane->low, index, ahead));
    // Neighbouring vectors share a line.
    Node *gap = asked && read->tensor == asked ? int_subtract(graph, start, asked_start) : NULL;
    if (gap && gap->op == OP_CONSTANT && llabs(gap->value.integer) * dtype_size(asked->dtype) < LINE_BYTES)
      continue;
    asked = read->tensor, asked_start = start;
    const char *offset = emit_value(emitter, start);
    const char *wanted = condition && !depends_on(condition, lane)
                             ? emit_value(emitter, substitute_one(graph, condition, index, ahead))
                             : "1";
    int64_t lines = own ? 1 : divide_up(known_size(lane) * dtype_size(read->tensor->dtype), LINE_BYTES);
    // A whole row is asked for once, outside the loop along it.
    Scope *current = emitter->scope;
    if (!condition) emitter->scope = home_scope(emitter, start);
    emit_line(emitter,
              "if (%s) UNROLLED for (int line = 0; line < %d; line++) __builtin_prefetch((const char *)(%s + "
              "%s) + %d * "
              "line);",
              wanted, (int)smaller(lines, MOST_LINES), tensor_field(emitter, read->tensor), offset, LINE_BYTES);
    emitter->scope = current;
  }
}

void emit_look_ahead(Emitter *emitter, Nodes roots, Node *index, double rows, Node *lane, Node *condition) {
  Graph *graph = emitter->graph;
  Node *ahead = int_offset(graph, index, divide_up(ROWS_AHEAD, larger(1, (int64_t)rows)));
  emit_row_prefetches(emitter, roots, index,
                      make_binary(graph, OP_MIN, ahead, int_offset(graph, index->high, -1)), lane, condition);
}

void look_ahead_of_terms(Emitter *emitter, Nodes terms, Node *index, bool has_lanes) {
  const Kernel *kernel = emitter->kernel;
  Nodes outer = kernel->indices;
  if (!has_vectors(emitter) || !outer.count) return;
  if (kernel->kind == KERNEL_REDUCE && has_lanes)
    emit_look_ahead(emitter, terms, outer.items[outer.count - 1], 1, index, NULL);
  if (kernel->kind != KERNEL_MAP || !kernel->has_lanes) return;
  // A short reducer would be over before its rows arrive, so it asks for those of the next element.
  double length = index_size(emitter->graph, index);
  Node *element = NULL, *lane = outer.items[outer.count - 1];
  FOR_EACH (other, outer) {
    if (*other != lane && looks_up(emitter->context, terms, *other)) element = *other;
  }
  bool is_short = has_known_range(index) && length <= BLOCK_TERMS && element;
  emit_look_ahead(emitter, terms, is_short ? element : index, is_short ? length : 1, lane, NULL);
}
