// Sliding windows with a fixed length. The gradient of a convolution comes as the first line:
//
//   dx[y] = sum[max(0, y - 2) <= i < min(n, y + 1)](g[i] * w[y - i])
//   dx[y] = sum[u < 3](ifelse(0 <= y - u && y - u < n, g[y - u], 0) * w[u])
//
// The second is a convolution again. With a stride, w is read at y % 2 + 2 * u and g at div(y, 2) - u. The sum
// is then stored for y = 2 * m + r, so that each factor depends on only one of m and the phase r.
#include <math.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "ir/prove.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

enum { SHORT_WINDOW = 16, LEAST_TERMS = 1 << 14 };

// That `slack` is at least 0, with no quotient but that of `position`; NULL if it always is.
static Node *condition_of(Graph *graph, Node *slack, Node *position) {
  Nodes own = nodes_under(graph->context, position);
  slack = in_linear_form(graph, slack);
  Linear sum = linear_of(graph, slack);
  FOR_EACH (term, sum.terms) {
    Node *atom = term->atom;
    if (atom->known || !is_quotient(atom) || term->factor != 1 || nodes_find(&own, atom) >= 0) continue;
    slack = int_combine(graph, atom->args[0], atom->args[1]->value.integer, int_subtract(graph, slack, atom));
    break;
  }
  Interval interval = interval_of(graph, slack);
  return interval.least >= 0 && !interval.is_capacity ? NULL
                                                      : make_binary(graph, OP_GE, slack, make_int(graph, 0));
}

// Whether the condition keeps a subscript of the factor in bounds.
static bool guards(Graph *graph, const Node *condition, Node *factor) {
  Nodes nodes = nodes_under(graph->context, factor);
  FOR_EACH (node, nodes) {
    for (int sign = -1; (*node)->op == OP_CHECKED && sign <= 1; sign += 2)
      if (int_combine(graph, condition->args[0], sign, (*node)->args[0])->known) return true;
  }
  return false;
}

// The mask goes as far in as it can, where it is part of one factor. A `chain` is 0 if either side is.
static Node *masked(Graph *graph, Node *term, Node *condition, Node *padding) {
  Node **args = term->args, *index;
  if (term->op == OP_SUM && is_constant(padding, 0)) {
    Node *inner = open_reducer(graph, term, &index);
    return make_reducer(graph, OP_SUM, index, masked(graph, inner, condition, padding), NULL);
  }
  for (int side = 0; side < 2 && term->op == OP_CHAIN && is_constant(padding, 0); side++) {
    if (has_index_apart(condition, args[side]) ||
        (side == 0 && guards(graph, condition, args[1]) && !guards(graph, condition, args[0])))
      continue;
    Node *factor = masked(graph, args[side], condition, padding);
    return make_binary(graph, OP_CHAIN, side ? args[0] : factor, side ? factor : args[1]);
  }
  return make_ifelse(graph, condition, term, padding);
}

// How many reads move with the indices that move the window.
static int sliding_reads(Context *context, Node *term, const Node *bounds) {
  Nodes nodes = nodes_under(context, term);
  int count = 0;
  FOR_EACH (node, nodes) {
    count += has_any_of(*node, bounds->free) && (*node)->op == OP_LOAD && (*node)->type == TYPE_REAL;
  }
  return count;
}

