// A logsumexp as a pair: its largest term, and the logarithm of the rest.
//
//   x - logsumexp[j](t)   becomes   (x - peak) - log(sum[j](exp(t - peak)))   with peak = max[j](t)
//
// In one number the rest is lost beside a large peak, and four equal scores of -1e9 would each get the
// weight 1.
#include <math.h>

#include "transform/laws/laws.h"

// The terms of a logsumexp over pairs of points in so few dimensions are never stored.
enum { MAX_UNSTORED_DEPTH = 16 };

typedef struct {
  Node *peak, *rest;
} Pair;

// The pair of a logsumexp, in terms of its subscripts.
typedef struct {
  Nodes subscripts;
  Pair pair;
} Named;

typedef struct {
  Algebra *algebra;
  Map named;      // by tensor, or by the reducer itself
  Map subtracted; // tensors
} Splitter;

bool shares_its_terms(Graph *graph, Node *reducer) {
  Nodes bounding = BINARY(reducer->args[ARG_LOW], LT, reducer->args[ARG_HIGH])->free;
  FOR_EACH (outer, bounding) {
    if (!depends_on(reducer->args[ARG_BODY], *outer)) return true;
  }
  return false;
}

// A second pass would compute the terms of a running logsumexp, or of pairs in few dimensions, all over again.
static bool is_worth_splitting(Graph *graph, Node *node) {
  if (node->op != OP_LOGSUMEXP || shares_its_terms(graph, node)) return false;
  Node *index, *term = open_reducer(graph, node, &index);
  if (term->op == OP_LOGSUMEXP) return is_worth_splitting(graph, term);
  Nodes parts = nodes_under(graph->context, term);
  FOR_EACH (part, parts) {
    const Node *inner = *part;
    if (inner->op == OP_SUM && inner->free.count == 2 && inner->args[ARG_HIGH]->known &&
        inner->args[ARG_HIGH]->value.integer <= MAX_UNSTORED_DEPTH)
      return false;
  }
  return true;
}

// The nest of logsumexps under another reducer. With a peak, each term is measured from it.
static Node *reduced_by(Graph *graph, Node *node, Op op, Node *peak) {
  if (node->op != OP_LOGSUMEXP)
    return peak ? make_unary(graph, OP_EXP, make_binary(graph, OP_SUB, node, peak)) : node;
  Node *index, *term = open_reducer(graph, node, &index);
  return make_reducer(graph, op, index, reduced_by(graph, term, op, peak), NULL);
}

static Node *finite_peak(Graph *graph, Node *node) {
  Node *largest = reduced_by(graph, node, OP_MAXIMUM, NULL);
  Node *is_finite = make_is_finite(graph, largest);
  return make_ifelse(graph, is_finite, largest, make_real(graph, 0));
}

static Node *known_finite(Node *read) {
  read->tensor->is_finite = true;
  return read;
}

static Node *rest_under(Graph *graph, Node *node, Node *peak) {
  return make_unary(graph, OP_LOG, reduced_by(graph, node, OP_SUM, peak));
}

static bool can_be_stored(const Algebra *algebra, Node *node) {
  FOR_EACH (index, node->free) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0)) return false;
  }
  return node->free.count <= RICCI_MAX_RANK && 32 * indices_size(algebra->graph, node->free) <= algebra->room &&
         !can_fault(algebra->graph->context, just(algebra->graph->context, node));
}

static Pair pair_at(Graph *graph, const Named *named, Node *const *subscripts) {
  Nodes own = named->subscripts;
  return (Pair){substitute(graph, named->pair.peak, own.items, subscripts, own.count),
                substitute(graph, named->pair.rest, own.items, subscripts, own.count)};
}

