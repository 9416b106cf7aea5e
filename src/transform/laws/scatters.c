// Terms that go to one target are summed before they are scattered. The gradient of a layer on looked-up rows
//
//   g[at[n], c] += e[n,o] * w[c,o]   for all n, c and o   becomes   g[at[n], c] += sum[o](e[n,o] * w[c,o])
//
// which is a matrix product, and one addition for each of its elements. So are the terms of two statements, as
// in the gradient of a row that is looked up in two places.
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { MOST_PASSED = 8, MAX_JOINED_DEPTH = 32 };

static bool moves_the_target(const Statement *statement, const Node *index) {
  FOR_EACH (subscript, statement->subscripts) {
    if (depends_on(*subscript, index)) return true;
  }
  return statement->condition && depends_on(statement->condition, index);
}

static bool shapes_the_targets(const Statement *statement, const Node *index) {
  FOR_EACH (other, statement->indices) {
    if (depends_on((*other)->low, index) || depends_on((*other)->high, index)) return true;
  }
  return moves_the_target(statement, index);
}

// In g[at[j]] += f(i,j) for j <= i, a mask takes the place of the range. Then i can become a sum, whose range
// the mask turns into.
static Statement with_masked_range(Graph *graph, Statement statement, Node *index) {
  Node *bounds = BINARY(index->low, LT, index->high), *zero = make_int(graph, 0);
  bool frees_a_loop = false;
  FOR_EACH (outer, bounds->free) {
    frees_a_loop |= !moves_the_target(&statement, *outer);
  }
  if (!frees_a_loop || bounds->has_load || !statement.value->nesting || !moves_the_target(&statement, index))
    return statement;
  Node *all = BINARY(load_at(graph, statement.tensor, statement.subscripts), ADD, statement.value);
  Node *box =
      box_of(graph, index, statement.condition ? make_ifelse(graph, statement.condition, all, zero) : all);
  if (!box) return statement;
  Node *counts = make_is_in_range(graph, index, index);
  statement.value = make_ifelse(graph, counts, statement.value, cast(graph, zero, statement.value->type));
  Rewriter rewriter = {.graph = graph};
  map_put(graph->context, &rewriter.done, index, box);
  Nodes indices = {0};
  FOR_EACH (old, statement.indices) {
    PUSH(graph->context, indices, *old == index ? box : rewrite_index(&rewriter, *old));
  }
  statement.indices = (Nodes){0};
  statement = rewrite_statement(&rewriter, &statement);
  statement.indices = indices;
  return statement;
}

Statement sum_before_scattering(Graph *graph, Statement statement) {
  if (statement.tensor->scan.number || statement.accumulates != ADDS) return statement;
  for (int i = 0; i < statement.indices.count; i++)
    statement = with_masked_range(graph, statement, statement.indices.items[i]);
  Nodes loops = statement.indices;
  for (int i = loops.count - 1; i >= 0; i--) {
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
