#include "ir/linear.h"

#include <stdlib.h>

// Larger factors and constants stay atoms, so that no arithmetic here overflows.
#define FACTOR_LIMIT (INT64_C(1) << 20)
#define CONSTANT_LIMIT (INT64_C(1) << 36)

static bool is_small_integer(const Node *node, int64_t limit) {
  return node->op == OP_CONSTANT && !node->value.is_real && node->value.integer < limit &&
         node->value.integer > -limit;
}

static void add_atom(Graph *graph, Linear *sum, Node *atom, int64_t factor) {
  int at = 0;
  while (at < sum->terms.count && sum->terms.items[at].atom->id < atom->id) at++;
  if (at == sum->terms.count || sum->terms.items[at].atom != atom) {
    PUSH(graph->context, sum->terms, (LinearTerm){0});
    for (int i = sum->terms.count - 1; i > at; i--) sum->terms.items[i] = sum->terms.items[i - 1];
    sum->terms.items[at] = (LinearTerm){atom, 0};
  }
  sum->terms.items[at].factor += factor;
  if (sum->terms.items[at].factor != 0) return;
  sum->terms.count--;
  for (int i = at; i < sum->terms.count; i++) sum->terms.items[i] = sum->terms.items[i + 1];
}

void linear_add(Graph *graph, Linear *sum, Node *node, int64_t factor) {
  Node **args = node->args;
  int constant_side = -1;
  for (int side = 0; side < 2 && node->op == OP_MUL; side++)
    if (is_small_integer(args[side], FACTOR_LIMIT / larger(1, llabs(factor)))) constant_side = side;
  if (is_small_integer(node, CONSTANT_LIMIT)) {
    sum->constant += factor * node->value.integer;
  } else if (node->op == OP_ADD || node->op == OP_SUB) {
    linear_add(graph, sum, args[0], factor);
    linear_add(graph, sum, args[1], node->op == OP_ADD ? factor : -factor);
  } else if (node->op == OP_NEG) {
    linear_add(graph, sum, args[0], -factor);
  } else if (constant_side >= 0) {
    linear_add(graph, sum, args[1 - constant_side], factor * args[constant_side]->value.integer);
  } else {
    add_atom(graph, sum, node, factor);
  }
}

Linear linear_of(Graph *graph, Node *node) {
  Linear sum = {0};
  linear_add(graph, &sum, node, 1);
  return sum;
}

static Node *append_term(Graph *graph, Node *total, Node *magnitude, bool negative) {
  if (total) return make_binary(graph, negative ? OP_SUB : OP_ADD, total, magnitude);
  return negative ? make_unary(graph, OP_NEG, magnitude) : magnitude;
}

Node *linear_node(Graph *graph, const Linear *sum) {
  Node *total = NULL;
  int64_t constant = sum->constant;
  for (int negative = 0; negative < 2; negative++) {
    if (negative && !total && constant > 0) {
      total = make_int(graph, constant);
      constant = 0;
    }
    FOR_EACH (term, sum->terms) {
      if ((term->factor < 0) != negative) continue;
      int64_t size = llabs(term->factor);
      Node *magnitude = size == 1 ? term->atom : make_binary(graph, OP_MUL, make_int(graph, size), term->atom);
      total = append_term(graph, total, magnitude, negative);
    }
  }
  return constant || !total ? append_term(graph, total, make_int(graph, llabs(constant)), constant < 0) : total;
}

bool linear_factor(const Linear *sum, const Node *index, int64_t *factor) {
  *factor = 0;
  FOR_EACH (term, sum->terms) {
    if (term->atom == index)
      *factor = term->factor;
    else if (depends_on(term->atom, index))
      return false;
  }
  return true;
}

Node *int_combine(Graph *graph, Node *a, int64_t factor, Node *b) {
  Linear sum = linear_of(graph, a);
  linear_add(graph, &sum, b, factor);
  return linear_node(graph, &sum);
}

Node *int_offset(Graph *graph, Node *a, int64_t offset) {
  return int_combine(graph, a, 1, make_int(graph, offset));
}
Node *int_subtract(Graph *graph, Node *a, Node *b) { return int_combine(graph, a, -1, b); }

bool same_integer(Graph *graph, Node *a, Node *b) {
  if (a == b) return true;
  Node *difference = int_subtract(graph, a, b);
  return difference->known && number_real(difference->value) == 0;
}

Node *int_extreme(Graph *graph, Op op, Node *a, Node *b) {
  Node *difference = int_subtract(graph, a, b);
  if (difference->op == OP_CONSTANT) return (number_real(difference->value) < 0) == (op == OP_MIN) ? a : b;
  if (is_constant(a, 0) && (b->op == OP_SIZE || b->op == OP_ROW_SIZE)) return op == OP_MIN ? a : b;
  return make_binary(graph, op, a, b);
}

Node *range_length(Graph *graph, Node *low, Node *high) {
  Node *length = int_subtract(graph, high, low);
  bool clamped = length->op == OP_MAX && is_constant(length->args[0], 0);
  return clamped ? length : int_extreme(graph, OP_MAX, make_int(graph, 0), length);
}

Node *extreme_over_ranges(Graph *graph, Node *node, bool upward) {
  while (node->free.count) {
    Node *innermost = node->free.items[node->free.count - 1];
    Linear sum = linear_of(graph, node);
    int64_t factor;
    if (!innermost->low || !linear_factor(&sum, innermost, &factor)) return NULL;
    linear_add(graph, &sum, innermost, -factor);
    linear_add(graph, &sum, (factor > 0) == upward ? int_offset(graph, innermost->high, -1) : innermost->low,
               factor);
    node = linear_node(graph, &sum);
  }
  return node;
}

bool is_quotient(const Node *node) {
  return node->op == OP_FLOOR_DIV && node->type == TYPE_INT && node->args[1]->op == OP_CONSTANT &&
         node->args[1]->value.integer > 1 && node->args[1]->value.integer < 1 << 16;
}

int64_t fixed_length(Graph *graph, Node *low, Node *high) {
  Linear sum = linear_of(graph, int_subtract(graph, high, low)), rest = {.constant = sum.constant};
  Node *quotient = NULL;
  FOR_EACH (term, sum.terms) {
    Node *atom = term->atom;
    if (atom->known || !is_quotient(atom) || term->factor != 1 ||
        (quotient && quotient->args[1] != atom->args[1]))
      linear_add(graph, &rest, atom, term->factor);
    else // div(a, s) + div(b, s) is at most div(a + b, s)
      quotient = !quotient
                     ? atom
                     : make_binary(graph, OP_FLOOR_DIV, int_combine(graph, quotient->args[0], 1, atom->args[0]),
                                   atom->args[1]);
  }
  if (quotient) linear_add(graph, &rest, quotient, 1);
  Node *length = linear_node(graph, &rest);
  return length->known && !length->is_capacity ? larger(0, length->value.integer) : -1;
}

Node *without_quotient(Graph *graph, Node *fact, const Node *index) {
  Linear sum = linear_of(graph, fact);
  FOR_EACH (term, sum.terms) {
    Node *atom = term->atom;
    if (atom->known || !is_quotient(atom) || llabs(term->factor) != 1 || (index && !depends_on(atom, index)))
      continue;
    int64_t divisor = atom->args[1]->value.integer;
    Node *dividend =
        term->factor > 0 ? atom->args[0] : int_subtract(graph, make_int(graph, divisor - 1), atom->args[0]);
    return without_quotient(
        graph, int_combine(graph, dividend, divisor, int_combine(graph, fact, -term->factor, atom)), index);
  }
  return fact;
}
