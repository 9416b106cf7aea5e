// An order statistic that has no kernel of its own: one pass over the terms for each rank up to its own.
#include "backend/emit/skeleton.h"
#include "transform/lower.h"

const char *emit_order_statistic(Emitter *emitter, Node *reducer) {
  Graph *graph = emitter->graph;
  Node *index, *term = open_reducer(graph, reducer, &index);
  const char *result = fresh_name(emitter, "v"), *position = fresh_name(emitter, "i");
  Holes holes = {0};
  fill(emitter, &holes, "low", "%s", emit_value(emitter, index->low));
  fill(emitter, &holes, "high", "%s", emit_value(emitter, index->high));
  fill(emitter, &holes, "rank", "%s", emit_value(emitter, reducer_rank(reducer)));
  open_scope(emitter);
  emitter->scope->in_reducer = true;
  bind_leaf(emitter, index, position, false);
  fill(emitter, &holes, "key", "%s", emit_value(emitter, term));
  fill(emitter, &holes, "term", "%s", close_scope(emitter));
  fill(emitter, &holes, "key_type", "%s", type_name(term->type, false));
  fill(emitter, &holes, "order", "%s",
       reducer->op == OP_SMALLEST || reducer->op == OP_ARGSMALLEST ? "RISING" : "FALLING");
  fill(emitter, &holes, "position", "%s", position);
  fill(emitter, &holes, "result", "%s", result);
  fill(emitter, &holes, "found", "%s", op_gives_position(reducer->op) ? "held_at" : "held");
  emit_line(emitter, "%s %s = %s;", type_name(reducer->type, false), result,
            emit_value(emitter, empty_reduction(graph, reducer->op, reducer->type)));
  emit_block(emitter, "", instantiate(emitter->context, "ranked.h", &holes));
  return result;
}
