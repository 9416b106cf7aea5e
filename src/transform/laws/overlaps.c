// On a CPU, an axis of a padded window may leave its product. The gradient of a convolution,
//
//   dx[y,c] = sum[u,o](ifelse(0 <= y - u && y - u < n, g[y - u, o], 0) * w[o,c,u])
//
// becomes
//
//   taps[m,u,c] = sum[o](g[m,o] * w[o,c,u])
//   dx[y,c] = sum[u](ifelse(0 <= y - u && y - u < n, taps[y - u, u, c], 0))
//
// The product then takes no padding, which in a small volume is most of its terms, and few channels become
// enough columns to fill a tile. With a stride, it also takes none of the zeros that fill up the phases of w.
#include <math.h>

#include "ir/layout.h"
#include "transform/laws/laws.h"

// In multiply-adds of one lane: to bring an operand into a tile, and to store a sum and read it again.
enum { PACKING_WORK = 10, STORING_WORK = 24, LEAST_TERMS = 1 << 22, LEAST_CHANNELS = 8 };
static const double LEAST_GAIN = 1.15;

// A factor with an index of its own, the source, in place of one subscript.
typedef struct {
  Node *value, *subscript, *source;
} Factor;

typedef struct {
  Nodes depths, masks;
  Factor sliding, fixed; // without the masks
  Node *tap;             // the summed index in both subscripts
} Overlap;

// The factor without the outer masks that move with the subscript, which it collects.
static Node *unmasked(Graph *graph, Nodes *masks, Node *factor, const Node *subscript) {
  if (factor->op != OP_IFELSE || !is_constant(factor->args[2], 0)) return factor;
  Node *mask = factor->args[0], *inner = unmasked(graph, masks, factor->args[1], subscript);
  bool moves = mask->free.count > 0;
  FOR_EACH (index, mask->free) {
    moves &= depends_on(subscript, *index);
  }
  if (moves) PUSH(graph->context, *masks, mask);
  return moves ? inner : make_ifelse(graph, mask, inner, factor->args[2]);
}

// If the factor moves with a tap and a place of the result through this subscript alone, it takes the subscript
// out, and returns the place.
static Node *take_subscript(Graph *graph, Overlap *overlap, Factor *factor, Node *subscript) {
  if (subscript->op != OP_CHECKED || subscript->has_load || subscript->free.count != 2 ||
      !subscript->args[1]->known || subscript->args[1]->is_capacity)
    return NULL;
  int first_is_tap = nodes_find(&overlap->depths, subscript->free.items[0]) >= 0;
  Node *place = subscript->free.items[first_is_tap], *tap = subscript->free.items[!first_is_tap];
  if (nodes_find(&overlap->depths, tap) < 0 || nodes_find(&overlap->depths, place) >= 0 ||
      (overlap->tap && tap != overlap->tap))
    return NULL;
  Node *source = make_index(graph, place->name, make_int(graph, 0), subscript->args[1]);
  Rewriter rewriter = {.graph = graph};
  map_put(graph->context, &rewriter.done, subscript, source);
  Nodes masks = {0};
  Node *value = rewrite(&rewriter, unmasked(graph, &masks, factor->value, subscript));
  if (depends_on(value, tap) || depends_on(value, place)) return NULL;
  *factor = (Factor){value, subscript, source};
  overlap->masks = nodes_joined(graph->context, overlap->masks, masks);
  overlap->tap = tap;
  return place;
}

static bool slides(Graph *graph, Overlap *overlap, Node *subscript) {
  Node *place = take_subscript(graph, overlap, &overlap->sliding, subscript);
  Factor *fixed = &overlap->fixed;
  if (!place || depends_on(fixed->value, place) || !depends_on(fixed->value, overlap->tap)) return false;
  fixed->subscript = fixed->source = overlap->tap;
  Nodes parts = nodes_under(graph->context, fixed->value);
  FOR_EACH (part, parts) {
    if (take_subscript(graph, overlap, fixed, *part)) break;
  }
  return true;
}

// The work for each result of a product, by the indices that only its fixed factor has.
static double product_work(Graph *graph, const Node *sliding, const Node *fixed, Nodes depths) {
  double columns = 1;
  FOR_EACH (index, fixed->free) {
    if (nodes_find(&depths, *index) < 0 && !depends_on(sliding, *index)) columns *= index_size(graph, *index);
  }
  return indices_size(graph, depths) * (1 + PACKING_WORK / columns);
}