static Node *with_fixed_range(Graph *graph, Node *reducer) {
  Context *context = graph->context;
  Node *index, *term = open_reducer(graph, reducer, &index), *position = NULL, *offset = NULL;
  Node *bounds = make_binary(graph, OP_LT, index->low, index->high);
  Nodes lows = bounds_in(graph, index->low, OP_MAX), highs = bounds_in(graph, index->high, OP_MIN);
  for (int pair = 0; pair < lows.count * highs.count; pair++) {
    Node *low = lows.items[pair % lows.count], *high = highs.items[pair / lows.count];
    int64_t length = fixed_length(graph, low, high);
    if (length < 1 || (offset && length >= known_size(offset))) continue;
    Node *extent = int_subtract(graph, high, low);
    offset =
        make_index(graph, index->name, make_int(graph, 0), extent->known ? extent : make_int(graph, length));
    position = low->known ? int_combine(graph, low, 1, offset)
                          : int_subtract(graph, int_offset(graph, high, -1), offset);
  }
  if (!offset || can_fault(context, just(context, reducer)) || is_band_product(graph, term, index))
    return reducer;
  Node *moved = in_linear_form(graph, substitute_one(graph, term, index, position));
  // In a band, each row reads what its neighbours read; a window would hide that.
  bool is_window = 2 * (double)known_size(offset) <= indices_size(graph, bounds->free) &&
                   sliding_reads(context, moved, bounds) <= larger(1, sliding_reads(context, term, bounds));
  // Where nothing slides, the reducer has running results.
  is_window &= sliding_reads(context, moved, bounds) > 0 || position->free.count > 1;
  if (known_size(offset) > SHORT_WINDOW && !is_window) return reducer;
  Node *padding = empty_reduction(graph, reducer->op, TYPE_REAL);
  moved = with_safe_reads(graph, moved, offset);
  for (int i = 0; i < lows.count + highs.count; i++) {
    Node *condition = condition_of(
        graph,
        i < lows.count ? int_subtract(graph, position, lows.items[i])
                       : int_offset(graph, int_subtract(graph, highs.items[i - lows.count], position), -1),
        position);
    if (condition) moved = masked(graph, moved, condition, padding);
  }
  return make_reducer(graph, reducer->op, offset, moved, NULL);
}

// A read of the reducer, stored for all values of its indices; NULL if it cannot be.
static Node *stored_over_boxes(Algebra *algebra, Node *reducer) {
  Graph *graph = algebra->graph;
  Nodes boxes = {0}, indices = reducer->free;
  // The axes that the window slides along come last, so that neighbouring results read neighbours.
  FOR_EACH (index, reducer->free) {
    if (!has_known_range(*index)) indices = nodes_ending_in(graph->context, indices, *index);
  }
  FOR_EACH (index, indices) {
    Node *box = (*index)->op != OP_INDEX  ? NULL
                : has_known_range(*index) ? *index
                                          : box_of(graph, *index, reducer);
    if (!box) return NULL;
    PUSH(graph->context, boxes, box);
  }
  double elements = indices_size(graph, boxes);
  if (!are_dense(boxes) || boxes.count > RICCI_MAX_RANK || elements < LEAST_TERMS ||
      dtype_size(algebra->real) * elements > algebra->room ||
      can_fault(graph->context, just(graph->context, reducer)))
    return NULL;
  Node *value = substitute(graph, reducer, indices.items, boxes.items, boxes.count);
  return substitute(graph, define_once(algebra, "inner", boxes, value, value), boxes.items, indices.items,
                    boxes.count);
}

typedef struct {
  Algebra *algebra;
  const Node *index, *bounds; // of the window
} Window;

// At a shifted place, nothing could tell any more that neighbouring windows have the same reducer.
static Node *with_stored_reducers(Rewriter *rewriter, Node *node) {
  const Window *window = rewriter->state;
  if (!node->nesting || !depends_on(node, window->index)) return node;
  if (!op_is_reducer(node->op)) return rewrite_arguments(rewriter, node);
  if (has_any_of(node, window->bounds->free)) return rewrite_arguments(rewriter, node);
  Node *read = stored_over_boxes(window->algebra, node);
  return read ? read : node;
}

static Node *fixed(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (!merges_with_itself(node->op) || node->type != TYPE_REAL) return node;
  Node *bounds = make_binary(graph, OP_LT, node->args[ARG_LOW], node->args[ARG_HIGH]);
  Node *window = bounds->free.count && !bounds->has_load ? with_fixed_range(graph, node) : node;
  if (window == node || node->nesting < 2) return window;
  Node *term = open_reducer(graph, node, &index);
  term = rewrite_with(graph, term, with_stored_reducers, &(Window){rewriter->state, index, bounds});
  return with_fixed_range(graph, make_reducer(graph, node->op, index, term, NULL));
}

