#include "ir/interval.h"

#include <math.h>

#include "ir/linear.h"
#include "ir/rows.h"

enum { UNKNOWN_RANGE_SIZE = 100, MAX_INTERVAL_STEPS = 400 };
// Tiles skip what no row needs, but a box that is stored takes its whole room. Without a box, nested products
// are made again for each result, so they need one even for short ranges.
enum { LEAST_BOXED_RANGE = 32, LEAST_NESTED_RANGE = 4, SPARSEST_BOX = 256 };

static const Interval unbounded = {-INFINITY, INFINITY, false};

static Interval sum_interval(Graph *graph, Node *node, int *steps);

static Interval scaled(Interval interval, double factor) {
  if (factor == 0) return (Interval){0, 0, false};
  double a = interval.least * factor, b = interval.most * factor;
  return (Interval){fmin(a, b), fmax(a, b), interval.is_capacity};
}

static Interval below(const Node *extent) {
  return extent->known ? (Interval){0, fmax(0, number_real(extent->value) - 1), extent->is_capacity}
                       : unbounded;
}

static Interval atom_interval(Graph *graph, Node *atom, int *steps) {
  Node **args = atom->args;
  if (atom->known) return (Interval){number_real(atom->value), number_real(atom->value), atom->is_capacity};
  if (atom->type != TYPE_INT || ++*steps > MAX_INTERVAL_STEPS) return unbounded;
  if (atom->low) {
    Interval low = sum_interval(graph, atom->low, steps), high = sum_interval(graph, atom->high, steps);
    return (Interval){low.least, high.most - 1, low.is_capacity || high.is_capacity};
  }
  switch (atom->op) {
  case OP_MIN:
  case OP_MAX: {
    Interval a = sum_interval(graph, args[0], steps), b = sum_interval(graph, args[1], steps);
    double (*pick)(double, double) = atom->op == OP_MIN ? fmin : fmax;
    return (Interval){pick(a.least, b.least), pick(a.most, b.most), a.is_capacity || b.is_capacity};
  }
  case OP_ABS: {
    Interval a = sum_interval(graph, args[0], steps);
    if (!isfinite(a.most - a.least)) return unbounded;
    return (Interval){fmax(0, fmax(a.least, -a.most)), fmax(a.most, -a.least), a.is_capacity};
  }
  case OP_MUL: {
    const Node *factor = args[args[1]->known];
    if (!factor->known || factor->is_capacity) return unbounded;
    return scaled(sum_interval(graph, args[!args[1]->known], steps), number_real(factor->value));
  }
  case OP_FLOOR_DIV: {
    if (!args[1]->known || args[1]->is_capacity || args[1]->value.integer < 1) return unbounded;
    Interval a = sum_interval(graph, args[0], steps);
    double divisor = number_real(args[1]->value);
    return (Interval){floor(a.least / divisor), floor(a.most / divisor), a.is_capacity};
  }
  case OP_MOD: {
    if (args[1]->value.integer <= 0) return unbounded;
    Interval a = sum_interval(graph, args[0], steps), all = below(args[1]);
    return a.least >= 0 && args[1]->known && a.most < all.most && !a.is_capacity && !all.is_capacity ? a : all;
  }
  case OP_IFELSE: {
    Interval a = sum_interval(graph, args[1], steps), b = sum_interval(graph, args[2], steps);
    return (Interval){fmin(a.least, b.least), fmax(a.most, b.most), a.is_capacity || b.is_capacity};
  }
  case OP_ARGMIN:
  case OP_ARGMAX:
    return is_constant(args[ARG_LOW], 0) && args[ARG_HIGH]->value.integer > 0 ? below(args[ARG_HIGH])
                                                                              : unbounded;
  case OP_CHECKED: return below(args[1]);
  case OP_DIGIT: return below(args[2]);
  case OP_LOAD: {
    const Rows *rows = rows_of_offset(atom);
    return rows ? below(int_offset(graph, rows->total, 1)) : unbounded;
  }
  default: return unbounded;
  }
}

static Interval sum_interval(Graph *graph, Node *node, int *steps) {
  Linear sum = linear_of(graph, node);
  Interval total = {(double)sum.constant, (double)sum.constant, false};
  FOR_EACH (term, sum.terms) {
    Interval part = scaled(atom_interval(graph, term->atom, steps), (double)term->factor);
    total = (Interval){total.least + part.least, total.most + part.most, total.is_capacity || part.is_capacity};
  }
  // Beyond this, a double skips whole numbers and the integers themselves may wrap around.
  bool is_exact = !(isfinite(total.least) && fabs(total.least) > 0x1p50) &&
                  !(isfinite(total.most) && fabs(total.most) > 0x1p50);
  return is_exact ? total : unbounded;
}

