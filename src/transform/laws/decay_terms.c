#include "transform/laws/decay_terms.h"

#include "ir/linear.h"

enum { MAX_PRODUCTS = 8, MAX_FACTOR_DEPTH = 24 };

static bool moves_with_bound(const DecayReader *reader, const Node *node) {
  FOR_EACH (index, reader->second->free) {
    if (depends_on(node, *index)) return true;
  }
  return false;
}

static Interval interval_at_second(const DecayReader *reader, Node *node) {
  return interval_of(reader->graph, substitute_one(reader->graph, node, reader->index, reader->second));
}

// The change of an integer over a distance. NULL unless that takes it further from 0.
static Node *change_of_count(DecayReader *reader, Node *gap, Node *distance) {
  Graph *graph = reader->graph;
  Linear sum = linear_of(graph, gap);
  int64_t factor;
  if (!linear_factor(&sum, reader->index, &factor) || !factor || reader->time_now) return NULL;
  Interval first = interval_at_second(reader, gap);
  if (first.is_capacity || (factor * reader->away > 0 ? first.least < 0 : first.most > 0)) return NULL;
  reader->time = reader->index;
  return BINARY(make_real(graph, (double)(factor * reader->away)), MUL, distance);
}

// The same for a difference of one expression at two places, such as t[i] - t[j].
static Node *change_of_time(DecayReader *reader, Node *gap, Node *distance) {
  Graph *graph = reader->graph;
  int side = depends_on(gap->args[1], reader->index);
  Node *time = gap->args[side], *now = gap->args[!side];
  Nodes bounding = reader->second->free;
  if (bounding.count != 1 || time->nesting || moves_with_bound(reader, time) ||
      substitute_one(graph, time, reader->index, bounding.items[0]) != now ||
      (reader->time && reader->time != time))
    return NULL;
  reader->time = time, reader->time_now = now;
  return BINARY(side ? reader->sense : make_unary(graph, OP_NEG, reader->sense), MUL, distance);
}

// The change over a distance of a node that is proportional to a gap; NULL for other nodes.
static Node *change_of(DecayReader *reader, Node *node, Node *distance) {
  Op op = node->op;
  if (op == OP_REAL)
    return node->args[0]->type == TYPE_INT ? change_of_count(reader, node->args[0], distance) : NULL;
  if (op == OP_SUB) return change_of_time(reader, node, distance);
  if (op != OP_NEG && op != OP_MUL && op != OP_CHAIN && op != OP_DIV) return NULL;
  Node *args[2] = {node->args[0], node->args[node->count - 1]};
  int side = op != OP_NEG && op != OP_DIV && depends_on(args[1], reader->index);
  if (op != OP_NEG && depends_on(args[!side], reader->index)) return NULL;
  args[side] = change_of(reader, args[side], distance);
  return args[side] ? make_op(reader->graph, op, args) : NULL;
}

// The factor by which an exponential changes over a distance; NULL for other nodes.
static Node *weight_of(DecayReader *reader, Node *node) {
  if (node->op != OP_EXP && (node->op != OP_POW || depends_on(node->args[0], reader->index))) return NULL;
  Node *args[2] = {node->args[0]};
  args[node->count - 1] = change_of(reader, node->args[node->count - 1], reader->distance);
  return args[node->count - 1] ? make_op(reader->graph, node->op, args) : NULL;
}

// Whether a condition fails for all terms but the nearest, as that in the slope of a power does.
static bool is_only_near(const DecayReader *reader, Node *condition) {
  Graph *graph = reader->graph;
  if (condition->op == OP_AND)
    return is_only_near(reader, condition->args[0]) || is_only_near(reader, condition->args[1]);
  if (condition->op != OP_LT || condition->args[0]->type != TYPE_INT) return is_constant(condition, 0);
  Linear sum = linear_of(graph, int_subtract(graph, condition->args[0], condition->args[1]));
  int64_t factor;
  return linear_factor(&sum, reader->index, &factor) && factor * reader->away > 0 &&
         interval_at_second(reader, linear_node(graph, &sum)).least >= 0;
}

static DecayTerms only(const DecayReader *reader, DecayTerm term) {
  DecayTerms terms = {0};
  PUSH(reader->graph->context, terms, term);
  return terms;
}

