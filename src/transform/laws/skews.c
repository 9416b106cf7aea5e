// A product along diagonals is read from the plain product of its operands, which a tile can take:
//
//   sum[e](q[i,e] * r[j - i + n, e])   becomes   plain[i,p] = sum[e](q[i,e] * r[p,e]);   plain[i, j - i + n]
#include <stdlib.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// A tile is so much quicker that it may compute several times the terms that are needed.
enum { LEAST_SIDE = 32, LEAST_DEPTH = 16, LEAST_TERMS = 1 << 20, MOST_WASTE = 4 };

static bool reads_both(Context *context, Node *node, const Node *first, const Node *second) {
  Nodes nodes = nodes_under(context, node);
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && depends_on(*read, first) && depends_on(*read, second)) return true;
  }
  return false;
}

// Takes the subscript's axis in place of the index `lag`. NULL unless that makes a product with `row`.
static Node *from_plain_product(Algebra *algebra, Node *sum, const Node *read, int axis, Node *lag, Node *row) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Node *place = read->args[axis], *subscript = place->op == OP_CHECKED ? place->args[0] : place;
  Linear form = linear_of(graph, subscript);
  int64_t factor;
  if (!linear_factor(&form, lag, &factor) || llabs(factor) != 1 || index_size(graph, lag) < LEAST_SIDE ||
      index_size(graph, row) < LEAST_SIDE)
    return NULL;
  Node *column = counting(graph, "p", read->tensor->shape[axis]);
  Node *solution = int_combine(graph, lag, factor, int_subtract(graph, column, subscript));
  Node *plain = within_ranges(graph, substitute_one(graph, sum, lag, solution));
  if (!depends_on(plain, row) || reads_both(context, plain, row, column)) return NULL;
  Nodes old = plain->free, axes = {0};
  FOR_EACH (index, old) {
    PUSH(context, axes, are_dense(just(context, *index)) ? *index : box_of(graph, *index, plain));
    if (!axes.items[axes.count - 1]) return NULL;
  }
  double elements = indices_size(graph, axes);
  if (!are_dense(axes) || axes.count >= RICCI_MAX_RANK ||
      elements > MOST_WASTE * indices_size(graph, sum->free) ||
      elements * dtype_size(algebra->real) > algebra->room)
    return NULL;
  plain = with_safe_reads(graph, substitute(graph, plain, old.items, axes.items, old.count), column);
  Node *stored =
      substitute(graph, define_once(algebra, "plain", axes, plain, plain), axes.items, old.items, old.count);
  return substitute_one(graph, stored, column, place);
}

static Node *unskewed(Algebra *algebra, Node *sum) {
  Graph *graph = algebra->graph;
  Node *bounds = BINARY(sum->args[ARG_LOW], LT, sum->args[ARG_HIGH]);
  double depth = range_size(graph, sum->args[ARG_LOW], sum->args[ARG_HIGH]);
  if (!bounds->known || depth < LEAST_DEPTH || depth * indices_size(graph, sum->free) < LEAST_TERMS ||
      can_fault(graph->context, just(graph->context, sum)))
    return sum;
  Nodes nodes = nodes_under(graph->context, sum);
  FOR_EACH (item, nodes) {
    const Node *read = *item;
    for (int at = 0; read->op == OP_LOAD && !read->tensor->rows && at < 2 * read->count; at++) {
      const Node *place = read->args[at / 2];
      if (place->free.count != 2 || place->has_load || has_index_apart(place, sum)) continue;
      Node *stored = from_plain_product(algebra, sum, read, at / 2, place->free.items[at % 2],
                                        place->free.items[1 - at % 2]);
      if (stored) return stored;
    }
  }
  return sum;
}

static Node *with_plain_products(Rewriter *rewriter, Node *node) {
  if (!node->nesting) return node;
  if (node->op != OP_SUM || node->type != TYPE_REAL) return rewrite_arguments(rewriter, node);
  if (!node->args[ARG_BODY]->nesting) return unskewed(rewriter->state, node);
  // A sum directly inside another is part of one product, as in a convolution.
  bool is_nest = node->args[ARG_BODY]->op == OP_SUM && node->nesting == 2;
  return is_nest ? node : rewrite_arguments(rewriter, node);
}

Node *straighten_products(Algebra *algebra, Node *node) {
  return rewrite_with(algebra->graph, node, with_plain_products, algebra);
}