Interval interval_of(Graph *graph, Node *node) { return sum_interval(graph, node, &(int){0}); }

static Node *without_multiples(Graph *graph, Node *node) {
  int64_t divisor = node->args[1]->value.integer;
  Linear sum = linear_of(graph, node->args[0]), multiples = {0}, rest = {.constant = sum.constant};
  FOR_EACH (term, sum.terms) {
    Node *atom = term->atom;
    if (node->op == OP_MOD && atom->op == OP_MOD && atom->args[1] == node->args[1]) atom = atom->args[0];
    bool divides = term->factor % divisor == 0;
    linear_add(graph, divides ? &multiples : &rest, atom, divides ? term->factor / divisor : term->factor);
  }
  Node *left = linear_node(graph, &rest);
  Interval interval = interval_of(graph, left);
  if (!interval.is_capacity && interval.least < -0x1p50) return node;
  bool is_remainder = interval.least >= 0 && interval.most < (double)divisor && !interval.is_capacity;
  if (node->op == OP_MOD) return is_remainder ? left : make_binary(graph, OP_MOD, left, node->args[1]);
  if (!is_remainder) linear_add(graph, &multiples, make_binary(graph, OP_FLOOR_DIV, left, node->args[1]), 1);
  return linear_node(graph, &multiples);
}

static Node *linearised(Rewriter *rewriter, Node *original) {
  Node *node = original->known ? original : rewrite_arguments(rewriter, original);
  if (node->type != TYPE_INT || node->known) return node;
  bool divides = (node->op == OP_FLOOR_DIV || node->op == OP_MOD) && node->args[1]->known &&
                 !node->args[1]->is_capacity && node->args[1]->value.integer > 0 && !node->args[0]->has_load;
  return divides ? without_multiples(rewriter->graph, node) : int_offset(rewriter->graph, node, 0);
}

Node *in_linear_form(Graph *graph, Node *node) { return rewrite_with(graph, node, linearised, NULL); }

Nodes bounds_in(Graph *graph, Node *bound, Op op) {
  // `u <= min(t, 4)` ends at min(t, 4) + 1.
  bool is_shifted = bound->op == OP_ADD && bound->args[0]->op == op && bound->args[1]->op == OP_CONSTANT;
  const Node *extreme = is_shifted ? bound->args[0] : bound;
  if (extreme->op != op || bound->known || (is_shifted && bound->has_load)) return just(graph->context, bound);
  Nodes bounds = nodes_joined(graph->context, bounds_in(graph, extreme->args[0], op),
                              bounds_in(graph, extreme->args[1], op));
  for (int i = 0; is_shifted && i < bounds.count; i++)
    bounds.items[i] = int_combine(graph, bounds.items[i], 1, bound->args[1]);
  return bounds;
}

Node *tighter_bound(Graph *graph, Op op, Node *bound, Node *other) {
  if (nodes_find(&(Nodes){bound->args, bound->op == op ? 2 : 0, 0}, other) >= 0) return bound;
  for (int turn = 0; turn < 2; turn++) {
    Node *kept = turn ? other : bound, *gap = int_subtract(graph, kept, turn ? bound : other);
    Interval interval = interval_of(graph, gap);
    if (!interval.is_capacity && (op == OP_MAX ? interval.least >= 0 : interval.most <= 0)) return kept;
  }
  return make_binary(graph, op, bound, other);
}

bool can_fault(Context *context, Nodes roots) {
  Nodes nodes = nodes_under_all(context, roots);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_CHECKED && !is_constant((*node)->args[2], 0)) return true;
  }
  return false;
}

Node *safe_subscript(Graph *graph, Node *subscript, Node *extent) {
  return make_op(graph, OP_CHECKED, (Node *[]){subscript, extent, make_bool(graph, false), make_int(graph, 0)});
}

// Whether the node depends on the index, or on one whose range follows it.
static bool follows(const Node *node, const Node *index) {
  FOR_EACH (item, node->free) {
    const Node *own = *item;
    if (own == index || (own->op == OP_INDEX && own->low && own->id > index->id &&
                         (follows(own->low, index) || follows(own->high, index))))
      return true;
  }
  return false;
}

