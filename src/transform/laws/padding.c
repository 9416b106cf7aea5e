// What a window slides over is stored once, with its padding, so that the sum reads it without a test.
//
//   y[i] = sum[u](w[u] * ifelse(i + u >= 1 && i + u <= n, f(x[i + u - 1]), 0))
//
// becomes
//
//   padded[p] = ifelse(p >= 1 && p <= n, f(x[p - 1]), 0)
//   y[i] = sum[u](w[u] * padded[i + u])
//
// So it is with padding that wraps around, repeats the edge or mirrors it, as in x[(i + u) % n].
#include <math.h>
#include <stdlib.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/laws.h"

enum { LEAST_TILE_SIDE = 24 };
enum { LEAST_REUSE = 4, LEAST_EVALUATIONS = 1 << 16 };

// The sums of indices, such as i + u, through which an operand depends on its indices.
typedef struct {
  Graph *graph;
  Nodes forms, axes, firsts; // each form is its first value plus an axis
  bool fits;
} Forms;

// The part of a sum that moves, with a positive first factor. `sign` turns it back.
static Node *form_of(Graph *graph, Node *node, int64_t *sign) {
  Linear sum = linear_of(graph, node), moving = {0};
  *sign = 0;
  FOR_EACH (term, sum.terms) {
    if (!term->atom->free.count) continue;
    if (!*sign) *sign = term->factor > 0 ? 1 : -1;
    linear_add(graph, &moving, term->atom, *sign * term->factor);
  }
  return linear_node(graph, &moving);
}

static Node *on_an_axis(Forms *forms, Node *node) {
  Graph *graph = forms->graph;
  int64_t sign;
  Node *form = form_of(graph, node, &sign);
  if (!sign) return int_offset(graph, node, 0);
  int at = nodes_add(graph->context, &forms->forms, form);
  if (at == forms->axes.count) {
    Interval interval = interval_of(graph, form);
    bool is_bounded = isfinite(interval.most - interval.least) && !interval.is_capacity;
    forms->fits &= is_bounded && !form->has_load;
    Node *extent = make_parameter(graph, is_bounded ? (int64_t)(interval.most - interval.least) + 1 : 1);
    PUSH(graph->context, forms->axes, make_index(graph, form->free.items[0]->name, make_int(graph, 0), extent));
    PUSH(graph->context, forms->firsts, make_int(graph, is_bounded ? (int64_t)interval.least : 0));
  }
  Node *value = int_combine(graph, forms->axes.items[at], 1, forms->firsts.items[at]);
  return int_combine(graph, int_combine(graph, node, -sign, form), sign, value);
}

// Whether the integer moves only with one function of several indices, as (i + u) % n + 1 does.
static bool folds_a_sum(Graph *graph, Node *node) {
  if (node->type != TYPE_INT || node->has_load || node->free.count < 2) return false;
  Linear sum = linear_of(graph, node);
  int moving = 0;
  FOR_EACH (term, sum.terms) {
    moving += term->atom->free.count > 0;
  }
  return moving == 1;
}

static bool is_plain_read(Graph *graph, const Node *node) {
  for (int axis = 0; node->op == OP_LOAD && axis < node->count; axis++)
    if (node->args[axis]->op != OP_CHECKED && folds_a_sum(graph, node->args[axis])) return false;
  return node->op == OP_LOAD;
}

static Node *over_axes(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  if (!node->free.count) return node;
  if (operations[node->op].binding == BINDS_COMPARE && node->args[0]->type == TYPE_INT && !node->has_load)
    return make_binary(graph, node->op,
                       on_an_axis(rewriter->state, int_subtract(graph, node->args[0], node->args[1])),
                       make_int(graph, 0));
  bool is_sum =
      node->type == TYPE_INT && node->op != OP_CHECKED && !node->has_load && !folds_a_sum(graph, node);
  return is_sum ? on_an_axis(rewriter->state, node) : rewrite_arguments(rewriter, node);
}

// Whether no two forms share an index, and one has several.
static bool is_window(Context *context, Nodes forms) {
  Map seen = {0};
  FOR_EACH (form, forms) {
    FOR_EACH (index, (*form)->free) {
      if (!map_visit(context, &seen, *index)) return false;
    }
  }
  return seen.count > (size_t)forms.count;
}

typedef struct {
  Algebra *algebra;
  double evaluations; // of the term at hand
} Padder;

// As the term of a sum, it goes to a tile, which reads far less than its copy would hold.
static bool is_outer_product(Graph *graph, const Node *node) {
  return op_multiplies(node->op) && shorter_side(graph, node) >= LEAST_TILE_SIDE;
}

static Node *padded(Rewriter *rewriter, Node *node) {
  Padder *padder = rewriter->state;
  Algebra *algebra = padder->algebra;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  if (node->free.count < 2 && !node->nesting) return node;
  if (op_is_reducer(node->op)) padder->evaluations = indices_size(graph, node->free) * term_count(graph, node);
  if (node->nesting || node->type != TYPE_REAL || is_outer_product(graph, node))
    return rewrite_arguments(rewriter, node);
  double evaluations = fmax(padder->evaluations, indices_size(graph, node->free));
  if (is_plain_read(graph, node) || !node->has_load || evaluations < LEAST_EVALUATIONS) return node;
  Forms forms = {.graph = graph, .fits = true};
  Rewriter mover = {graph, over_axes, &forms, {0}};
  // The axes follow the order of the first read that has them all, or else of the first read.
  Nodes nodes = nodes_under(context, node);
  for (int pass = 0; pass < 2; pass++) {
    FOR_EACH (read, nodes) {
      if ((*read)->op == OP_LOAD && (pass || !has_index_apart(node, *read))) rewrite(&mover, *read);
    }
  }
  Node *value = rewrite(&mover, node);
  double elements = indices_size(graph, forms.axes);
  Nodes places = {0};
  for (int at = 0; at < forms.axes.count; at++) {
    PUSH(context, places, int_subtract(graph, forms.forms.items[at], forms.firsts.items[at]));
    value = with_safe_reads(graph, value, forms.axes.items[at]);
  }
  if (!forms.fits || !is_window(context, forms.forms) || forms.axes.count > RICCI_MAX_RANK ||
      evaluations < LEAST_REUSE * elements || dtype_size(algebra->real) * elements > algebra->room ||
      can_fault(context, just(context, node)))
    return rewrite_arguments(rewriter, node);
  return load_at(graph, define_once(algebra, "padded", forms.axes, value, value)->tensor, places);
}

Node *store_padded_operands(Algebra *algebra, Node *node) {
  if (!algebra->is_for_gpu) node = store_taps(algebra, node);
  return node->nesting ? rewrite_with(algebra->graph, node, padded, &(Padder){algebra, 0}) : node;
}
