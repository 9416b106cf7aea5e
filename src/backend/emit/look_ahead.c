// A CPU cannot guess which row an index from the data will pick, so it is told some steps ahead.
#include <stdlib.h>

#include "backend/emit/emitter.h"
#include "ir/linear.h"
#include "schedule/analysis/work.h"

enum { MOST_LINES = 16, LINE_BYTES = 64 };
// An addition takes so little time that this many lines have to be on their way.
enum { LINES_AHEAD = 128, MAX_TARGET_WORK = 96 };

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

int additions_ahead(const Emitter *emitter, const Node *lane) {
  int64_t bytes =
      has_known_range(lane) ? known_size(lane) * dtype_size(emitter->kernel->stores.items->tensor->dtype) : 0;
  return (int)larger(ROWS_AHEAD, LINES_AHEAD / (1 + divide_up(bytes, LINE_BYTES)) / 2);
}

// Whether the index picks among more lines than the near caches hold, by subscripts that cost little.
static bool picks_far_elements(Graph *graph, Node *access, const Node *index) {
  if (access->op != OP_LOAD || access->nesting || tensor_bytes(access->tensor) < LEAST_FAR_BYTES) return false;
  double lines = 1;
  for (int axis = 0; axis < access->count; axis++)
    if (looks_up(graph->context, just(graph->context, access->args[axis]), index))
      lines *= (double)access->tensor->shape[axis];
  return lines * LINE_BYTES >= LEAST_FAR_BYTES && expression_work(graph, access) <= MAX_TARGET_WORK;
}

Node *index_of_far_targets(const Emitter *emitter) {
  const Kernel *kernel = emitter->kernel;
  if (!has_vectors(emitter) || !kernel->collides) return NULL;
  const Statement *store = kernel->stores.items;
  Node *target = load_at(emitter->graph, store->tensor, store->subscripts), *found = NULL;
  FOR_EACH (index, kernel->serial) {
    if (found && (depends_on((*index)->low, found) || depends_on((*index)->high, found))) return NULL;
    if (index_size(emitter->graph, *index) > 4 * LINES_AHEAD &&
        picks_far_elements(emitter->graph, target, *index))
      found = *index;
  }
  return found;
}

void emit_element_prefetches(Emitter *emitter, Node *index, Node *position) {
  Graph *graph = emitter->graph;
  Node *ahead = BINARY(int_offset(graph, position, LINES_AHEAD), MIN, int_offset(graph, index->high, -1));
  Nodes nodes = outer_nodes(emitter->context, kernel_roots(graph, emitter->kernel));
  FOR_EACH (access, nodes) {
    if (!picks_far_elements(graph, *access, index)) continue;
    Node *later = row_start(graph, *access, index, ahead, index, ahead);
    emit_line(emitter, "__builtin_prefetch(%s + %s, 0, 2);", tensor_field(emitter, later->tensor),
              emit_value(emitter, element_offset(emitter, later)));
  }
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
