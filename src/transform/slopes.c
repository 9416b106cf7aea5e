#include "transform/slopes.h"

#include <math.h>

#include "ir/linear.h"
#include "transform/algebra.h"
#include "transform/laws/laws.h"

#define NUMBER(value) make_int(graph, value)
#define CALL(op, a) make_unary(graph, OP_##op, a)
#define SQUARE(a) BINARY(a, POW, NUMBER(2))
#define INVERSE(a) BINARY(NUMBER(1), DIV, a)
#define ZERO_WHERE(condition, slope) make_ifelse(graph, condition, NUMBER(0), slope)
#define ONE_WHERE(condition) only_if(graph, condition, NUMBER(1))

static Node *power_slope(Graph *graph, Node *base, Node *exponent, Node *value) {
  Node *at_zero = BINARY(base, EQ, NUMBER(0));
  if (exponent->op != OP_CONSTANT)
    return ZERO_WHERE(BINARY(at_zero, AND, BINARY(exponent, LT, NUMBER(1))),
                      chain(graph, exponent, BINARY(base, POW, BINARY(exponent, SUB, NUMBER(1)))));
  double power = number_real(exponent->value);
  if (power == 0 || power == 1) return scale(graph, power, NUMBER(1));
  if (power == 2) return scale(graph, 2, base);
  if (power == 0.5) return scale(graph, 0.5, ZERO_WHERE(BINARY(value, EQ, NUMBER(0)), INVERSE(value)));
  Node *lower = BINARY(base, POW, power == 3 ? NUMBER(2) : make_real(graph, power - 1));
  return scale(graph, power, power < 1 ? ZERO_WHERE(at_zero, lower) : lower);
}

static Node *gelu_slope(Graph *graph, Node *x) {
  Node *bell = CALL(EXP, scale(graph, -0.5, SQUARE(x)));
  return add_terms(graph, scale(graph, 0.5, CALL(ERFC, scale(graph, -M_SQRT1_2, x))),
                   scale(graph, M_2_SQRTPI * M_SQRT1_2 / 2, chain(graph, x, bell)));
}

static Node *order_plus(Graph *graph, Node *order, int step) {
  return order->op == OP_CONSTANT ? NUMBER(number_integer(order->value) + step)
                                  : BINARY(order, ADD, NUMBER(step));
}

// J(n)' is (J(n - 1) - J(n + 1)) / 2, and J(-1) is -J(1).
static Node *slope_in_family(Graph *graph, Op op, Node *order, Node *x) {
  Node *next = make_binary(graph, op, order_plus(graph, order, 1), x);
  if (op != OP_BESSELJ) return next;
  if (is_constant(order, 0)) return CALL(NEG, next);
  Node *before = make_binary(graph, op, order_plus(graph, order, -1), x);
  if (order->op != OP_CONSTANT)
    before = make_ifelse(graph, BINARY(order, EQ, NUMBER(0)), CALL(NEG, next), before);
  return scale(graph, 0.5, BINARY(before, SUB, next));
}

static Node *function_slope(Graph *graph, Op op, Node *x, Node *y) {
  switch (op) {
  case OP_REAL: return NUMBER(1);
  case OP_NEG: return NUMBER(-1);
  case OP_ABS: return CALL(SIGN, x);
  case OP_RELU: return ONE_WHERE(BINARY(y, GT, NUMBER(0)));
  case OP_SQRT: return power_slope(graph, x, make_real(graph, 0.5), y);
  case OP_RSQRT: return scale(graph, -0.5, ZERO_WHERE(BINARY(x, EQ, NUMBER(0)), BINARY(y, DIV, x)));
  case OP_CBRT: return ZERO_WHERE(BINARY(y, EQ, NUMBER(0)), INVERSE(scale(graph, 3, SQUARE(y))));
  case OP_EXP: return y;
  case OP_EXPM1: return CALL(EXP, x);
  case OP_LOG: return INVERSE(x);
  case OP_LOG1P: return INVERSE(BINARY(NUMBER(1), ADD, x));
  case OP_LOG2: return scale(graph, M_LOG2E, INVERSE(x));
  case OP_LOG10: return scale(graph, M_LOG10E, INVERSE(x));
  case OP_SIN: return CALL(COS, x);
  case OP_COS: return CALL(NEG, CALL(SIN, x));
  case OP_TAN: return BINARY(NUMBER(1), ADD, SQUARE(y));
  case OP_ASIN: return CALL(RSQRT, BINARY(BINARY(NUMBER(1), SUB, x), MUL, BINARY(NUMBER(1), ADD, x)));
  case OP_ACOS: return CALL(NEG, function_slope(graph, OP_ASIN, x, NULL));
  case OP_ATAN: return INVERSE(BINARY(NUMBER(1), ADD, SQUARE(x)));
  case OP_SINH: return CALL(COSH, x);
  case OP_COSH: return CALL(SINH, x);
  case OP_TANH: return BINARY(NUMBER(1), SUB, SQUARE(y));
  case OP_ASINH: return CALL(RSQRT, BINARY(NUMBER(1), ADD, SQUARE(x)));
  case OP_ERF: return scale(graph, M_2_SQRTPI, CALL(EXP, CALL(NEG, SQUARE(x))));
  case OP_ERFC: return scale(graph, -1, function_slope(graph, OP_ERF, x, NULL));
  case OP_SIGMOID: return BINARY(y, MUL, BINARY(NUMBER(1), SUB, y));
  case OP_SOFTPLUS: return CALL(SIGMOID, x);
  case OP_ATANH: return INVERSE(BINARY(BINARY(NUMBER(1), SUB, x), MUL, BINARY(NUMBER(1), ADD, x)));
  case OP_ACOSH:
    return BINARY(CALL(RSQRT, BINARY(x, SUB, NUMBER(1))), MUL, CALL(RSQRT, BINARY(x, ADD, NUMBER(1))));
  case OP_SINC: return BINARY(NUMBER(1), SINC_DERIVATIVE, x);
  case OP_GELU: return gelu_slope(graph, x);
  case OP_ERFCX: return BINARY(NUMBER(1), ERFCX_DERIVATIVE, x);
  case OP_ERFINV: return scale(graph, 1 / M_2_SQRTPI, CALL(EXP, SQUARE(y)));
  case OP_LGAMMA: return CALL(DIGAMMA, x);
  case OP_DIGAMMA: return BINARY(NUMBER(1), POLYGAMMA, x);
  case OP_BESSELJ0: return CALL(NEG, CALL(BESSELJ1, x));
  case OP_BESSELJ1: return slope_in_family(graph, OP_BESSELJ, NUMBER(1), x);
  default: return NULL; // steps, which are flat between their jumps
  }
}

