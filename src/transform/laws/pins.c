// A tensor has one value. Where a result rests on two evaluations of one element agreeing, they are pinned:
// every kernel then computes them by the same instructions, and takes no quicker form.
//
//   z[i,j] <= smallest[l](z[i,l], 4)    the sums in z are added term by term, in order
//   exp(t - logsumexp[j](t))            t stays as it is written, and the distances in it are not expanded
//
// The second also holds between a forward and a backward pass, which are pinned alike. So that this costs no
// division for each term, t is multiplied by the reciprocal of a number that divides it.
#include "transform/laws/laws.h"

// A shorter distance is written out, in the same way everywhere.
enum { LEAST_TILED_DEPTH = 17 };
// One thread would take too long over so many terms of a sum with few results.
enum { LEAST_UNPINNED_TERMS = 1 << 14 };
// The same for a sum whose results each have a row of their own to read, so that no tile helps.
enum { LEAST_UNPINNED_ROW = 1 << 8, MOST_UNPINNED_ROWS = 1 << 18 };

typedef struct {
  Graph *graph;
  double room;            // bytes left for sums that are stored instead
  Map definitions;        // statements, by tensor
  Map sums;               // for a node, the kinds of sums that its value comes from
  Map compared, measured; // kinds of sums
  Map seen, repeated;     // kinds of sums that stand at least once, and twice
  Statement *statement;   // at hand
  Map exponents;          // the tensors that are parts of pinned exponents
} Pinner;

static bool is_innermost_sum(const Node *node) {
  return node->op == OP_SUM && node->type == TYPE_REAL && !node->args[ARG_BODY]->nesting;
}

// Sums are of one kind if they do the same to the same tensors, wherever they read them.
static Node *kind_of(Graph *graph, Node *sum) {
  Nodes nodes = nodes_under(graph->context, sum->args[ARG_BODY]);
  uint64_t kind = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->type == TYPE_REAL) kind = 31 * kind + (*node)->op + (uintptr_t)(*node)->tensor;
  }
  return make_int(graph, (int64_t)kind);
}

static Nodes sums_behind(Pinner *pinner, Node *node) {
  enum { MOST_KINDS = 8 };
  Context *context = pinner->graph->context;
  Nodes *kinds = map_get(&pinner->sums, node);
  if (kinds) return *kinds;
  kinds = NEW(context, Nodes, 1);
  map_put(context, &pinner->sums, node, kinds);
  const Statement *definition = node->op == OP_LOAD ? map_get(&pinner->definitions, node->tensor) : NULL;
  if (definition) return *kinds = sums_behind(pinner, definition->value);
  if (is_innermost_sum(node)) return *kinds = just(context, node);
  for (int i = 0; node->type == TYPE_REAL && node->op != OP_LOAD && i < node->count; i++) {
    Nodes own = sums_behind(pinner, node->args[i]);
    for (int n = 0; n < own.count && kinds->count < MOST_KINDS; n++) nodes_add(context, kinds, own.items[n]);
  }
  return *kinds;
}

static bool is_distance(const Node *sum) {
  const Node *term = sum->args[ARG_BODY], *high = sum->args[ARG_HIGH];
  bool is_size = term->op == OP_ABS || (term->op == OP_MUL && term->args[0] == term->args[1]);
  return is_size && term->args[0]->op == OP_SUB && (!high->known || high->value.integer >= LEAST_TILED_DEPTH);
}

static bool is_logsumexp(const Pinner *pinner, Node *node) {
  const Statement *definition = node->op == OP_LOAD ? map_get(&pinner->definitions, node->tensor) : NULL;
  return without_guard(node) != node || (definition ? definition->value : node)->op == OP_LOGSUMEXP;
}

// The argument of the node that is an exponent to pin; -1 if there is none.
static int pinned_argument(const Pinner *pinner, const Node *node) {
  if (node->op == OP_LOGSUMEXP) return node->args[ARG_BODY]->op == OP_LOGSUMEXP ? -1 : ARG_BODY;
  return node->op == OP_SUB && is_logsumexp(pinner, node->args[1]) ? 0 : -1;
}

static void note_sensitive(Pinner *pinner, const Node *node) {
  Graph *graph = pinner->graph;
  int argument = pinned_argument(pinner, node);
  bool compares = operations[node->op].binding == BINDS_COMPARE && node->args[0] != node->args[1];
  Nodes sums =
      argument >= 0 || compares ? sums_behind(pinner, node->args[compares ? 0 : argument]) : (Nodes){0};
  Nodes others = compares ? sums_behind(pinner, node->args[1]) : (Nodes){0};
  FOR_EACH (sum, sums) {
    if (!compares && is_distance(*sum)) map_visit(graph->context, &pinner->measured, kind_of(graph, *sum));
    FOR_EACH (other, others) {
      if (kind_of(graph, *sum) == kind_of(graph, *other))
        map_visit(graph->context, &pinner->compared, kind_of(graph, *sum));
    }
  }
}

