// A product along diagonals is read from the plain product of its operands, which a tile can take:
//
//   sum[e](q[i,e] * r[j - i + n, e])   becomes   plain[i,p] = sum[e](q[i,e] * r[p,e]);   plain[i, j - i + n]
//
// If that is too large, the sum stays in its place as a pick, for the scheduler to store a slab at a time.
#include <math.h>
#include <stdlib.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "ir/prove.h"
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

static Node *make_pick(Graph *graph, Node *index, Node *product, Node *place) {
  Node *term = make_ifelse(graph, BINARY(index, EQ, place), product, make_real(graph, 0));
  return make_reducer(graph, OP_SUM, index, term, NULL);
}

bool is_pick(Graph *graph, Node *node) {
  const Node *term = node->op == OP_SUM && node->type == TYPE_REAL ? node->args[ARG_BODY] : node;
  if (term == node || term->op != OP_IFELSE || term->args[0]->op != OP_EQ || !is_constant(term->args[2], 0) ||
      !is_constant(node->args[ARG_LOW], 0) || !node->args[ARG_HIGH]->known ||
      node->args[ARG_HIGH]->value.integer < LEAST_SIDE)
    return false;
  Node *index = canonical_index(graph, node->tag), *place = term->args[0]->args[1];
  return term->args[0]->args[0] == index && !depends_on(place, index) && !place->has_load;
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
  // Where the subscript leaves its axis, a guard in the terms decides what the sum is.
  int64_t extent = read->tensor->shape[axis];
  Interval span = proves_in_range(graph, subscript, make_int(graph, extent), (Nodes){0})
                      ? (Interval){0}
                      : interval_of(graph, subscript);
  double first = fmin(span.least, 0), end = fmax(span.most + 1, (double)extent);
  if (!(end - first <= MOST_WASTE * (double)extent)) return NULL;
  Node *column = counting(graph, "p", (int64_t)(end - first));
  subscript = int_offset(graph, subscript, -(int64_t)first);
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
      elements > MOST_WASTE * indices_size(graph, sum->free))
    return NULL;
  if (elements * dtype_size(algebra->real) > algebra->room)
    return make_pick(graph, column, with_safe_reads(graph, plain, column), subscript);
  plain = with_safe_reads(graph, substitute(graph, plain, old.items, axes.items, old.count), column);
  Node *stored =
      substitute(graph, define_once(algebra, "plain", axes, plain, plain), axes.items, old.items, old.count);
  return substitute_one(graph, stored, column, subscript);
}

static Node *unskewed(Algebra *algebra, Node *sum) {
  Graph *graph = algebra->graph;
  Node *bounds = BINARY(sum->args[ARG_LOW], LT, sum->args[ARG_HIGH]);
  double depth = term_count(graph, sum);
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

// Two sums with one result for each lag, as in the gradient of a filter. Either may be that of the plain
// product.
static Node *unskewed_nest(Algebra *algebra, Node *nest) {
  Graph *graph = algebra->graph;
  Node *indices[2], *term = open_reducer(graph, open_reducer(graph, nest, &indices[0]), &indices[1]);
  if (depends_on(BINARY(indices[1]->low, LT, indices[1]->high), indices[0])) return nest;
  for (int inner = 0; inner < 2; inner++) {
    Node *sum = make_reducer(graph, OP_SUM, indices[inner], term, NULL), *stored = unskewed(algebra, sum);
    if (stored != sum) return make_reducer(graph, OP_SUM, indices[!inner], stored, NULL);
  }
  return nest;
}

static Node *with_plain_products(Rewriter *rewriter, Node *node) {
  if (!node->nesting) return node;
  if (node->op != OP_SUM || node->type != TYPE_REAL) return rewrite_arguments(rewriter, node);
  // With more results, a sum directly inside another is part of one product, as in a convolution.
  if (node->args[ARG_BODY]->op == OP_SUM && node->nesting == 2)
    return node->free.count == 1 ? unskewed_nest(rewriter->state, node) : node;
  node = node->args[ARG_BODY]->nesting ? rewrite_arguments(rewriter, node) : unskewed(rewriter->state, node);
  return node->op == OP_SUM && !is_pick(rewriter->graph, node) ? as_band_product(rewriter->graph, node) : node;
}

Node *straighten_products(Algebra *algebra, Node *node) {
  return rewrite_with(algebra->graph, node, with_plain_products, algebra);
}