static Node *made_safe(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  if (!follows(original, rewriter->state)) return original;
  Node *node = rewrite_arguments(rewriter, original), *subscripts[RICCI_MAX_RANK];
  if (node->op != OP_LOAD) return node;
  for (int axis = 0; axis < node->count; axis++) {
    Node *subscript = subscripts[axis] = node->args[axis];
    if (subscript->op == OP_CHECKED || !follows(subscript, rewriter->state)) continue;
    Interval interval = interval_of(graph, subscript);
    if (interval.least >= 0 && interval.most < (double)node->tensor->shape[axis]) continue;
    Node *extent = tensor_extent(graph, node->tensor, axis);
    subscripts[axis] = safe_subscript(graph, subscript,
                                      extent->type == TYPE_INT ? extent : make_size(graph, node->tensor, axis));
  }
  return remake(graph, node, subscripts);
}

Node *with_safe_reads(Graph *graph, Node *node, const Node *index) {
  return rewrite_with(graph, node, made_safe, (void *)index);
}

// A range from the offsets of ragged rows is taken to be as long as their mean.
static double typical_size(Graph *graph, Node *index) {
  Nodes nodes = nodes_under(graph->context, make_binary(graph, OP_LT, index->low, index->high));
  FOR_EACH (node, nodes) {
    const Rows *rows = rows_of_offset(*node);
    if (rows) return (double)rows_total(rows) / (double)larger(1, rows->count);
  }
  return index_size(graph, index);
}

Node *box_of(Graph *graph, Node *index, Node *node) { return box_for(graph, index, node, TO_STORE); }

Node *box_for(Graph *graph, Node *index, Node *node, BoxUse use) {
  Interval interval = interval_of(graph, index);
  double size = typical_size(graph, index);
  // A node without the indices that bound the range needs one box for all of their values.
  Nodes bounding = make_binary(graph, OP_LT, index->low, index->high)->free;
  bool is_shared = interval.most < 2 * size * indices_size(graph, bounding);
  FOR_EACH (outer, bounding) {
    is_shared &= !depends_on(node, *outer);
  }
  bool is_filled = size >= (use == TO_NEST ? LEAST_NESTED_RANGE : LEAST_BOXED_RANGE) &&
                   (use > TO_STORE_SAFELY || interval.most <= SPARSEST_BOX * size);
  if (interval.least < 0 || interval.most < 0 || interval.most > 0x1p48 || (!is_shared && !is_filled))
    return NULL;
  int64_t length = (int64_t)interval.most + 1;
  Node *extent = interval.is_capacity ? NULL : make_parameter(graph, length);
  Nodes nodes = nodes_under(graph->context, node);
  bool may_leave_axes = use == TO_STORE_SAFELY;
  FOR_EACH (read, nodes) {
    // A range that grows with the box could take any time.
    for (int i = ARG_LOW; op_is_reducer((*read)->op) && i <= ARG_HIGH; i++)
      may_leave_axes &= !depends_on((*read)->args[i], index);
    Tensor *tensor = (*read)->op == OP_LOAD && interval.is_capacity ? (*read)->tensor : NULL;
    if (tensor && tensor->rows && (*read)->args[0] == index && tensor->rows->total->value.integer == length)
      extent = tensor->rows->total;
  }
  if (!extent || can_fault(graph->context, just(graph->context, node))) return NULL;
  Node *box = make_index(graph, index->name, make_int(graph, 0), extent),
       *boxed = substitute_one(graph, node, index, box);
  return may_leave_axes || with_safe_reads(graph, boxed, box) == boxed ? box : NULL;
}

double range_size(Graph *graph, Node *low, Node *high) {
  if (low->known && high->known) return (double)larger(0, high->value.integer - low->value.integer);
  Nodes lows = bounds_in(graph, low, OP_MAX), highs = bounds_in(graph, high, OP_MIN);
  double size = INFINITY;
  for (int pair = 0; pair < lows.count * highs.count; pair++) {
    Node *length = int_subtract(graph, highs.items[pair / lows.count], lows.items[pair % lows.count]);
    Node *longest = extreme_over_ranges(graph, length, true);
    if (longest && longest->known) size = fmin(size, fmax(1, number_real(longest->value)));
  }
  return isfinite(size) ? size : UNKNOWN_RANGE_SIZE;
}

double index_size(Graph *graph, const Node *index) {
  return index->op == OP_INDEX ? range_size(graph, index->low, index->high) : 1;
}

double size_apart(Graph *graph, const Node *node, const Node *other) {
  double size = 1;
  FOR_EACH (index, node->free) {
    size *= depends_on(other, *index) ? 1 : index_size(graph, *index);
  }
  return size;
}

double indices_size(Graph *graph, Nodes indices) {
  double size = 1;
  FOR_EACH (index, indices) {
    size *= index_size(graph, *index);
  }
  return size;
}

double shorter_side(Graph *graph, const Node *product) {
  return fmin(size_apart(graph, product->args[0], product->args[1]),
              size_apart(graph, product->args[1], product->args[0]));
}
