// A product along diagonals is read from the plain product of its operands, which a tile can take:
//
//   sum[e](q[i,e] * r[j - i + n, e])   becomes   plain[i,p] = sum[e](q[i,e] * r[p,e]);   plain[i, j - i + n]
//
// If that is too large, the sum stays in its place as a pick, for the scheduler to store a slab at a time.
//
// Where the summed index runs along the diagonals, the sum is itself a product, with a band as one operand:
//
//   sum[l < n](w[i,l] * x[i + l, e])   becomes   sum[i <= p < i + n](w[i, p - i] * x[p,e])
#include <stdlib.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// A tile is so much quicker that it may compute several times the terms that are needed.
enum {
  LEAST_SIDE = 32,
  LEAST_DEPTH = 16,
  LEAST_TERMS = 1 << 20,
  MOST_WASTE = 4,
  LEAST_BAND = 96,
  MOST_BANDS = 256
};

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
      elements > MOST_WASTE * indices_size(graph, sum->free))
    return NULL;
  if (elements * dtype_size(algebra->real) > algebra->room)
    return make_pick(graph, column, with_safe_reads(graph, plain, column), place);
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

// The indices that only the node has, taken together.
static double size_apart(Graph *graph, const Node *node, const Node *other) {
  double size = 1;
  FOR_EACH (index, node->free) {
    size *= depends_on(other, *index) ? 1 : index_size(graph, *index);
  }
  return size;
}

bool is_band_product(Graph *graph, Node *term, Node *index) {
  if (!op_multiplies(term->op) || index_size(graph, index) < LEAST_BAND) return false;
  Node *bounds = BINARY(index->low, LT, index->high);
  Interval all = interval_of(graph, index);
  if (bounds->has_load || all.is_capacity || all.least < 0 ||
      !(all.most < MOST_BANDS * index_size(graph, index)))
    return false;
  for (int side = 0; side < 2; side++) {
    const Node *band = term->args[side], *plain = term->args[!side];
    bool has_rows =
        bounds->free.count == 1 && depends_on(band, bounds->free.items[0]) && !has_any_of(plain, bounds->free);
    if (has_rows && !plain->nesting && depends_on(plain, index) &&
        size_apart(graph, plain, band) >= LEAST_SIDE &&
        size_apart(graph, band, plain) == indices_size(graph, bounds->free))
      return indices_size(graph, bounds->free) >= LEAST_SIDE;
  }
  return false;
}

// A tile also reads the band's operand outside the band.
static Node *band_product(Graph *graph, Node *term, Node *index) {
  Node *box = counting(graph, index->name, (int64_t)interval_of(graph, index).most + 1);
  term = with_safe_reads(graph, substitute_one(graph, term, index, box), box);
  return make_reducer(graph, OP_SUM, index, substitute_one(graph, term, box, index), NULL);
}

static Node *as_band(Graph *graph, Node *sum) {
  Node *lag, *term = open_reducer(graph, sum, &lag);
  if (index_size(graph, lag) * indices_size(graph, sum->free) < LEAST_TERMS ||
      can_fault(graph->context, just(graph->context, sum)))
    return sum;
  if (is_band_product(graph, term, lag)) return band_product(graph, term, lag);
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (read, nodes) {
    for (int axis = 0; (*read)->op == OP_LOAD && axis < (*read)->count; axis++) {
      Node *place = (*read)->args[axis];
      Linear form = linear_of(graph, place);
      int64_t factor;
      if (place->has_load || place->free.count != 2 || !linear_factor(&form, lag, &factor) ||
          llabs(factor) != 1)
        continue;
      Node *first = substitute_one(graph, place, lag, factor > 0 ? lag->low : int_offset(graph, lag->high, -1));
      Node *last = substitute_one(graph, place, lag, factor > 0 ? int_offset(graph, lag->high, -1) : lag->low);
      Node *along = make_index(graph, lag->name, in_linear_form(graph, first), int_offset(graph, last, 1));
      Node *moved = in_linear_form(
          graph,
          substitute_one(graph, term, lag, int_combine(graph, lag, factor, int_subtract(graph, along, place))));
      if (is_band_product(graph, moved, along)) return band_product(graph, moved, along);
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
  return node->op == OP_SUM && !is_pick(rewriter->graph, node) ? as_band(rewriter->graph, node) : node;
}

Node *straighten_products(Algebra *algebra, Node *node) {
  return rewrite_with(algebra->graph, node, with_plain_products, algebra);
}
