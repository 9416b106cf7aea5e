// Running sums whose weights decay with the gap between two places, as in a discounted return, a moving average
// or a Hawkes process:
//
//   y[t] = sum[u <= t](g^(t - u) * x[u])        y[i] = sum[j < i](exp(-rate * (time[i] - time[j])))
//
// The nearest term is taken as written. The others are read from running sums about the second nearest, which
// moments.c makes in linear work. A factor such as t - u, which a derivative brings, takes a higher moment.
//
// The parts of a gap must have one sign, or their weights could overflow where the whole does not. For indices
// that is proved. Times are tested, and those that are out of order get the written sum.
#include <math.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/decay_terms.h"
#include "transform/lower.h"

// A running result costs about as much as so many terms: more if these make a matrix product, as they do where
// many chains have the same weights.
enum { TERMS_OF_RESULT = 48, TERMS_OF_SHARING_RESULT = 192, LEAST_SHARING_CHAINS = 16 };
// Fewer terms take less time than the launches.
enum { LEAST_TERMS = 1 << 16, LEAST_GPU_TERMS = 1 << 28 };

typedef struct {
  DecayReader reader;
  Node *term;
  DecayTerms products;
  int64_t length; // of the range, at its longest
} DecayingSum;

static bool is_rising(const DecayingSum *sum) { return sum->reader.away < 0; }

// The indices of a product's running sums, in the order of what they read.
static Nodes axes_of(const DecayingSum *sum, const DecayTerm *product) {
  const DecayReader *reader = &sum->reader;
  Context *context = reader->graph->context;
  Nodes axes = {0};
  Node *parts[] = {product->own, reader->time, product->weight};
  for (int i = 0; i < 3; i++) {
    Nodes indices = parts[i] ? indices_in_order(context, parts[i]) : (Nodes){0}, added = {0};
    FOR_EACH (index, indices) {
      if ((*index)->op == OP_INDEX && nodes_find(&axes, *index) < 0) PUSH(context, added, *index);
    }
    axes = nodes_joined(context, added, axes);
  }
  return axes;
}

static double terms_of_result(const DecayingSum *sum, const DecayTerm *product, Nodes chains) {
  double sharing = 1;
  FOR_EACH (chain, chains) {
    if (!depends_on(sum->reader.time, *chain) && !(product->weight && depends_on(product->weight, *chain)))
      sharing *= (double)known_size(*chain);
  }
  return sharing >= LEAST_SHARING_CHAINS ? TERMS_OF_SHARING_RESULT : TERMS_OF_RESULT;
}

static bool pays(const Algebra *algebra, const DecayingSum *sum, const Node *reducer) {
  Graph *graph = algebra->graph;
  const DecayReader *reader = &sum->reader;
  double terms = indices_size(graph, reducer->free) * (double)sum->length, cost = 0, bytes = 0;
  bool decays = false;
  FOR_EACH (product, sum->products) {
    Nodes chains = nodes_without(graph->context, axes_of(sum, product), reader->index);
    if (!are_dense(chains) || chains.count >= RICCI_MAX_RANK - 2 || product->rises.count > MAX_MOMENT)
      return false;
    double own = indices_size(graph, chains) * (double)padded_length(sum->length);
    cost += own * terms_of_result(sum, product, chains);
    bytes += own * (2 + product->rises.count) * dtype_size(algebra->real);
    decays |= product->weight != NULL;
  }
  // Without a decay, a difference of data is seldom one of times.
  return (decays || !reader->time_now) && bytes <= algebra->room && terms >= cost &&
         terms >= (algebra->is_for_gpu ? LEAST_GPU_TERMS : LEAST_TERMS);
}

static bool read_sum(const Algebra *algebra, Node *reducer, DecayingSum *sum) {
  Graph *graph = algebra->graph;
  Node *index, *term = open_reducer(graph, reducer, &index);
  Interval range = interval_of(graph, index);
  if (index->low->known == index->high->known || range.is_capacity ||
      !(range.most - range.least >= TERMS_OF_RESULT && range.most - range.least < 0x1p40) ||
      can_fault(graph->context, just(graph->context, term)))
    return false;
  bool rises = index->low->known;
  *sum = (DecayingSum){.term = term, .length = (int64_t)(range.most - range.least) + 1};
  sum->reader =
      (DecayReader){.graph = graph,
                    .index = index,
                    .away = rises ? -1 : 1,
                    .second = rises ? int_offset(graph, index->high, -2) : int_offset(graph, index->low, 1),
                    .distance = make_variable(graph, "distance", TYPE_REAL),
                    .sense = make_variable(graph, "sense", TYPE_REAL)};
  sum->products = read_decay_terms(&sum->reader, term);
  return sum->products.count && sum->reader.time && pays(algebra, sum, reducer);
}

