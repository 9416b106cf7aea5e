// An index that a product reads as a quotient and a remainder is two indices, along which its reads are plain:
//
//   sum[p](x[div(p, 49), p % 49] * w[p])    becomes    sum[q, r < 49](x[q, r] * w[49 * q + r])
#include "ir/linear.h"
#include "transform/laws/laws.h"

// The constant that the index is divided by, if its range is a multiple of that; else 0.
static int64_t radix_of(Graph *graph, Node *node, const Node *index) {
  if (!has_known_range(index) || !is_constant(index->low, 0) || index->high->is_capacity) return 0;
  Nodes nodes = nodes_under(graph->context, node);
  FOR_EACH (item, nodes) {
    Node **args = (*item)->args;
    if ((*item)->op != OP_MOD || args[0] != index || args[1]->op != OP_CONSTANT || args[1]->type != TYPE_INT)
      continue;
    int64_t radix = args[1]->value.integer;
    if (radix > 1 && radix < known_size(index) && known_size(index) % radix == 0 &&
        nodes_find(&nodes, make_binary(graph, OP_FLOOR_DIV, args[0], args[1])) >= 0)
      return radix;
  }
  return 0;
}

// Gives the value of the index in terms of its digits.
static Node *make_digits(Graph *graph, const Node *index, int64_t radix, Node *digits[2]) {
  digits[0] = make_index(graph, index->name, index->low, make_parameter(graph, known_size(index) / radix));
  digits[1] = make_index(graph, index->name, index->low, make_int(graph, radix));
  return int_combine(graph, digits[1], radix, digits[0]);
}

static Node *with_split_sums(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index, *digits[2];
  if (!merges_with_itself(node->op)) return node;
  Node *term = open_reducer(graph, node, &index);
  int64_t radix = radix_of(graph, term, index);
  if (!radix) return node;
  term = in_linear_form(graph, substitute_one(graph, term, index, make_digits(graph, index, radix, digits)));
  return make_reducer(graph, node->op, digits[0], make_reducer(graph, node->op, digits[1], term, NULL), NULL);
}

Statement split_into_digits(Graph *graph, Statement statement) {
  Context *context = graph->context;
  statement.value = rewrite_with(graph, statement.value, with_split_sums, NULL);
  Nodes indices = {0};
  Rewriter rewriter = {.graph = graph};
  for (int i = 0; i < statement.indices.count; i++) {
    Node *index = statement.indices.items[i], *digits[2];
    int64_t radix = statement.indices.count < RICCI_MAX_RANK / 2 ? radix_of(graph, statement.value, index) : 0;
    if (radix) map_put(context, &rewriter.done, index, make_digits(graph, index, radix, digits));
    indices = radix ? nodes_joined(context, indices, (Nodes){digits, 2, 2})
                    : nodes_with(context, indices, rewrite_index(&rewriter, index));
  }
  statement.indices = (Nodes){0};
  statement = rewrite_statement(&rewriter, &statement);
  statement.indices = indices;
  statement.value = in_linear_form(graph, statement.value);
  return statement;
}
