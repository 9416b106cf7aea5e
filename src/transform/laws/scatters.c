// Terms that go to one target are summed before they are scattered. The gradient of a layer on looked-up rows
//
//   g[at[n], c] += e[n,o] * w[c,o]   for all n, c and o   becomes   g[at[n], c] += sum[o](e[n,o] * w[c,o])
//
// which is a matrix product, and one addition for each of its elements.
#include "transform/laws/laws.h"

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
  if (statement.value->nesting || statement.tensor->scan.number) return statement;
  Nodes loops = statement.indices;
  for (int i = loops.count - 1; i >= 0 && statement.accumulates == ADDS; i--) {
    Node *index = loops.items[i];
    if (!has_known_range(index) || shapes_the_targets(&statement, index)) continue;
    statement.value = make_reducer(graph, OP_SUM, index, statement.value, NULL);
    statement.indices = nodes_without(graph->context, statement.indices, index);
  }
  return statement;
}