bool is_guarded_logsumexp(Node *node) {
  const Node *total = without_guard(node);
  return total != node && (total->op == OP_LOGSUMEXP || (total->op == OP_LOAD && total->tensor->is_logsumexp));
}

Node *operand_slope(Graph *graph, Node *node, Node *value, int argument) {
  if (node->count == 1) return function_slope(graph, node->op, node->args[0], value);
  Node *a = node->args[0], *b = node->args[1];
  bool first = argument == 0;
  if (op_has_order(node->op)) return first ? NULL : slope_in_family(graph, node->op, a, b);
  switch (node->op) {
  case OP_ADD: return NUMBER(1);
  case OP_SUB: return NUMBER(first ? 1 : -1);
  case OP_MUL:
  case OP_CHAIN: return first ? b : a;
  case OP_DIV: return first ? INVERSE(b) : scale(graph, -1, chain(graph, value, INVERSE(b)));
  case OP_MOD: return first ? NUMBER(1) : CALL(NEG, BINARY(a, FLOOR_DIV, b));
  case OP_POW: return first ? power_slope(graph, a, b, value) : chain(graph, value, CALL(LOG, a));
  case OP_MIN: return ONE_WHERE(first ? BINARY(a, LE, b) : BINARY(a, GT, b));
  case OP_MAX: return ONE_WHERE(first ? BINARY(a, GE, b) : BINARY(a, LT, b));
  case OP_LOGADDEXP: {
    Node *own = first ? a : b;
    return ZERO_WHERE(BINARY(own, EQ, make_real(graph, -INFINITY)),
                      CALL(SIGMOID, BINARY(own, SUB, first ? b : a)));
  }
  case OP_HYPOT: return ZERO_WHERE(BINARY(value, EQ, NUMBER(0)), BINARY(first ? a : b, DIV, value));
  case OP_IFELSE:
    if (is_guarded_logsumexp(node)) return argument == 2 ? NUMBER(1) : NULL;
    return first ? NULL : ONE_WHERE(argument == 1 ? a : CALL(NOT, a));
  case OP_ATAN2: {
    Node *norm = BINARY(SQUARE(a), ADD, SQUARE(b));
    return scale(graph, first ? 1 : -1,
                 ZERO_WHERE(BINARY(norm, EQ, NUMBER(0)), BINARY(first ? b : a, DIV, norm)));
  }
  default: return NULL;
  }
}

Node *term_slope(Graph *graph, Node *reducer, Node *value, Node *index) {
  if (reducer->op == OP_MEAN) return INVERSE(range_length(graph, index->low, index->high));
  if (reducer->op == OP_LOGSUMEXP) {
    Node *shift = ZERO_WHERE(BINARY(value, EQ, make_real(graph, -INFINITY)), value);
    return CALL(EXP, BINARY(reducer_body_at(graph, reducer, index), SUB, shift));
  }
  if (reducer->op != OP_PROD) return NUMBER(1);
  // The product of the others. Dividing the whole by this term would fail where it is zero.
  Node *other, *term = open_reducer(graph, reducer, &other);
  if (other->high->op != OP_ROW_SIZE)
    return make_reducer(graph, OP_PROD, other, make_ifelse(graph, BINARY(other, EQ, index), NUMBER(1), term),
                        NULL);
  // Once rows are packed, no law could tell that these are running products.
  Node *before = make_index(graph, other->name, other->low, index),
       *after = make_index(graph, other->name, int_offset(graph, index, 1), other->high);
  return BINARY(make_reducer(graph, OP_PROD, before, substitute_one(graph, term, other, before), NULL), MUL,
                make_reducer(graph, OP_PROD, after, substitute_one(graph, term, other, after), NULL));
}

Node *winning_position(Graph *graph, Node *reducer, Node **exists) {
  static const Op finders[OP_COUNT] = {[OP_MINIMUM] = OP_ARGMIN,
                                       [OP_MAXIMUM] = OP_ARGMAX,
                                       [OP_SMALLEST] = OP_ARGSMALLEST,
                                       [OP_LARGEST] = OP_ARGLARGEST};
  if (!finders[reducer->op]) return NULL;
  Node *index, *term = open_reducer(graph, reducer, &index), *rank = reducer_rank(reducer);
  Node *length = int_subtract(graph, index->high, index->low);
  *exists = BINARY(rank ? rank : NUMBER(0), LT, length);
  if (rank && rank->op != OP_INDEX) *exists = BINARY(BINARY(NUMBER(0), LE, rank), AND, *exists);
  return make_reducer(graph, finders[reducer->op], index, term, rank);
}