// Positions count from the furthest term.
static Node *index_at(const DecayingSum *sum, Node *position) {
  Graph *graph = sum->reader.graph;
  Node *index = sum->reader.index;
  return is_rising(sum) ? int_combine(graph, index->low, 1, position)
                        : int_subtract(graph, int_offset(graph, index->high, -1), position);
}

// An expression of the index at a position, which may lie outside the range.
static Node *at_position(const DecayingSum *sum, Node *node, Node *position) {
  Graph *graph = sum->reader.graph;
  node = in_linear_form(graph, substitute_one(graph, node, sum->reader.index, index_at(sum, position)));
  FOR_EACH (index, position->free) {
    node = with_safe_reads(graph, node, *index);
  }
  return node;
}

static Nodes with_position(const DecayingSum *sum, Nodes axes, Node *position) {
  axes = nodes_without(sum->reader.graph->context, axes, NULL);
  int axis = nodes_find(&axes, sum->reader.index);
  if (axis >= 0) axes.items[axis] = position;
  return axes;
}

static Node *stored_along(Algebra *algebra, const char *name, Node *value) {
  return define_once(algebra, name, indices_in_order(algebra->graph->context, value), value, value);
}

// 1 if the times never fall towards the nearest term, -1 if they never rise, and else NaN.
static Node *sense_of_times(Algebra *algebra, const DecayingSum *sum) {
  Graph *graph = algebra->graph;
  Node *time = sum->reader.time, *step = counting(graph, "p", sum->length - 1), *zero = make_real(graph, 0);
  Node *rise = BINARY(at_position(sum, time, int_offset(graph, step, 1)), SUB, at_position(sum, time, step));
  Nodes steps = just(graph->context, step);
  Node *rises = BINARY(make_reducer(graph, OP_MINIMUM, step, rise, NULL), GE, zero),
       *falls = BINARY(make_reducer(graph, OP_MAXIMUM, step, rise, NULL), LE, zero);
  Node *sense = make_ifelse(graph, rises, make_real(graph, 1),
                            make_ifelse(graph, falls, make_real(graph, -1), make_real(graph, NAN)));
  return define_once(algebra, "sense", sense->free, sense,
                     make_unary(graph, OP_SIGN, closed_over(graph, rise, steps, steps)));
}

static Moments moments_once(Algebra *algebra, const Decay *decay, Node *term) {
  Graph *graph = algebra->graph;
  Node *weight = decay->weight ? substitute_one(graph, decay->weight, decay->distance,
                                                cast(graph, decay->position, TYPE_REAL))
                               : make_real(graph, 1);
  // A lowered program has no `detach`, so this is the key of no other value.
  Node *key = make_ifelse(graph, cast(graph, decay->time, TYPE_BOOL), term,
                          make_unary(graph, OP_DETACH, make_binary(graph, decay->product, weight, term)));
  key = closed_over(graph, key, decay->axes, decay->axes);
  Moments *known = map_get(&algebra->shared, key), reads = {0};
  if (!known || !known->of[decay->degree]) {
    known = NEW(graph->context, Moments, 1);
    *known = running_moments(algebra, decay, term);
    map_put(graph->context, &algebra->shared, key, known);
  }
  for (int k = 0; k <= decay->degree; k++) reads.of[k] = load_at(graph, known->of[k]->tensor, decay->axes);
  return reads;
}

// The product of the factors that rise, as a polynomial in the distance, with moments in place of its powers.
static Node *with_rises(const DecayingSum *sum, const DecayTerm *product, Moments moments, Node *second) {
  Graph *graph = sum->reader.graph;
  Op op = sum->reader.product;
  for (int left = product->rises.count - 1; left >= 0; left--)
    for (int k = 0; k <= left; k++)
      moments.of[k] =
          BINARY(make_binary(graph, op, at_position(sum, product->rises.items[left], second), moments.of[k]),
                 ADD, make_binary(graph, op, product->gradients.items[left], moments.of[k + 1]));
  return moments.of[0];
}

static Node *read_at(Graph *graph, Node *read, Node *position, Node *place) {
  read = substitute_one(graph, read, position, place);
  FOR_EACH (index, place->free) {
    read = with_safe_reads(graph, read, *index);
  }
  return read;
}

static Node *if_in_range(Graph *graph, Node *position, Node *value) {
  Node *zero = make_int(graph, 0);
  return interval_of(graph, position).least >= 0
             ? value
             : make_ifelse(graph, BINARY(position, GE, zero), value, make_real(graph, 0));
}