// As in the first read of the sliding factor. The others go where its last summed axis was, or else first.
// But channels go last if they make the longest rows for the maps that follow.
static Nodes axes_of_taps(Graph *graph, const Overlap *overlap, const Node *product) {
  Context *context = graph->context;
  Nodes nodes = nodes_under(context, overlap->sliding.value), own = {0},
        others = just(context, overlap->fixed.source);
  bool ends_in_depth = false;
  FOR_EACH (read, nodes) {
    for (int axis = 0; (*read)->op == OP_LOAD && !(*read)->known && axis < (*read)->count; axis++) {
      FOR_EACH (index, (*read)->args[axis]->free) {
        if (depends_on(product, *index)) nodes_add(context, &own, *index);
        ends_in_depth = !depends_on(product, *index);
      }
    }
    if (own.count) break;
  }
  FOR_EACH (index, product->free) {
    if (nodes_find(&own, *index) < 0) nodes_add(context, &others, *index);
  }
  Node *longest = others.items[0];
  FOR_EACH (index, others) {
    if (index_size(graph, *index) > index_size(graph, longest)) longest = *index;
  }
  double row = ends_in_depth || !own.count ? 0 : index_size(graph, own.items[own.count - 1]);
  if (index_size(graph, longest) >= fmax(LEAST_CHANNELS, row))
    return nodes_joined(context, own, nodes_ending_in(context, others, longest));
  return ends_in_depth ? nodes_joined(context, own, others) : nodes_joined(context, others, own);
}

// NULL unless it pays.
static Node *with_stored_taps(Algebra *algebra, const Overlap *overlap, double before) {
  Graph *graph = algebra->graph;
  Nodes depths = nodes_without(graph->context, overlap->depths, overlap->tap);
  Node *product = make_binary(graph, OP_CHAIN, overlap->sliding.value, overlap->fixed.value);
  for (int i = depths.count - 1; i >= 0; i--)
    product = make_reducer(graph, OP_SUM, depths.items[i], product, NULL);
  double elements = indices_size(graph, product->free);
  double after =
      elements * (product_work(graph, overlap->sliding.value, overlap->fixed.value, depths) + STORING_WORK);
  if (before < LEAST_TERMS || before < LEAST_GAIN * after || product->free.count > RICCI_MAX_RANK ||
      !are_dense(product->free) || dtype_size(algebra->real) * elements > algebra->room)
    return NULL;
  Nodes axes = axes_of_taps(graph, overlap, product);
  Node *taps = define_over(algebra, "taps", axes, store_padded_operands(algebra, product));
  Node *term = substitute(graph, taps, (Node *[]){overlap->sliding.source, overlap->fixed.source},
                          (Node *[]){overlap->sliding.subscript, overlap->fixed.subscript}, 2);
  FOR_EACH (mask, overlap->masks) {
    term = make_ifelse(graph, *mask, term, make_real(graph, 0));
  }
  return make_reducer(graph, OP_SUM, overlap->tap, term, NULL);
}

static Node *overlapped(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  if (!node->nesting) return node;
  if (node->op != OP_SUM) return op_is_reducer(node->op) ? node : rewrite_arguments(rewriter, node);
  Nodes depths = {0};
  Node *term = node;
  for (Node *index; term->op == OP_SUM;) {
    term = open_reducer(graph, term, &index);
    PUSH(graph->context, depths, index);
  }
  if (term->op != OP_CHAIN || term->nesting || depths.count < 2 || !are_dense(depths) ||
      can_fault(graph->context, just(graph->context, term)))
    return node;
  for (int side = 0; side < 2; side++) {
    Nodes parts = nodes_under(graph->context, term->args[side]);
    double before =
        indices_size(graph, node->free) * product_work(graph, term->args[side], term->args[!side], depths);
    FOR_EACH (part, parts) {
      Overlap overlap = {.depths = depths, .sliding.value = term->args[side], .fixed.value = term->args[!side]};
      Node *sum = slides(graph, &overlap, *part) ? with_stored_taps(rewriter->state, &overlap, before) : NULL;
      if (sum) return sum;
    }
  }
  return node;
}

Node *store_taps(Algebra *algebra, Node *node) {
  return rewrite_with(algebra->graph, node, overlapped, algebra);
}
