// A long filter that many rows share is a product with a band, which a tile can take:
//
//   sum[l < n](w[l] * x[i + l, e])   becomes   sum[i <= p < i + n](w[p - i] * x[p,e])
//
// The filter may differ for each i, as in the gradient of a product along diagonals.
#include <stdlib.h>

#include "ir/linear.h"
#include "transform/laws/laws.h"

// Most of a tile would lie outside a narrower band.
enum { LEAST_BAND = 96, MOST_BANDS = 256, LEAST_SIDE = 32, LEAST_TERMS = 1 << 20 };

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
static Node *safe_product(Graph *graph, Node *term, Node *index) {
  Node *box = counting(graph, index->name, (int64_t)interval_of(graph, index).most + 1);
  term = with_safe_reads(graph, substitute_one(graph, term, index, box), box);
  return make_reducer(graph, OP_SUM, index, substitute_one(graph, term, box, index), NULL);
}

Node *as_band_product(Graph *graph, Node *sum) {
  Node *lag, *term = open_reducer(graph, sum, &lag);
  if (index_size(graph, lag) * indices_size(graph, sum->free) < LEAST_TERMS ||
      can_fault(graph->context, just(graph->context, sum)))
    return sum;
  if (is_band_product(graph, term, lag)) return safe_product(graph, term, lag);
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
      if (is_band_product(graph, moved, along)) return safe_product(graph, moved, along);
    }
  }
  return sum;
}
