// A reducer over each row keeps one thread busy for as long as the longest row takes. Its pieces are a ragged
// tensor themselves, so packing balances them like any other.

#include "ir/linear.h"
#include "transform/derivation.h"
#include "transform/lower.h"
#include "transform/rows.h"

enum { PIECE_TERMS = 512, LONG_ROW = 8 * PIECE_TERMS, MAX_RESULTS_OF_A_ROW = 4096 };

typedef struct {
  Program *program;
  Statements statements;
} Splitter;

// The indices of the result for a piece: those that pick the row, and after the piece's own all the others.
static bool find_axes(Context *context, Node *reducer, Nodes *picking, Nodes *others) {
  *picking = indices_needed(context, (Nodes){&reducer->args[ARG_HIGH], 1, 1});
  double results = 1;
  FOR_EACH (item, reducer->free) {
    Node *index = *item;
    if (!is_constant(index->low, 0)) return false;
    if (nodes_find(picking, index) >= 0) continue;
    // With a reducer for each element of a row, as in attention, there are enough of them already.
    if (!index->high->known) return false;
    results *= number_real(index->high->value);
    PUSH(context, *others, index);
  }
  return picking->count && picking->items[0]->high->known && results <= MAX_RESULTS_OF_A_ROW &&
         picking->count + others->count < RICCI_MAX_RANK;
}

typedef struct {
  Splitter *splitter;
  Nodes axes;
  Node *index, *term;
} Pieces;

static Node *store_pieces(Op op, void *state) {
  const Pieces *pieces = state;
  Program *program = pieces->splitter->program;
  Statement definition = define_apart(program, "pieces", pieces->axes,
                                      make_reducer(program->graph, op, pieces->index, pieces->term, NULL));
  PUSH(program->graph->context, pieces->splitter->statements, definition);
  return load_at(program->graph, definition.tensor, pieces->axes);
}

static Node *in_pieces(Rewriter *rewriter, Node *reducer, Nodes axes, Nodes others) {
  Graph *graph = rewriter->graph;
  Node *zero = make_int(graph, 0), *size = make_int(graph, PIECE_TERMS);
  Node *length = range_length(graph, zero, reducer->args[ARG_HIGH]);
  Node *piece = make_index(graph, "piece", zero,
                           make_binary(graph, OP_FLOOR_DIV, int_offset(graph, length, PIECE_TERMS - 1), size));
  Node *first = make_binary(graph, OP_MUL, piece, size);
  Node *index =
      make_index(graph, reducer->name, first,
                 make_binary(graph, OP_MIN, reducer->args[ARG_HIGH], int_offset(graph, first, PIECE_TERMS)));
  PUSH(graph->context, axes, piece);
  FOR_EACH (other, others) {
    PUSH(graph->context, axes, *other);
  }
  Pieces pieces = {rewriter->state, axes, index, reducer_body_at(graph, reducer, index)};
  Node *joined = join_parts(graph, reducer->op == OP_MEAN ? OP_SUM : reducer->op, piece, store_pieces, &pieces);
  if (reducer->op == OP_MEAN) return make_binary(graph, OP_DIV, joined, length);
  if (!op_gives_position(reducer->op)) return joined;
  return make_ifelse(graph, make_binary(graph, OP_LT, zero, length), joined, make_int(graph, -1));
}

// Whether packing will join the reducer with one directly inside it, into one over all elements.
static bool covers_all_rows(Graph *graph, Node *reducer) {
  Nodes indices = {0};
  for (Node *inner = reducer, *index; inner->op == reducer->op && merges_with_itself(inner->op);) {
    inner = open_reducer(graph, inner, &index);
    if (index->high->op == OP_ROW_SIZE && nodes_find(&indices, index->high->args[0]) >= 0) return true;
    PUSH(graph->context, indices, index);
  }
  return false;
}

static Node *split(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  // The reads in a branch need not be in bounds outside it.
  if (!node->nesting || is_choice(node)) return node;
  if (!op_is_reducer(node->op)) return rewrite_arguments(rewriter, node);
  if (covers_all_rows(graph, node)) return node;
  Node *low = node->args[ARG_LOW], *high = node->args[ARG_HIGH];
  if (low->known && high->known)
    return number_real(low->value) < number_real(high->value) ? rewrite_arguments(rewriter, node) : node;
  Nodes picking = {0}, others = {0};
  bool splits = !op_is_ranked(node->op) && is_constant(low, 0) && high->type == TYPE_INT && high->has_load &&
                find_axes(graph->context, node, &picking, &others);
  return splits ? in_pieces(rewriter, node, picking, others) : node;
}

bool has_long_row(const Rows *rows) { return rows && (rows->longest > LONG_ROW || has_long_row(rows->outer)); }

void split_long_rows(Program *program) {
  bool is_needed = false;
  FOR_EACH (input, program->inputs) {
    is_needed |= has_long_row((*input)->rows);
  }
  if (!is_needed) return;
  Splitter splitter = {program, {0}};
  FOR_EACH (statement, program->statements) {
    if (!statement->tensor->scan.number && !statement->accumulates)
      statement->value = rewrite_with(program->graph, statement->value, split, &splitter);
    PUSH(program->graph->context, splitter.statements, *statement);
  }
  program->statements = splitter.statements;
}
