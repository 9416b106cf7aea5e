#include "ir/scan.h"

#include "ir/linear.h"

bool next_block(Statements statements, Statements *block) {
  int first = block->count ? (int)(block->items - statements.items) + block->count : 0, end = first + 1;
  if (first == statements.count) return false;
  int number = statements.items[first].tensor->scan.number;
  while (number && end < statements.count && statements.items[end].tensor->scan.number == number) end++;
  *block = (Statements){statements.items + first, end - first, end - first};
  return true;
}

Node *has_previous_step(Graph *graph, Node *time, bool is_reverse) {
  return is_reverse ? make_binary(graph, OP_LT, int_offset(graph, time, 1), time->high)
                    : make_binary(graph, OP_LE, make_int(graph, 0), int_offset(graph, time, -1));
}

// NULL unless the subscript is an index plus a constant.
static Node *shifted_index(Graph *graph, Node *subscript, int64_t *shift) {
  Linear sum = linear_of(graph, subscript);
  *shift = sum.constant;
  Node *index = sum.terms.count == 1 && sum.terms.items[0].factor == 1 ? sum.terms.items[0].atom : NULL;
  return index && index->op == OP_INDEX && index->high ? index : NULL;
}

Node *has_step_of(Graph *graph, const Node *read) {
  bool is_reverse = read->tensor->scan.is_reverse;
  Node *exists = NULL, *outer = NULL, *outer_place = NULL;
  for (int axis = 0; axis < read->count; axis++) {
    if (!is_scanned_axis(read->tensor, axis)) continue;
    int64_t shift;
    Node *place = read->args[axis], *index = shifted_index(graph, place, &shift);
    if (!index || (is_reverse ? shift < 0 : shift > 0)) return NULL;
    // The range of one index may depend on the other.
    Node *high = outer ? substitute_one(graph, index->high, outer, outer_place) : index->high;
    Node *own = is_reverse ? make_binary(graph, OP_LT, place, high)
                           : make_binary(graph, OP_LE, make_int(graph, 0), place);
    if (shift || (is_reverse && high != index->high))
      exists = exists ? make_binary(graph, OP_AND, exists, own) : own;
    outer = index;
    outer_place = place;
  }
  return exists;
}

Node *earlier_step_in(Graph *graph, Node *node) {
  if (node->op != OP_IFELSE || node->args[1]->op != OP_LOAD) return NULL;
  Node *read = node->args[1], *here[RICCI_MAX_RANK];
  if (node->args[0] != has_step_of(graph, read)) return NULL;
  for (int axis = 0; axis < read->count; axis++) {
    here[axis] = read->args[axis];
    if (!is_scanned_axis(read->tensor, axis)) continue;
    here[axis] = shifted_index(graph, here[axis], &(int64_t){0});
    if (!here[axis] || here[axis]->high != tensor_extent_at(graph, read->tensor, axis, here)) return NULL;
  }
  return read;
}

bool is_any_value(const Program *program, const Node *node) {
  return (node->op == OP_REAL ? node->args[0] : node) == program->any_value;
}

void note_targets(Context *context, const Statement *statement, Map *tensors) {
  map_visit(context, tensors, statement->tensor);
  if (statement->tensor->last_step) map_visit(context, tensors, statement->tensor->last_step);
}