static Node *with_reciprocals(Rewriter *rewriter, Node *original) {
  Pinner *pinner = rewriter->state;
  Graph *graph = rewriter->graph;
  Op op = original->op;
  if (op == OP_LOAD) map_visit(graph->context, &pinner->exponents, original->tensor);
  if (original->type != TYPE_REAL || !original->free.count ||
      (op != OP_ADD && op != OP_SUB && op != OP_NEG && op != OP_MUL && op != OP_DIV && op != OP_IFELSE))
    return original;
  Node *node = rewrite_arguments(rewriter, original);
  if (op != OP_DIV || node->args[1]->free.count) return node;
  return make_binary(graph, OP_MUL, node->args[0],
                     make_binary(graph, OP_DIV, make_real(graph, 1), node->args[1]));
}

static Node *pinned_exponent(Pinner *pinner, Node *exponent) {
  return make_unary(pinner->graph, OP_PINNED, rewrite_with(pinner->graph, exponent, with_reciprocals, pinner));
}

static bool reads_own_rows(Graph *graph, Node *sum) {
  Node *index, *term = open_reducer(graph, sum, &index);
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && !has_index_apart(term, *read)) return true;
  }
  return false;
}

// Any other reducer, or a comparison, may take the terms inside it more than once.
static bool only_adds_up(Context *context, Node *value) {
  Nodes nodes = nodes_under(context, value);
  FOR_EACH (item, nodes) {
    const Node *node = *item;
    if (node->nesting && (op_is_reducer(node->op) ? node->op != OP_SUM : node->type == TYPE_BOOL)) return false;
  }
  return true;
}

// A long sum that stands only once, and is stored, has one value in whatever order it is added.
static bool is_stored_instead(Pinner *pinner, Node *sum, const Node *kind) {
  Graph *graph = pinner->graph;
  Statement *statement = pinner->statement;
  double terms = term_count(graph, sum);
  double results = indices_size(graph, statement->indices);
  if (results * sizeof(double) > pinner->room || statement->accumulates || map_get(&pinner->repeated, kind))
    return false;
  bool is_slow = (terms >= LEAST_UNPINNED_TERMS && results <= terms) ||
                 (terms >= LEAST_UNPINNED_ROW && results <= MOST_UNPINNED_ROWS && reads_own_rows(graph, sum));
  if (!is_slow || (statement->value->nesting > 1 && !only_adds_up(graph->context, statement->value)))
    return false;
  pinner->room -= results * sizeof(double);
  return statement->tensor->stays_stored = true;
}

static Node *pinned(Rewriter *rewriter, Node *original) {
  Pinner *pinner = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *kind = is_innermost_sum(original) ? kind_of(graph, original) : NULL,
       *node = rewrite_arguments(rewriter, original);
  int argument = pinned_argument(pinner, original);
  bool is_pinned = kind && (map_get(&pinner->compared, kind) || map_get(&pinner->measured, kind)) &&
                   !is_stored_instead(pinner, original, kind);
  if (argument < 0 && !is_pinned) return node;
  if (node->op == OP_SUB)
    return make_binary(graph, OP_SUB, pinned_exponent(pinner, node->args[0]), node->args[1]);
  Node *index, *term = open_reducer(graph, node, &index);
  return make_reducer(graph, node->op, index,
                      is_pinned ? make_unary(graph, OP_PINNED, term) : pinned_exponent(pinner, term), NULL);
}

Statements pin_sensitive_values(Algebra *algebra, Statements statements) {
  Graph *graph = algebra->graph;
  Pinner pinner = {.graph = graph, .room = algebra->room};
  Statements result = {0};
  bool has_exponents = false;
  FOR_EACH (statement, statements) {
    Nodes nodes = statement->tensor->scan.number ? (Nodes){0} : statement_nodes(graph->context, statement);
    FOR_EACH (node, nodes) {
      note_sensitive(&pinner, *node);
      Node *kind = is_innermost_sum(*node) ? kind_of(graph, *node) : NULL;
      if (kind && !map_visit(graph->context, &pinner.seen, kind))
        map_visit(graph->context, &pinner.repeated, kind);
      has_exponents |= pinned_argument(&pinner, *node) >= 0;
    }
    // In this order, no search goes further back than one statement.
    if (nodes.count && !statement->accumulates) sums_behind(&pinner, statement->value);
    if (nodes.count && !statement->accumulates)
      map_put(graph->context, &pinner.definitions, statement->tensor, statement);
    PUSH(graph->context, result, *statement);
  }
  for (int i = result.count - 1; i >= 0 && (has_exponents || pinner.compared.count); i--) {
    Statement *statement = pinner.statement = &result.items[i];
    if (statement->tensor->scan.number) continue;
    *statement = rewrite_statement(&(Rewriter){graph, pinned, &pinner, {0}}, statement);
    if (map_get(&pinner.exponents, statement->tensor))
      statement->value = rewrite_with(graph, statement->value, with_reciprocals, &pinner);
  }
  return result;
}
