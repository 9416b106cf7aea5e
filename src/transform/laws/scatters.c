// Terms that go to one target are summed before they are scattered. The gradient of a layer on looked-up rows
//
//   g[at[n], c] += e[n,o] * w[c,o]   for all n, c and o   becomes   g[at[n], c] += sum[o](e[n,o] * w[c,o])
//
// which is a matrix product, and one addition for each of its elements. So are the terms of two statements, as
// in the gradient of a row that is looked up in two places.
#include "transform/laws/laws.h"

enum { MOST_PASSED = 8, MAX_JOINED_DEPTH = 32 };

static bool shapes_the_targets(const Statement *statement, const Node *index) {
  FOR_EACH (subscript, statement->subscripts) {
    if (depends_on(*subscript, index)) return true;
  }
  FOR_EACH (other, statement->indices) {
    if (depends_on((*other)->low, index) || depends_on((*other)->high, index)) return true;
  }
  return statement->condition && depends_on(statement->condition, index);
}

Statement sum_before_scattering(Graph *graph, Statement statement) {
  if (statement.tensor->scan.number) return statement;
  Nodes loops = statement.indices;
  for (int i = loops.count - 1; i >= 0 && statement.accumulates == ADDS; i--) {
    Node *index = loops.items[i];
    if (shapes_the_targets(&statement, index)) continue;
    statement.value = make_reducer(graph, OP_SUM, index, statement.value, NULL);
    statement.indices = nodes_without(graph->context, statement.indices, index);
  }
  return statement;
}

// Other loops become sums, which a sum of two values would hide.
static bool scatters_each_term(const Statement *statement) {
  FOR_EACH (index, statement->indices) {
    if (!shapes_the_targets(statement, *index)) return false;
  }
  return statement->accumulates == ADDS && statement->value->type == TYPE_REAL && !statement->value->nesting &&
         !statement->tensor->scan.number && are_dense(statement->indices);
}

// The value of `later` in the loops of `earlier`, or NULL if its targets are others.
static Node *at_same_targets(Graph *graph, const Statement *earlier, const Statement *later) {
  if (!scatters_each_term(earlier) || earlier->indices.count != later->indices.count) return NULL;
  Rewriter renamer = {.graph = graph};
  for (int i = 0; i < later->indices.count; i++) {
    if (known_size(later->indices.items[i]) != known_size(earlier->indices.items[i])) return NULL;
    map_put(graph->context, &renamer.done, later->indices.items[i], earlier->indices.items[i]);
  }
  for (int axis = 0; axis < later->subscripts.count; axis++)
    if (rewrite(&renamer, later->subscripts.items[axis]) != earlier->subscripts.items[axis]) return NULL;
  return rewrite(&renamer, later->condition) == earlier->condition ? rewrite(&renamer, later->value) : NULL;
}

Statements join_scatters(Graph *graph, Statements statements) {
  Statements joined = {0};
  FOR_EACH (statement, statements) {
    Node *value = NULL;
    int least = scatters_each_term(statement) ? (int)larger(0, joined.count - MOST_PASSED) : joined.count;
    for (int at = joined.count - 1; at >= least && !value; at--) {
      Statement *earlier = &joined.items[at];
      if (earlier->tensor != statement->tensor || earlier->accumulates != ADDS) break;
      value = earlier->value->depth < MAX_JOINED_DEPTH ? at_same_targets(graph, earlier, statement) : NULL;
      if (value) earlier->value = BINARY(earlier->value, ADD, value);
    }
    if (!value) PUSH(graph->context, joined, *statement);
  }
  return joined;
}
