// With w(a + b) = w(a) * w(b), the sums
//
//   y[p] = sum[u <= p](w(p - u) * x[u])
//
// are taken in blocks of 16:
//
//   totals[b]   = sum[v < 16](w(15 - v) * x[16*b + v])
//   ends        = the same running sums, of the totals
//   y[16*b + p] = sum[v <= p](w(p - v) * x[16*b + v]) + w(p + 1) * ends[b - 1]
//
// A weight is then a product of a few that are computed as written. In a scan, it would hold the rounding of
// w(1) once for each step.
#include "transform/laws/moments.h"

#include "ir/linear.h"
#include "transform/lower.h"

enum { BLOCK = 16, MAX_LAST_BLOCK = 64 };

Node *optional_product(Graph *graph, Op op, Node *a, Node *b) {
  return a && b ? make_binary(graph, op, a, b) : a ? a : b;
}

Node *optional_sum(Graph *graph, Node *a, Node *b) { return optional_product(graph, OP_ADD, a, b); }

int64_t padded_length(int64_t length) {
  return length <= MAX_LAST_BLOCK ? length : BLOCK * padded_length(divide_up(length, BLOCK));
}

static Node *at(Graph *graph, const Decay *decay, Node *node, Node *place) {
  return node ? in_linear_form(graph, substitute_one(graph, node, decay->position, place)) : NULL;
}

// The moments about `to` of what has these moments about `from`, by the binomial theorem.
static Moments moved(Algebra *algebra, const Decay *decay, Moments moments, Node *from, Node *to) {
  Graph *graph = algebra->graph;
  Node *gap = BINARY(at(graph, decay, decay->time, to), SUB, at(graph, decay, decay->time, from));
  Node *distance = cast(graph, in_linear_form(graph, gap), TYPE_REAL);
  Node *weight = decay->weight ? substitute_one(graph, decay->weight, decay->distance, distance) : NULL;
  if (weight && gap->type == TYPE_INT) weight = define_over(algebra, "weights", weight->free, weight);
  for (int pass = 0; pass < decay->degree; pass++)
    for (int k = decay->degree; k > pass; k--)
      if (moments.of[k - 1])
        moments.of[k] = optional_sum(graph, moments.of[k], BINARY(distance, MUL, moments.of[k - 1]));
  for (int k = 0; k <= decay->degree; k++)
    moments.of[k] = optional_product(graph, decay->product, weight, moments.of[k]);
  return moments;
}

static Moments moments_at(Graph *graph, const Decay *decay, Moments moments, Node *place) {
  for (int k = 0; k <= decay->degree; k++) moments.of[k] = at(graph, decay, moments.of[k], place);
  return moments;
}

// The moments about a place of the terms of its block up to it.
static Moments within_block(Algebra *algebra, const Decay *decay, Moments terms, Node *start, Node *length,
                            Node *last) {
  Graph *graph = algebra->graph;
  Node *earlier = make_index(graph, "v", make_int(graph, 0), int_offset(graph, length, -1));
  Node *from = int_combine(graph, start, 1, earlier), *to = int_combine(graph, start, 1, last);
  Moments others = moved(algebra, decay, moments_at(graph, decay, terms, from), from, to);
  Moments sums = moments_at(graph, decay, terms, to);
  for (int k = 0; k <= decay->degree; k++) {
    Node *term = last->known ? others.of[k]
                             : make_ifelse(graph, BINARY(earlier, LT, last), others.of[k], make_real(graph, 0));
    sums.of[k] = optional_sum(graph, make_reducer(graph, OP_SUM, earlier, term, NULL), sums.of[k]);
  }
  return sums;
}

static Nodes with_position(Context *context, const Decay *decay, Nodes replacement) {
  Nodes axes = {0};
  FOR_EACH (axis, decay->axes) {
    axes = nodes_joined(context, axes, *axis == decay->position ? replacement : just(context, *axis));
  }
  return axes;
}

// Stores values that are given for each block and each place in it.
static Node *stored_by_position(Algebra *algebra, const Decay *decay, Nodes digits, Node *place, Node *value) {
  Context *context = algebra->graph->context;
  Nodes extents = {0};
  FOR_EACH (axis, decay->axes) {
    PUSH(context, extents, (*axis)->high);
  }
  Tensor *tensor =
      define_intermediate(algebra, "decayed", extents,
                          (Statement){.indices = with_position(context, decay, digits),
                                      .subscripts = with_position(context, decay, just(context, place)),
                                      .value = value});
  tensor->stays_stored = true;
  return load_at(algebra->graph, tensor, decay->axes);
}

static Moments by_blocks(Algebra *algebra, const Decay *decay, Moments terms) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Node *zero = make_int(graph, 0), *length = make_int(graph, BLOCK), *last = make_int(graph, BLOCK - 1);
  if (known_size(decay->position) <= MAX_LAST_BLOCK) {
    Moments sums = within_block(algebra, decay, terms, zero, decay->position->high, decay->position);
    for (int k = 0; k <= decay->degree; k++)
      sums.of[k] = define_over(algebra, "decayed", decay->axes, sums.of[k]);
    return sums;
  }
  Node *block = counting(graph, "b", known_size(decay->position) / BLOCK),
       *inner = make_index(graph, "p", zero, length);
  Node *start = int_combine(graph, zero, BLOCK, block), *place = int_combine(graph, start, 1, inner);
  Decay coarse = *decay;
  coarse.position = block;
  coarse.axes = with_position(context, decay, just(context, block));
  coarse.time = at(graph, decay, decay->time, int_combine(graph, start, 1, last));
  Moments totals = within_block(algebra, decay, terms, start, length, last);
  for (int k = 0; k <= decay->degree; k++)
    totals.of[k] = define_over(algebra, "totals", coarse.axes, totals.of[k]);
  Moments ends = moments_at(graph, &coarse, by_blocks(algebra, &coarse, totals),
                            BINARY(int_offset(graph, block, -1), MAX, zero));
  Node *before = int_offset(graph, start, -1);
  if (decay->time->type == TYPE_REAL) before = BINARY(before, MAX, zero);
  Moments carried = moved(algebra, decay, ends, before, place);
  Moments sums = within_block(algebra, decay, terms, start, length, inner);
  for (int k = 0; k <= decay->degree; k++)
    sums.of[k] = stored_by_position(
        algebra, decay, nodes_with(context, just(context, block), inner), place,
        BINARY(make_ifelse(graph, BINARY(block, GT, zero), carried.of[k], make_real(graph, 0)), ADD,
               sums.of[k]));
  return sums;
}

Moments running_moments(Algebra *algebra, const Decay *decay, Node *term) {
  return by_blocks(algebra, decay, (Moments){{term}});
}
