#include "schedule/pair_match.h"

#include "schedule/work.h"
#include "transform/lower.h"

enum { MAX_OPERANDS = 4 };

typedef struct {
  PairTile *pair;
  bool fits;
} Extraction;

static Node *operand_variable(Rewriter *rewriter, Node *node, Operands *operands) {
  Extraction *extraction = rewriter->state;
  Graph *graph = rewriter->graph;
  int position = nodes_add(graph->context, &operands->values, cast(graph, node, TYPE_REAL));
  if (position == operands->variables.count)
    PUSH(graph->context, operands->variables, make_variable(graph, "operand", TYPE_REAL));
  extraction->fits &= node->type != TYPE_INT && operands->values.count <= MAX_OPERANDS;
  return cast(graph, operands->variables.items[position], node->type);
}

// Replaces each largest part of the term that lacks one of the three indices.
static Node *with_operands(Rewriter *rewriter, Node *node) {
  Extraction *extraction = rewriter->state;
  PairTile *pair = extraction->pair;
  bool row = depends_on(node, pair->row), column = depends_on(node, pair->column),
       depth = depends_on(node, pair->depth);
  if (!row && !column && !depth) return node;
  if (!row || !column || !depth)
    return operand_variable(rewriter, node, &pair->operands[!depth ? FIXED : column ? RIGHT : LEFT]);
  extraction->fits &= node->op != OP_LOAD && node->type != TYPE_INT;
  return extraction->fits ? rewrite_arguments(rewriter, node) : node;
}

Node *extract_operands(Graph *graph, PairTile *pair, Node *term) {
  Extraction extraction = {pair, true};
  Node *extracted = rewrite_with(graph, term, with_operands, &extraction);
  return extraction.fits ? extracted : NULL;
}

Nodes operand_variables(Context *context, const PairTile *pair) {
  Nodes variables = {0};
  for (int side = 0; side < SIDES; side++) {
    FOR_EACH (variable, pair->operands[side].variables) {
      PUSH(context, variables, *variable);
    }
  }
  return variables;
}

static bool any_depends_on(Nodes nodes, const Node *index) {
  FOR_EACH (node, nodes) {
    if (depends_on(*node, index)) return true;
  }
  return false;
}

static bool is_contiguous_in_depth(Graph *graph, Nodes values, const Node *depth, const Node *across) {
  Nodes nodes = outer_nodes(graph->context, values);
  int votes = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD)
      votes += (step_along(graph, *node, depth) == 1) - (step_along(graph, *node, across) == 1);
  }
  return votes >= 0;
}

bool is_tiled_reducer(const Node *reducer) {
  Op op = reducer->op;
  return (op == OP_SUM || op == OP_MINIMUM || op == OP_MAXIMUM) && reducer->type == TYPE_REAL &&
         !reducer->args[ARG_BODY]->nesting && reducer->args[ARG_LOW]->known && reducer->args[ARG_HIGH]->known;
}

bool match_pair(Graph *graph, Node *reducer, Node *row, Node *column, PairTile *pair) {
  *pair = (PairTile){.row = row, .column = column, .reducer = reducer};
  pair->term = extract_operands(graph, pair, open_reducer(graph, reducer, &pair->depth));
  pair->longest = (int64_t)index_size(graph, pair->depth);
  bool fits = pair->term != NULL;
  for (int side = LEFT; side <= RIGHT; side++) {
    Operands *operands = &pair->operands[side];
    fits &= any_depends_on(operands->values, side == LEFT ? row : column);
    operands->contiguous_in_depth =
        is_contiguous_in_depth(graph, operands->values, pair->depth, side == LEFT ? row : column);
  }
  return fits;
}

bool find_pair(Graph *graph, Nodes indices, Node *reducer, PairTile *best) {
  if (!is_tiled_reducer(reducer)) return false;
  double largest = 0;
  for (int i = 0; i < indices.count; i++) {
    for (int j = i + 1; j < indices.count; j++) {
      Node *row = indices.items[i], *column = indices.items[j];
      if (!has_known_range(row) || !has_known_range(column) ||
          smaller(known_size(row), known_size(column)) <= MAX_UNROLLED)
        continue;
      double size = (double)known_size(row) * (double)known_size(column);
      PairTile pair;
      if (size < largest || !match_pair(graph, reducer, row, column, &pair)) continue;
      largest = size;
      *best = pair;
    }
  }
  return best->row != NULL;
}

static bool is_long_sum_of_two(const PairTile *pair) {
  return pair->longest >= LEAST_BILINEAR_DEPTH && pair->reducer->op == OP_SUM &&
         !pair->operands[FIXED].values.count &&
         pair->operands[LEFT].values.count + pair->operands[RIGHT].values.count == 2;
}

static bool joins_operands(const Node *node, Op op) {
  return node->op == op && node->args[0]->op == OP_VARIABLE && node->args[1]->op == OP_VARIABLE;
}

Bilinear bilinear_form(const PairTile *pair) {
  const Node *term = pair->term;
  if (!is_long_sum_of_two(pair)) return NOT_BILINEAR;
  if (term->op == OP_MUL && term->args[0] == term->args[1])
    return joins_operands(term->args[0], OP_SUB) ? BILINEAR_SQUARES : NOT_BILINEAR;
  return joins_operands(term, OP_MUL) || joins_operands(term, OP_CHAIN) ? BILINEAR_PRODUCT : NOT_BILINEAR;
}

bool sums_differences(const PairTile *pair) {
  return is_long_sum_of_two(pair) && pair->term->op == OP_ABS && joins_operands(pair->term->args[0], OP_SUB);
}
