// An order statistic of a few terms compares all pairs of them, without a branch, so that it is a plain map.
//
//   smallest[k < 3](x[i,k], 1)
//
// becomes the x[i,k] that has exactly one of the other two before it.
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "transform/lower.h"

// Each rank that is wanted takes all the comparisons again.
enum { MOST_WANTED_RANKS = 4, MAX_TERM_NODES = 60 };

bool is_short_rank(Graph *graph, const Node *node) {
  if (!op_is_ranked(node->op)) return false;
  Node *high = node->args[ARG_HIGH], *term = node->args[ARG_BODY];
  return is_constant(node->args[ARG_LOW], 0) && high->known && !high->is_capacity && high->value.integer >= 1 &&
         high->value.integer <= MAX_UNROLLED &&
         indices_size(graph, reducer_rank(node)->free) <= MOST_WANTED_RANKS && !term->nesting &&
         nodes_under(graph->context, term).count <= MAX_TERM_NODES;
}

// Whether the first key goes before the second, though it stands after it. NaN goes last.
static Node *overtakes(Graph *graph, Node *later, Node *earlier) {
  Node *is_less = BINARY(later, LT, earlier);
  if (later->type != TYPE_REAL) return is_less;
  return BINARY(is_less, OR, BINARY(BINARY(earlier, NE, earlier), AND, BINARY(later, EQ, later)));
}

// Each term counts those that go before it. Vectors count in reals much faster than in integers.
static Node *counted_rank(Graph *graph, Node *reducer, int count) {
  Node *terms[MAX_UNROLLED], *keys[MAX_UNROLLED], *ranks[MAX_UNROLLED];
  bool falls = reducer->op == OP_LARGEST || reducer->op == OP_ARGLARGEST,
       gives_position = op_gives_position(reducer->op);
  for (int i = 0; i < count; i++) {
    terms[i] = reducer_body_at(graph, reducer, make_int(graph, i));
    keys[i] = falls ? reversed_key(graph, terms[i]) : terms[i];
    ranks[i] = make_real(graph, i);
    for (int j = 0; j < i; j++) {
      Node *step = cast(graph, overtakes(graph, keys[i], keys[j]), TYPE_REAL);
      ranks[i] = BINARY(ranks[i], SUB, step);
      ranks[j] = BINARY(ranks[j], ADD, step);
    }
  }
  Node *wanted = cast(graph, reducer_rank(reducer), TYPE_REAL);
  Node *result = gives_position ? make_real(graph, -1) : empty_reduction(graph, reducer->op, reducer->type);
  for (int i = 0; i < count; i++)
    result = make_ifelse(graph, BINARY(ranks[i], EQ, wanted),
                         gives_position ? make_real(graph, (double)i) : terms[i], result);
  return cast(graph, result, reducer->type);
}

static Node *counted(Rewriter *rewriter, Node *node) {
  if (!node->nesting) return node;
  if (is_short_rank(rewriter->graph, node))
    return counted_rank(rewriter->graph, node, (int)node->args[ARG_HIGH]->value.integer);
  return op_is_reducer(node->op) ? node : rewrite_arguments(rewriter, node);
}

Node *count_short_ranks(Graph *graph, Node *value) {
  Node *plain = rewrite_with(graph, value, counted, NULL);
  return plain == value ? value : simplify(graph, plain);
}