// What the reducer divides the index by; 1 if nothing.
static int64_t stride_of(Graph *graph, Nodes nodes, const Node *index) {
  FOR_EACH (item, nodes) {
    const Node *node = *item;
    if (!is_quotient(node) || node->args[1]->value.integer > MAX_PHASES || node->free.count != 1) continue;
    Linear sum = linear_of(graph, node->args[0]);
    int64_t factor;
    if (linear_factor(&sum, index, &factor) && factor == 1) return node->args[1]->value.integer;
  }
  return 1;
}

// Where the sum has only stored taps left to add, the place of their last subscript among its own; or else -1.
static int last_axis_of_taps(Graph *graph, const Statement *definition) {
  if (definition->value->op != OP_SUM) return -1;
  Node *index, *term = open_reducer(graph, definition->value, &index);
  while (term->op == OP_IFELSE) term = term->args[1];
  return term->op == OP_LOAD && term->count ? nodes_find(&definition->subscripts, term->args[term->count - 1])
                                            : -1;
}

static void move_last(Nodes nodes, int at) {
  Node *moved = nodes.items[at];
  for (; at + 1 < nodes.count; at++) nodes.items[at] = nodes.items[at + 1];
  nodes.items[at] = moved;
}

static Node *by_phases(Rewriter *rewriter, Node *node) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  if (!node->nesting) return node;
  if (node->op != OP_SUM) return op_is_reducer(node->op) ? node : rewrite_arguments(rewriter, node);
  Nodes nodes = nodes_under(context, node), extents = {0}, places = {0};
  Statement definition = {.value = node};
  double elements = indices_size(graph, node->free);
  if (elements < LEAST_TERMS || dtype_size(algebra->real) * elements > algebra->room ||
      can_fault(context, just(context, node)))
    return node;
  FOR_EACH (item, node->free) {
    Node *index = *item, *subscript = index, *place = index, *extent = index->high;
    if (!has_known_range(index) || !is_constant(index->low, 0) || index->high->is_capacity) return node;
    int64_t stride = stride_of(graph, nodes, index);
    if (stride > 1) {
      Node *step = make_int(graph, stride), *phase = make_index(graph, "phase", index->low, step);
      extent = make_binary(graph, OP_FLOOR_DIV, int_offset(graph, extent, stride - 1), step);
      Node *coarse = make_index(graph, index->name, index->low, extent);
      subscript = int_combine(graph, phase, stride, coarse);
      Node *value = in_linear_form(graph, substitute_one(graph, definition.value, index, subscript));
      definition.value = with_safe_reads(graph, value, coarse);
      PUSH(context, definition.indices, coarse);
      if (depends_on(value, phase)) {
        PUSH(context, definition.indices, phase);
        extent = make_binary(graph, OP_MUL, extent, step);
      } else {
        subscript = coarse;
        place = make_binary(graph, OP_FLOOR_DIV, index, step);
      }
    } else {
      PUSH(context, definition.indices, index);
    }
    PUSH(context, definition.subscripts, subscript);
    PUSH(context, extents, extent);
    PUSH(context, places, place);
  }
  if (definition.value == node || extents.count > RICCI_MAX_RANK) return node;
  definition.value = store_padded_operands(algebra, definition.value);
  // The reader transposes faster, since its index has no phases.
  int last = algebra->is_for_gpu ? -1 : last_axis_of_taps(graph, &definition);
  if (last >= 0) move_last(definition.subscripts, last), move_last(extents, last), move_last(places, last);
  return load_at(graph, define_intermediate(algebra, "phases", extents, definition), places);
}

Node *fix_windows(Algebra *algebra, Node *node) {
  return rewrite_with(algebra->graph, rewrite_with(algebra->graph, node, fixed, algebra), by_phases, algebra);
}
