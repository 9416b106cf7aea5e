// Reducers over no terms, over equal terms, and over parts.
#include <math.h>

#include "ir/linear.h"
#include "transform/lower.h"

Node *empty_reduction(Graph *graph, Op op, Type type) {
  if (op_gives_position(op)) return make_int(graph, -1);
  if (op == OP_SUM || op == OP_PROD) return cast(graph, make_int(graph, op == OP_PROD), type);
  bool least = op == OP_MINIMUM || op == OP_SMALLEST;
  return type == TYPE_REAL ? make_real(graph, least ? INFINITY : -INFINITY)
                           : make_int(graph, least ? INT64_MAX : INT64_MIN);
}

Node *simplest_reduction(Graph *graph, Op op, Type type, Node *index, Node *body, Node *rank) {
  Node *low = index->low, *high = index->high;
  if (low->known && high->known && number_real(low->value) >= number_real(high->value))
    return empty_reduction(graph, op, type);
  // The elements of ragged rows are counted once those are packed.
  bool counts = op == OP_SUM && body->type == TYPE_INT && body->known && high->type == TYPE_INT &&
                low->type == TYPE_INT && high->op != OP_ROW_SIZE;
  return counts ? make_binary(graph, OP_MUL, range_length(graph, low, high), body)
                : make_reducer(graph, op, index, body, rank);
}

Node *reversed_key(Graph *graph, Node *key) {
  return key->type == TYPE_REAL ? make_unary(graph, OP_NEG, key)
                                : make_binary(graph, OP_SUB, make_int(graph, -1), key);
}

Node *join_parts(Graph *graph, Op op, Node *part, Node *(*store_part)(Op, void *), void *state) {
  Node *result = store_part(op, state);
  if (!op_gives_position(op)) return make_reducer(graph, op, part, result, NULL);
  Node *best = store_part(op == OP_ARGMIN ? OP_MINIMUM : OP_MAXIMUM, state);
  return substitute_one(graph, result, part, make_reducer(graph, op, part, best, NULL));
}
