// A key is followed down to its gaps, through operations that keep the order of numbers. The same operations on
// the least sizes of the gaps then give a bound:
//
//   ifelse(j != i, w * dx^2 + abs(dy), inf)   is at least   min(ifelse(w >= 0, w * x^2, NaN) + y, inf)
#include "schedule/analysis/nearest.h"

#include <math.h>

#include "schedule/analysis/work.h"
#include "transform/lower.h"

// A point costs as much to sort as to compare with about so many rows. A search visits some leaves for each
// corner of its row's cell.
enum { LEAST_ROWS = 512, LEAST_POINTS_FOR_EACH_CORNER = 8 * TREE_LEAF };

typedef struct {
  GapSearch gaps;
  Nearest *nearest;
  bool passes_nan;
} Search;

// A product as the one or two factors that depend on the point, and all the others.
typedef struct {
  Nodes varying;
  Node *rest;
} Product;

static void add_factor(Search *search, Product *product, Node *node) {
  Graph *graph = search->gaps.graph;
  node = bare(node);
  if (!depends_on(node, search->gaps.index)) {
    product->rest = make_binary(graph, OP_MUL, product->rest, node);
  } else if (node->op == OP_MUL && !is_exhausted(&search->gaps)) {
    add_factor(search, product, node->args[0]);
    add_factor(search, product, node->args[1]);
  } else if (node->op == OP_DIV && !depends_on(node->args[1], search->gaps.index)) {
    add_factor(search, product, node->args[0]);
    product->rest = make_binary(graph, OP_DIV, product->rest, node->args[1]);
  } else {
    PUSH(graph->context, product->varying, node);
  }
}

static Node *size_of_gap(Search *search, Node *node) {
  Graph *graph = search->gaps.graph;
  Nearest *nearest = search->nearest;
  Gap gap = {0};
  if (!is_gap(&search->gaps, node, &gap)) return NULL;
  for (int i = 0; i < nearest->gaps.count; i++) {
    const Gap *known = &nearest->gaps.items[i];
    if (known->row == gap.row && known->point == gap.point && known->period == gap.period)
      return nearest->sizes.items[i];
  }
  PUSH(graph->context, nearest->gaps, gap);
  PUSH(graph->context, nearest->sizes, make_variable(graph, "size", TYPE_REAL));
  return nearest->sizes.items[nearest->sizes.count - 1];
}

// The node with the least size of a gap in place of that gap, for a node that is the gap times other factors.
static Node *with_least_size(Search *search, Node *node) {
  Graph *graph = search->gaps.graph;
  node = bare(node);
  if (!depends_on(node, search->gaps.index)) return node;
  if (node->op != OP_MUL && (node->op != OP_DIV || depends_on(node->args[1], search->gaps.index)))
    return size_of_gap(search, node);
  if (is_exhausted(&search->gaps)) return NULL;
  Node *first = with_least_size(search, node->args[0]), *second = with_least_size(search, node->args[1]);
  return first && second ? make_binary(graph, node->op, first, second) : NULL;
}

// Zero times infinity is NaN, which must not be skipped where it wins.
static Node *if_positive(const Search *search, Node *factor, Node *bound) {
  Graph *graph = search->gaps.graph;
  return make_ifelse(graph, make_binary(graph, search->passes_nan ? OP_GT : OP_GE, factor, make_real(graph, 0)),
                     bound, make_real(graph, NAN));
}

static Node *least_of(Search *search, Node *node);

static Node *least_of_product(Search *search, Node *node) {
  Graph *graph = search->gaps.graph;
  Product product = {.rest = make_real(graph, 1)};
  add_factor(search, &product, node);
  Node *square = product.varying.count == 2 && product.varying.items[0] == product.varying.items[1]
                     ? with_least_size(search, node)
                     : NULL;
  if (square) return if_positive(search, product.rest, square);
  for (int side = node->op == OP_DIV; side < 2; side++) {
    Node *factor = node->args[side], *least;
    if (!depends_on(factor, search->gaps.index) && (least = least_of(search, node->args[!side])))
      return if_positive(search,
                         node->op == OP_DIV ? make_binary(graph, OP_DIV, make_real(graph, 1), factor) : factor,
                         make_binary(graph, node->op, least, factor));
  }
  return NULL;
}

static Node *least_of(Search *search, Node *node) {
  Graph *graph = search->gaps.graph;
  node = bare(node);
  if (!depends_on(node, search->gaps.index)) return node;
  if (node->type != TYPE_REAL || is_exhausted(&search->gaps)) return NULL;
  Node **args = node->args, *first, *second;
  switch (node->op) {
  case OP_MUL:
  case OP_DIV: return least_of_product(search, node);
  case OP_ABS: first = with_least_size(search, args[0]); return first ? make_unary(graph, OP_ABS, first) : NULL;
  case OP_SQRT: first = least_of(search, args[0]); return first ? make_unary(graph, OP_SQRT, first) : NULL;
  case OP_POW:
    if (depends_on(args[1], search->gaps.index) || bare(args[0])->op != OP_ABS ||
        !(first = least_of(search, args[0])))
      return NULL;
    // A power may be off by a unit in the last place.
    first =
        make_binary(graph, OP_MUL, make_binary(graph, OP_POW, first, args[1]), make_real(graph, 1 - 0x1p-20));
    return if_positive(search, cast(graph, args[1], TYPE_REAL), first);
  case OP_SUB:
    if (depends_on(args[1], search->gaps.index)) return NULL;
    break;
  case OP_ADD:
  case OP_MIN:
  case OP_MAX:
  case OP_IFELSE: break;
  default: return NULL;
  }
  first = least_of(search, args[node->count - 2]);
  second = first ? least_of(search, args[node->count - 1]) : NULL;
  return second ? make_binary(graph, node->op == OP_IFELSE ? OP_MIN : node->op, first, second) : NULL;
}

bool find_nearest(const Scheduler *scheduler, Node *reducer, Nearest *nearest) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Op op = reducer->op;
  if (scheduler->target->is_gpu || (op != OP_SMALLEST && op != OP_MINIMUM && op != OP_ARGMIN)) return false;
  Node *high = reducer->args[ARG_HIGH];
  if (!is_constant(reducer->args[ARG_LOW], 0) || !high->known || high->is_capacity ||
      high->value.integer >= INT32_MAX || high->value.integer < LEAST_POINTS_FOR_EACH_CORNER ||
      !has_dense_results(reducer))
    return false;
  *nearest = (Nearest){0};
  nearest->key = unroll_reducers(graph, open_reducer(graph, reducer, &nearest->index));
  Search search = {{graph, nearest->index, 0}, nearest, op != OP_SMALLEST};
  if (nearest->key->nesting || nearest->key->type != TYPE_REAL) return false;
  nearest->bound = least_of(&search, nearest->key);
  Nodes rows;
  int axes = nearest->gaps.count;
  return nearest->bound && axes && axes <= MAX_TREE_AXES && !can_fault(context, just(context, nearest->key)) &&
         find_rows_and_batch(context, nearest->gaps, nearest->index, &rows, &nearest->batch) &&
         indices_size(graph, rows) >= LEAST_ROWS && high->value.integer >= LEAST_POINTS_FOR_EACH_CORNER << axes;
}
