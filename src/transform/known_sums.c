// An exponential is its own slope. So with o[i,d] = sum[j](exp(s[i,j] - z[i]) * v[j,d]),
//
//   grad_z[i] = -sum[d,j](grad_o[i,d] * v[j,d] * exp(s[i,j] - z[i]))
//
// becomes
//
//   grad_z[i] = -sum[d](grad_o[i,d] * o[i,d])
//
// which spares attention a pass over all pairs. A sum that stands alone is left as it is: it costs little, and
// its terms cancel exactly against those of a sharp softmax.
#include "transform/known_sums.h"

#include "transform/algebra.h"

typedef struct {
  Statements sums; // the definitions of the known ones
  int depth;       // of reducers around the node at hand
} Search;

// The factors of the term of a nest of sums, whose indices it appends.
static Nodes open_nest(Graph *graph, Node *nest, Nodes *indices) {
  for (Node *index; nest->op == OP_SUM;) {
    nest = open_reducer(graph, nest, &index);
    PUSH(graph->context, *indices, index);
  }
  return factors_of(graph->context, nest);
}

// The same at these indices. None if the nest has other ranges.
static Nodes factors_at(Graph *graph, Node *nest, Nodes indices) {
  FOR_EACH (index, indices) {
    if (nest->op != OP_SUM || nest->args[ARG_LOW] != (*index)->low || nest->args[ARG_HIGH] != (*index)->high)
      return (Nodes){0};
    nest = reducer_body_at(graph, nest, *index);
  }
  return factors_of(graph->context, nest);
}

bool sums_exponentials(Graph *graph, Node *node) {
  if (node->op != OP_SUM) return false;
  Nodes factors = open_nest(graph, node, &(Nodes){0});
  FOR_EACH (factor, factors) {
    if ((*factor)->op == OP_EXP) return true;
  }
  return false;
}

static bool are_the_same(Context *context, Nodes a, Nodes b) {
  b = nodes_without(context, b, NULL);
  FOR_EACH (node, a) {
    int at = nodes_find(&b, *node);
    if (at < 0) return false;
    b.items[at] = b.items[--b.count];
  }
  return a.count && !b.count;
}

// The cotangent among the factors tells which element of the known sum it could be.
static Node *as_known(Graph *graph, Node *sum, const Statement *known) {
  Nodes indices = {0}, factors = open_nest(graph, sum, &indices);
  Node *cotangent = factors.count ? factors.items[0] : NULL;
  if (!cotangent || cotangent->op != OP_LOAD || has_any_of(cotangent, indices) ||
      cotangent->count != known->indices.count)
    return NULL;
  for (int axis = 0; axis < cotangent->count; axis++) {
    const Node *own = cotangent->args[axis], *theirs = known->indices.items[axis];
    if (own->op != OP_INDEX || own->low != theirs->low ||
        own->high != substitute(graph, theirs->high, known->indices.items, cotangent->args, axis))
      return NULL;
  }
  Node *other = substitute(graph, known->value, known->indices.items, cotangent->args, cotangent->count);
  if (!are_the_same(graph->context, (Nodes){factors.items + 1, factors.count - 1, 0},
                    factors_at(graph, other, indices)))
    return NULL;
  return BINARY(cotangent, CHAIN, make_load(graph, known->tensor, cotangent->args, cotangent->count));
}

static Node *with_known_sums(Rewriter *rewriter, Node *node) {
  Search *search = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!node->nesting) return node;
  if (!op_is_reducer(node->op)) return rewrite_arguments(rewriter, node);
  FOR_EACH (known, search->sums) {
    Node *read = node->op == OP_SUM && search->depth ? as_known(graph, node, known) : NULL;
    if (read) return read;
  }
  Node *index, *term = open_reducer(graph, node, &index);
  search->depth++;
  Node *changed = rewrite(rewriter, term);
  search->depth--;
  return changed == term ? node : make_reducer(graph, node->op, index, changed, reducer_rank(node));
}

void read_known_sums(Program *derivative, Names known) {
  Graph *graph = derivative->graph;
  Search search = {0};
  FOR_EACH (statement, derivative->statements) {
    Tensor *tensor = statement->tensor;
    if (tensor->scan.number) continue;
    if (names_find(&known, tensor->name) < 0) {
      if (search.sums.count) rewrite_roots(graph, statement, with_known_sums, &search);
    } else if (!tensor->is_accumulated) {
      PUSH(graph->context, search.sums, *statement);
    }
  }
}
