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

// A tensor that is defined as a logsumexp.
typedef struct {
  Nodes subscripts;
  Pair pair;
} Named;

typedef struct {
  Algebra *algebra;
  Map named, pairs; // by tensor, and by reducer
  Map subtracted;   // tensors
} Splitter;

// A second pass would compute the terms of a running logsumexp, or of pairs in few dimensions, all over again.
static bool is_worth_splitting(Graph *graph, Node *node) {
  if (node->op != OP_LOGSUMEXP) return false;
  Node *index, *term = open_reducer(graph, node, &index);
  Nodes bounding = make_binary(graph, OP_LT, index->low, index->high)->free;
  FOR_EACH (outer, bounding) {
    if (!depends_on(term, *outer)) return false;
  }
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
  Node *is_finite = make_binary(graph, OP_LT, make_unary(graph, OP_ABS, largest), make_real(graph, INFINITY));
  return make_ifelse(graph, is_finite, largest, make_real(graph, 0));
}

static Node *rest_under(Graph *graph, Node *node, Node *peak) {
  return make_unary(graph, OP_LOG, reduced_by(graph, node, OP_SUM, peak));
}

// A derivative puts 0 in place of a logsumexp of -inf.
static Node *unguarded(Node *node) {
  bool is_guard = node->op == OP_IFELSE && node->args[0]->op == OP_EQ &&
                  node->args[0]->args[0] == node->args[2] && is_constant(node->args[0]->args[1], -INFINITY) &&
                  is_constant(node->args[1], 0);
  return is_guard ? node->args[2] : node;
}

static Node *stored_if_dense(Algebra *algebra, const char *name, Nodes indices, Node *value) {
  Nodes extents = {0};
  FOR_EACH (index, indices) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0)) return value;
    PUSH(algebra->graph->context, extents, (*index)->high);
  }
  if (indices.count > RICCI_MAX_RANK || 32 * indices_size(algebra->graph, indices) > algebra->room ||
      can_fault(algebra->graph->context, just(algebra->graph->context, value)))
    return value;
  Statement definition = {.indices = indices, .subscripts = indices, .value = value};
  return load_at(algebra->graph, define_intermediate(algebra, name, extents, definition), indices);
}

static Node *with_pairs(Rewriter *rewriter, Node *original) {
  Splitter *splitter = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *node = rewrite_arguments(rewriter, original);
  if (node->op != OP_SUB) return node;
  Node *total = unguarded(node->args[1]);
  const Named *named = total->op == OP_LOAD ? map_get(&splitter->named, total->tensor) : NULL;
  Pair pair;
  if (named) {
    pair = (Pair){substitute(graph, named->pair.peak, named->subscripts.items, total->args, total->count),
                  substitute(graph, named->pair.rest, named->subscripts.items, total->args, total->count)};
  } else if (is_worth_splitting(graph, total)) {
    Pair *known = map_get(&splitter->pairs, total);
    if (!known) {
      known = NEW(graph->context, Pair, 1);
      known->peak = stored_if_dense(splitter->algebra, "peak", total->free, finite_peak(graph, total));
      known->rest =
          stored_if_dense(splitter->algebra, "rest", total->free, rest_under(graph, total, known->peak));
      map_put(graph->context, &splitter->pairs, total, known);
    }
    pair = *known;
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
    Nodes nodes = nodes_under(graph->context, statement->value);
    FOR_EACH (node, nodes) {
      has_logsumexp |= (*node)->op == OP_LOGSUMEXP;
      Node *total = (*node)->op == OP_SUB ? unguarded((*node)->args[1]) : NULL;
      if (total && total->op == OP_LOAD) map_visit(graph->context, &splitter.subtracted, total->tensor);
    }
  }
  if (!has_logsumexp) return statements;
  algebra->statements = (Statements){0};
  FOR_EACH (original, statements) {
    Statement statement = *original;
    Tensor *tensor = statement.tensor;
    if (!tensor->scan.number) statement.value = rewrite_with(graph, statement.value, with_pairs, &splitter);
    if (map_get(&splitter.subtracted, tensor) && !tensor->scan.number && !tensor->is_accumulated &&
        is_worth_splitting(graph, statement.value)) {
      Named *named = NEW(graph->context, Named, 1);
      Node *peak = stored_like(algebra, "peak", &statement, finite_peak(graph, statement.value));
      Node *rest = stored_like(algebra, "rest", &statement, rest_under(graph, statement.value, peak));
      *named = (Named){statement.subscripts, {peak, rest}};
      map_put(graph->context, &splitter.named, tensor, named);
      statement.value = make_binary(graph, OP_ADD, peak, rest);
    }
    PUSH(graph->context, algebra->statements, statement);
  }
  return without_unread(graph->context, algebra->statements, &splitter.named);
}
