#include "schedule/analysis/pair_match.h"

#include <math.h>

#include "ir/digits.h"
#include "schedule/analysis/work.h"
#include "transform/lower.h"

enum { MAX_OPERANDS = 4, LEAST_LONG_SIDE = 128, LEAST_NARROW_SIDE = 5 };
enum { LEAST_TILED_TERMS = 4, LEAST_TILED_WORK = 1 << 24 };
// A read that is the same across the tile costs little either way.
static const double BROADCAST_VOTE = 0.01;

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
  double votes = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && !(*node)->tensor->run && depends_on(*node, depth))
      votes += (contiguity(graph, *node, depth) - contiguity(graph, *node, across)) *
               (depends_on(*node, across) ? 1 : BROADCAST_VOTE);
  }
  return votes >= 0;
}

static bool has_tiled_fold(const Node *reducer) {
  Op op = reducer->op;
  return (op == OP_SUM || op == OP_MINIMUM || op == OP_MAXIMUM) && reducer->type == TYPE_REAL &&
         !reducer->args[ARG_BODY]->nesting;
}

bool is_tiled_reducer(const Node *reducer) {
  return has_tiled_fold(reducer) && reducer->args[ARG_LOW]->known && reducer->args[ARG_HIGH]->known;
}

bool find_box(Graph *graph, PairTile *pair, Node *term) {
  Node *depth = pair->depth, *bounds = make_binary(graph, OP_LT, depth->low, depth->high);
  pair->is_bounded = !bounds->known;
  pair->box = pair->is_bounded ? box_for(graph, depth, term, term->nesting ? TO_NEST : TO_TILE) : depth;
  return pair->box && !depends_on(bounds, pair->column) && !bounds->nesting &&
         !can_fault(graph->context, just(graph->context, bounds));
}

bool match_operands(Graph *graph, Node *reducer, PairTile *pair) {
  for (int side = 0; side < SIDES; side++) pair->operands[side] = (Operands){0};
  pair->reducer = reducer;
  pair->term = extract_operands(graph, pair, open_reducer(graph, reducer, &pair->depth));
  bool fits = pair->term != NULL;
  for (int side = LEFT; side <= RIGHT; side++) {
    Operands *operands = &pair->operands[side];
    Node *line = side == LEFT ? pair->row : pair->column;
    fits &= any_depends_on(operands->values, line);
    operands->contiguous_in_depth = is_contiguous_in_depth(graph, operands->values, pair->depth, line);
  }
  return fits;
}

bool match_pair(Graph *graph, Node *reducer, Node *row, Node *column, PairTile *pair) {
  *pair = (PairTile){.row = row, .column = column};
  if (!match_operands(graph, reducer, pair) ||
      !find_box(graph, pair, reducer_body_at(graph, reducer, pair->depth)))
    return false;
  pair->longest = known_size(pair->box);
  return true;
}

bool suits_a_tile(double rows, double columns, bool may_be_narrow) {
  double shorter = fmin(rows, columns);
  bool is_filled = (shorter >= MAX_UNROLLED / 2.0 ? rows * columns : fmax(rows, columns)) >= LEAST_LONG_SIDE;
  return shorter > MAX_UNROLLED || (may_be_narrow && shorter > 1 && is_filled);
}

static bool is_grouped(Graph *graph, Node *reducer) {
  Nodes nodes = nodes_under(graph->context, reducer->args[ARG_BODY]);
  FOR_EACH (item, nodes) {
    const Node *node = *item;
    bool is_digit = node->op == OP_DIGIT || (node->op == OP_LOAD && node->tensor->run);
    if (is_digit && node->args[0] == canonical_index(graph, reducer->tag)) return true;
  }
  return false;
}

// Whether it is a long sum of products that reads a matrix with this side. With few columns, a map would read
// one of their operands for each product.
static bool multiplies_a_matrix(Graph *graph, Node *reducer, const Node *side) {
  Node *term = reducer->args[ARG_BODY];
  if (reducer->op != OP_SUM || !is_tiled_reducer(reducer) || !op_multiplies(term->op) ||
      term_count(graph, reducer) <= MAX_UNROLLED / 2.0)
    return false;
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && (*read)->type == TYPE_REAL && depends_on(*read, side) &&
        depends_on(*read, canonical_index(graph, reducer->tag)))
      return true;
  }
  return false;
}