static DecayTerms multiplied(const DecayReader *reader, Op op, DecayTerms left, DecayTerms right) {
  Graph *graph = reader->graph;
  DecayTerms products = {0};
  for (int i = 0; i < left.count * right.count && left.count * right.count <= MAX_PRODUCTS; i++) {
    const DecayTerm *a = &left.items[i / right.count], *b = &right.items[i % right.count];
    PUSH(graph->context, products,
         (DecayTerm){
             optional_product(graph, op, a->own, b->own), optional_product(graph, op, a->written, b->written),
             optional_product(graph, op, a->far, b->far), optional_product(graph, op, a->weight, b->weight),
             nodes_joined(graph->context, a->rises, b->rises),
             nodes_joined(graph->context, a->gradients, b->gradients)});
  }
  return products;
}

static DecayTerms negated(const DecayReader *reader, DecayTerms terms) {
  Node *sign = make_real(reader->graph, -1);
  return multiplied(reader, OP_MUL, only(reader, (DecayTerm){.written = sign, .far = sign}), terms);
}

static DecayTerms read_factor(DecayReader *reader, Node *node, int depth);

static DecayTerms read_sum(DecayReader *reader, Node *node, int depth) {
  DecayTerms terms = read_factor(reader, node->args[0], depth),
             others = read_factor(reader, node->args[1], depth);
  if (node->op == OP_SUB) others = negated(reader, others);
  if (!terms.count || !others.count || terms.count + others.count > MAX_PRODUCTS) return (DecayTerms){0};
  FOR_EACH (other, others) {
    PUSH(reader->graph->context, terms, *other);
  }
  return terms;
}

static DecayTerms read_inverse(DecayReader *reader, Node *divisor) {
  Graph *graph = reader->graph;
  Node *one = make_real(graph, 1), *inverse = BINARY(one, DIV, divisor);
  if (!depends_on(divisor, reader->index)) return only(reader, (DecayTerm){.written = inverse, .far = inverse});
  Node *weight = weight_of(reader, divisor);
  return only(reader, weight
                          ? (DecayTerm){.written = inverse, .far = inverse, .weight = BINARY(one, DIV, weight)}
                          : (DecayTerm){.own = inverse});
}

static DecayTerms read_factor(DecayReader *reader, Node *node, int depth) {
  Graph *graph = reader->graph;
  Node **args = node->args;
  if (!depends_on(node, reader->index)) return only(reader, (DecayTerm){.written = node, .far = node});
  if (!moves_with_bound(reader, node)) return only(reader, (DecayTerm){.own = node});
  if (depth++ > MAX_FACTOR_DEPTH) return (DecayTerms){0};
  Node *weight = weight_of(reader, node), *gradient = change_of(reader, node, make_real(graph, 1));
  if (weight) return only(reader, (DecayTerm){.written = node, .far = node, .weight = weight});
  if (gradient)
    return only(reader, (DecayTerm){.written = node,
                                    .rises = just(graph->context, node),
                                    .gradients = just(graph->context, gradient)});
  if (node->op == OP_CHAIN) reader->product = OP_CHAIN;
  if (node->op == OP_NEG) return negated(reader, read_factor(reader, args[0], depth));
  if (node->op == OP_ADD || node->op == OP_SUB) return read_sum(reader, node, depth);
  if (node->op == OP_MUL || node->op == OP_CHAIN || node->op == OP_DIV) {
    DecayTerms left = read_factor(reader, args[0], depth);
    if (!left.count) return left;
    return node->op == OP_DIV ? multiplied(reader, OP_MUL, left, read_inverse(reader, args[1]))
                              : multiplied(reader, node->op, left, read_factor(reader, args[1], depth));
  }
  if (node->op != OP_IFELSE || !is_only_near(reader, args[0])) return (DecayTerms){0};
  DecayTerms terms = read_factor(reader, args[2], depth);
  if (terms.count != 1 || terms.items[0].own) return (DecayTerms){0};
  terms.items[0].written = node;
  return terms;
}

// Takes `abs` off the integers whose sign the ranges decide.
static Node *with_known_signs(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  if (!depends_on(original, rewriter->state) || original->op == OP_LOAD) return original;
  Node *node = rewrite_arguments(rewriter, original);
  for (int sign = -1; sign <= 1 && node->op == OP_ABS && node->type == TYPE_INT; sign += 2) {
    Node *signed_gap = int_combine(graph, make_int(graph, 0), sign, node->args[0]);
    Node *least = extreme_over_ranges(graph, signed_gap, false);
    if (least && least->op == OP_CONSTANT && least->value.integer >= 0) return signed_gap;
  }
  return node;
}

DecayTerms read_decay_terms(DecayReader *reader, Node *term) {
  reader->product = OP_MUL;
  return read_factor(reader, rewrite_with(reader->graph, term, with_known_signs, reader->index), 0);
}