static Node *with_pairs(Rewriter *rewriter, Node *original) {
  Splitter *splitter = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *node = rewrite_arguments(rewriter, original);
  if (node->op != OP_SUB) return node;
  Node *total = without_guard(node->args[1]);
  const Named *named = total->op == OP_LOAD ? map_get(&splitter->named, total->tensor) : NULL;
  Pair pair;
  if (named) {
    pair = pair_at(graph, named, total->args);
  } else if (is_worth_splitting(graph, total)) {
    Nodes indices = indices_in_order(graph->context, total);
    bool is_dense = can_be_stored(splitter->algebra, total);
    Node *key = is_dense ? closed_over(graph, total, indices, indices) : NULL;
    Named *known = key ? map_get(&splitter->named, key) : NULL;
    if (!known) {
      known = NEW(graph->context, Named, 1);
      Node *peak = finite_peak(graph, total);
      if (is_dense) peak = known_finite(name_over(splitter->algebra, "peak", total->free, peak));
      Node *rest = rest_under(graph, total, peak);
      *known =
          (Named){indices, {peak, is_dense ? name_over(splitter->algebra, "rest", total->free, rest) : rest}};
      if (key) map_put(graph->context, &splitter->named, key, known);
    }
    pair = pair_at(graph, known, indices.items);
  } else {
    return node;
  }
  if (total != node->args[1])
    pair.rest = make_ifelse(graph, make_binary(graph, OP_EQ, pair.rest, make_real(graph, -INFINITY)),
                            make_real(graph, 0), pair.rest);
  return make_binary(graph, OP_SUB, make_binary(graph, OP_SUB, node->args[0], pair.peak), pair.rest);
}

static Node *stored_like(Algebra *algebra, const char *name, const Statement *model, Node *value) {
  Nodes extents = {model->tensor->extents, model->tensor->rank, 0};
  Statement definition = {.indices = model->indices, .subscripts = model->subscripts, .value = value};
  return load_at(algebra->graph, define_intermediate(algebra, name, extents, definition), model->subscripts);
}

static Statements without_unread(Context *context, Statements statements, const Map *candidates) {
  Map read = {0};
  Statements kept = {0};
  FOR_EACH (statement, statements) {
    Nodes nodes = statement_nodes(context, statement);
    FOR_EACH (node, nodes) {
      if ((*node)->op == OP_LOAD) map_visit(context, &read, (*node)->tensor);
    }
  }
  FOR_EACH (statement, statements) {
    const Tensor *tensor = statement->tensor;
    if (!map_get(candidates, tensor) || tensor->output >= 0 || map_get(&read, tensor))
      PUSH(context, kept, *statement);
  }
  return kept;
}

Statements split_peaks(Algebra *algebra, Statements statements) {
  Graph *graph = algebra->graph;
  Splitter splitter = {.algebra = algebra};
  bool has_logsumexp = false;
  FOR_EACH (statement, statements) {
    Nodes nodes = statement_nodes(graph->context, statement);
    FOR_EACH (node, nodes) {
      has_logsumexp |= (*node)->op == OP_LOGSUMEXP;
      Node *total = (*node)->op == OP_SUB ? without_guard((*node)->args[1]) : NULL;
      if (total && total->op == OP_LOAD) map_visit(graph->context, &splitter.subtracted, total->tensor);
    }
  }
  if (!has_logsumexp) return statements;
  algebra->statements = (Statements){0};
  FOR_EACH (original, statements) {
    Statement statement = *original;
    Tensor *tensor = statement.tensor;
    if (!tensor->scan.number) rewrite_roots(graph, &statement, with_pairs, &splitter);
    if (map_get(&splitter.subtracted, tensor) && !tensor->scan.number && !tensor->is_accumulated &&
        is_worth_splitting(graph, statement.value)) {
      Named *named = NEW(graph->context, Named, 1);
      Node *peak = known_finite(stored_like(algebra, "peak", &statement, finite_peak(graph, statement.value)));
      Node *rest = stored_like(algebra, "rest", &statement, rest_under(graph, statement.value, peak));
      *named = (Named){statement.subscripts, {peak, rest}};
      map_put(graph->context, &splitter.named, tensor, named);
      statement.value = make_binary(graph, OP_ADD, peak, rest);
    }
    PUSH(graph->context, algebra->statements, statement);
  }
  return without_unread(graph->context, algebra->statements, &splitter.named);
}