bool is_short_product(Graph *graph, Node *node) {
  if (node->op != OP_SUM || !is_tiled_reducer(node) || !op_multiplies(node->args[ARG_BODY]->op)) return false;
  double terms = term_count(graph, node);
  if (terms < LEAST_TILED_TERMS || terms > MAX_UNROLLED ||
      terms * indices_size(graph, node->free) < LEAST_TILED_WORK)
    return false;
  Node *index, *term = open_reducer(graph, ungrouped(graph, node).node, &index), **factors = term->args;
  return depends_on(factors[0], index) && depends_on(factors[1], index) &&
         shorter_side(graph, term) >= (term->op == OP_CHAIN ? MAX_UNROLLED : 2 * MAX_UNROLLED);
}

bool find_pair(Graph *graph, Nodes indices, Node *reducer, PairTile *best) {
  if (!has_tiled_fold(reducer)) return false;
  bool has_grouped_depth = is_grouped(graph, reducer);
  double largest = 0;
  for (int i = 0; i < indices.count; i++) {
    for (int j = i + 1; j < indices.count; j++) {
      Node *row = indices.items[i], *column = indices.items[j];
      if (!has_known_range(row) || !has_known_range(column)) continue;
      bool may_be_narrow =
          has_grouped_depth ||
          (smaller(known_size(row), known_size(column)) >= LEAST_NARROW_SIDE &&
           multiplies_a_matrix(graph, reducer, known_size(row) > known_size(column) ? row : column));
      if (!suits_a_tile((double)known_size(row), (double)known_size(column), may_be_narrow)) continue;
      double size = (double)known_size(row) * (double)known_size(column);
      PairTile pair;
      if (size < largest ||
          (!match_pair(graph, reducer, row, column, &pair) && !match_pair(graph, reducer, column, row, &pair)))
        continue;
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

bool is_product_of_operands(const PairTile *pair) {
  return op_multiplies(pair->term->op) && joins_operands(pair->term, pair->term->op) &&
         pair->operands[LEFT].values.count == 1 && pair->operands[RIGHT].values.count == 1;
}

bool sums_products(const PairTile *pair) { return pair->reducer->op == OP_SUM && is_product_of_operands(pair); }

bool is_only_operand(const PairTile *pair, int side, const Node *node) {
  Nodes variables = pair->operands[side].variables;
  return variables.count == 1 && node == variables.items[0];
}

const Node *weighted_part(const PairTile *pair, const Node *term) {
  for (int weight = 0; weight < 2 && (term->op == OP_MUL || term->op == OP_CHAIN); weight++)
    if (is_only_operand(pair, LEFT, term->args[weight])) return term->args[!weight];
  return NULL;
}

int difference_sign(const PairTile *pair, const Node *term) {
  const Node *part = weighted_part(pair, term);
  for (int fixed = 0; fixed < 2 && part && part->op == OP_SUB; fixed++)
    if (is_only_operand(pair, FIXED, part->args[fixed]) && is_only_operand(pair, RIGHT, part->args[!fixed]))
      return fixed ? -1 : 1;
  return 0;
}

Bilinear bilinear_form(const PairTile *pair) {
  const Node *term = pair->term;
  if (!is_long_sum_of_two(pair)) return NOT_BILINEAR;
  if (term->op == OP_MUL && term->args[0] == term->args[1])
    return joins_operands(term->args[0], OP_SUB) ? BILINEAR_SQUARES : NOT_BILINEAR;
  return sums_products(pair) ? BILINEAR_PRODUCT : NOT_BILINEAR;
}

bool sums_differences(const PairTile *pair) {
  return is_long_sum_of_two(pair) && pair->term->op == OP_ABS && joins_operands(pair->term->args[0], OP_SUB);
}