static Node *sum_of_product(Algebra *algebra, const DecayingSum *sum, const DecayTerm *product, Node *sense,
                            Node *nearest) {
  Graph *graph = algebra->graph;
  const DecayReader *reader = &sum->reader;
  Node *position = counting(graph, "p", padded_length(sum->length)), *second = int_offset(graph, nearest, -1);
  Decay decay = {.position = position,
                 .axes = with_position(sum, axes_of(sum, product), position),
                 .time = position,
                 .distance = reader->distance,
                 .weight =
                     product->weight ? substitute_one(graph, product->weight, reader->sense, sense) : NULL,
                 .degree = product->rises.count,
                 .product = reader->product};
  Node *term = product->own ? stored_along(algebra, "terms", at_position(sum, product->own, position))
                            : make_real(graph, 1);
  if (reader->time_now)
    decay.time = stored_along(algebra, "times", BINARY(at_position(sum, reader->time, position), MUL, sense));
  Moments moments = moments_once(algebra, &decay, term);
  for (int k = 0; k <= decay.degree; k++) moments.of[k] = read_at(graph, moments.of[k], position, second);
  Node *far =
      optional_product(graph, reader->product, product->far ? at_position(sum, product->far, second) : NULL,
                       with_rises(sum, product, moments, second));
  Node *near = optional_product(graph, reader->product,
                                product->written ? at_position(sum, product->written, nearest) : NULL,
                                read_at(graph, term, position, nearest));
  return BINARY(if_in_range(graph, nearest, near), ADD,
                if_in_range(graph, second, substitute_one(graph, far, reader->sense, sense)));
}

// The written sum stands behind the result, with a range that is empty where the times are in order.
static Node *if_in_order(const DecayingSum *sum, Node *sense, Node *nearest, Node *result) {
  const DecayReader *reader = &sum->reader;
  Graph *graph = reader->graph;
  Node *index = reader->index, *zero = make_real(graph, 0);
  Node *gap = BINARY(reader->time_now, SUB, at_position(sum, reader->time, int_offset(graph, nearest, -1)));
  Node *is_in_order = BINARY(BINARY(sense, MUL, gap), GE, zero);
  Node *rest =
      is_rising(sum)
          ? make_index(graph, index->name, index->low, make_ifelse(graph, is_in_order, index->low, index->high))
          : make_index(graph, index->name, make_ifelse(graph, is_in_order, index->high, index->low),
                       index->high);
  return BINARY(make_ifelse(graph, is_in_order, result, zero), ADD,
                make_reducer(graph, OP_SUM, rest, substitute_one(graph, sum->term, index, rest), NULL));
}

static Node *from_moments(Algebra *algebra, const DecayingSum *sum) {
  Graph *graph = algebra->graph;
  const Node *index = sum->reader.index;
  Node *nearest = int_offset(graph, int_subtract(graph, index->high, index->low), -1), *result = NULL;
  Node *sense = sum->reader.time_now ? sense_of_times(algebra, sum) : make_real(graph, 1);
  FOR_EACH (product, sum->products) {
    result = optional_sum(graph, result, sum_of_product(algebra, sum, product, sense, nearest));
  }
  return simplify(graph, sum->reader.time_now ? if_in_order(sum, sense, nearest, result) : result);
}

// A weight such as g^abs(t - u) makes two sums, which meet at t.
static Node *from_both_sides(Algebra *algebra, Node *reducer) {
  Graph *graph = algebra->graph;
  Node *index, *term = open_reducer(graph, reducer, &index);
  if (!has_known_range(index) || index->high->is_capacity) return reducer;
  FOR_EACH (step, reducer->free) {
    if (!has_known_range(*step) || (*step)->low->value.integer < index->low->value.integer ||
        (*step)->high->value.integer > index->high->value.integer)
      continue;
    DecayingSum sides[2];
    bool decays = true;
    for (int side = 0; side < 2 && decays; side++) {
      Node *part = make_index(graph, index->name, side ? *step : index->low, side ? index->high : *step);
      decays =
          read_sum(algebra, make_reducer(graph, OP_SUM, part, substitute_one(graph, term, index, part), NULL),
                   &sides[side]) &&
          !sides[side].reader.time_now;
    }
    if (!decays) continue;
    Node *earlier = from_moments(algebra, &sides[0]);
    return BINARY(earlier, ADD, from_moments(algebra, &sides[1]));
  }
  return reducer;
}

Node *sum_with_decay(Algebra *algebra, Node *sum) {
  DecayingSum read;
  if (sum->type != TYPE_REAL) return sum;
  if (read_sum(algebra, sum, &read)) return from_moments(algebra, &read);
  Nodes parts = nodes_under(algebra->graph->context, sum);
  FOR_EACH (part, parts) {
    if ((*part)->op == OP_ABS && (*part)->type == TYPE_INT) return from_both_sides(algebra, sum);
  }
  return sum;
}
