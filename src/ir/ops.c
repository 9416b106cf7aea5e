#include "ir/ops.h"

#include <math.h>
#include <string.h>

#include "ir/special.h"

#define AS_ROW(op, name, spelling, form, arity, gives, cost, binding)                                          \
  {name, spelling, FORM_##form, arity, GIVES_##gives, cost, BINDS_##binding},
const Operation operations[OP_COUNT] = {OPERATIONS(AS_ROW)};

Op op_spelled(const char *spelling, Form form) {
  Op op = 0;
  while (op < OP_COUNT && (operations[op].form != form || strcmp(operations[op].spelling, spelling) != 0)) op++;
  return op;
}

int64_t number_integer(Number number) {
  if (!number.is_real) return number.integer;
  return fabs(number.real) < 0x1p62 ? (int64_t)number.real
         : number.real > 0          ? INT64_C(1) << 62
                                    : -(INT64_C(1) << 62);
}

static int64_t integer_remainder(int64_t a, int64_t b) {
  int64_t remainder = b == 0 || b == -1 ? 0 : a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static int64_t apply_to_integers(Op op, int64_t a, int64_t b) {
  switch (op) {
  case OP_LT: return a < b;
  case OP_LE: return a <= b;
  case OP_GT: return a > b;
  case OP_GE: return a >= b;
  case OP_EQ: return a == b;
  case OP_NE: return a != b;
  case OP_OR: return a || b;
  case OP_AND: return a && b;
  case OP_NOT: return !a;
  case OP_ISNAN: return 0;
  case OP_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
  case OP_SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
  case OP_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
  case OP_NEG: return (int64_t)(0 - (uint64_t)a);
  case OP_MOD: return integer_remainder(a, b);
  case OP_FLOOR_DIV:
    if (b == 0 || b == -1) return apply_to_integers(OP_MUL, a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  case OP_ABS: return a < 0 ? apply_to_integers(OP_NEG, a, 0) : a;
  case OP_SIGN: return (a > 0) - (a < 0);
  case OP_RELU: return a < 0 ? 0 : a;
  case OP_MIN: return b < a ? b : a;
  case OP_MAX: return b > a ? b : a;
  default: return a; // floor, ceil, round and detach
  }
}

static double real_remainder(double a, double b) {
  double remainder = fmod(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static double apply_to_reals(Op op, double a, double b) {
  if (op >= OP_SINC && op <= OP_ERFCX_DERIVATIVE) return special_value(op, a, b);
  switch (op) {
  case OP_LT: return a < b;
  case OP_LE: return a <= b;
  case OP_GT: return a > b;
  case OP_GE: return a >= b;
  case OP_EQ: return a == b;
  case OP_NE: return a != b;
  case OP_OR: return a != 0 || b != 0;
  case OP_AND: return a != 0 && b != 0;
  case OP_NOT: return a == 0;
  case OP_ISNAN: return isnan(a) != 0;
  case OP_ADD: return a + b;
  case OP_SUB: return a - b;
  case OP_MUL: return a * b;
  case OP_DIV: return a / b;
  case OP_MOD: return real_remainder(a, b);
  case OP_FLOOR_DIV: return floor(a / b);
  case OP_POW: return b == 0.5 ? sqrt(a) : pow(a, b);
  case OP_NEG: return -a;
  case OP_ABS: return fabs(a);
  case OP_QUICK_SIGN: return 2 * apply_to_reals(OP_SIGN, a, b);
  case OP_SIGN: return a > 0 ? 1 : a < 0 ? -1 : a;
  case OP_SQRT: return sqrt(a);
  case OP_RSQRT: return 1 / sqrt(a);
  case OP_CBRT: return cbrt(a);
  case OP_EXP: return exp(a);
  case OP_EXP2: return exp2(a);
  case OP_EXPM1: return expm1(a);
  case OP_LOG: return log(a);
  case OP_LOG1P: return log1p(a);
  case OP_LOG2: return log2(a);
  case OP_LOG10: return log10(a);
  case OP_SIN: return sin(a);
  case OP_COS: return cos(a);
  case OP_TAN: return tan(a);
  case OP_ASIN: return asin(a);
  case OP_ACOS: return acos(a);
  case OP_ATAN: return atan(a);
  case OP_ATAN2: return atan2(a, b);
  case OP_SINH: return sinh(a);
  case OP_COSH: return cosh(a);
  case OP_TANH: return tanh(a);
  case OP_ASINH: return asinh(a);
  case OP_ACOSH: return acosh(a);
  case OP_ATANH: return atanh(a);
  case OP_HYPOT: return hypot(a, b);
  case OP_ERF: return erf(a);
  case OP_ERFC: return erfc(a);
  case OP_SIGMOID: return a < 0 ? exp(a) / (1 + exp(a)) : 1 / (1 + exp(-a));
  case OP_SOFTPLUS: return (a > 0 ? a : 0) + log1p(exp(-fabs(a)));
  case OP_LOGADDEXP: return a == b ? a + M_LN2 : apply_to_reals(OP_MAX, a, b) + log1p(exp(-fabs(a - b)));
  case OP_RELU: return a < 0 ? 0 : a;
  case OP_FLOOR: return floor(a);
  case OP_CEIL: return ceil(a);
  case OP_ROUND: return rint(a);
  case OP_MIN: return b < a || isnan(b) ? b : a;
  case OP_MAX: return b > a || isnan(b) ? b : a;
  case OP_CHAIN: return a == 0 || b == 0 ? 0 : a * b;
  case OP_RECIPROCAL: return 1 / a;
  default: return a; // real and detach
  }
}

// Output number `key` of SplitMix64 (Steele, Lea and Flood, 2014). Generated code has the same.
static uint64_t scrambled(uint64_t key) {
  uint64_t x = (key + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// It stays below 1 when it is rounded to float32.
static double uniform(uint64_t key) { return fmin((double)(scrambled(key) >> 12) * 0x1p-52, 1 - 0x1p-24); }

static Number apply_to_keys(Op op, uint64_t a, uint64_t b) {
  if (op == OP_HASH) return integer_number((int64_t)(scrambled(a) + b));
  if (op == OP_UNIFORM) return real_number(uniform(a));
  const uint64_t half = UINT64_C(1) << 63;
  return real_number(sqrt(-2 * log(uniform(a + half) + 0x1p-53)) * cos(2 * M_PI * uniform(a + half / 2)));
}

Number op_apply(Op op, const Number *operands) {
  if (op == OP_INT) return integer_number(number_integer(operands[0]));
  if (op == OP_DIGIT) {
    int64_t quotient = apply_to_integers(OP_FLOOR_DIV, operands[0].integer, operands[1].integer);
    return integer_number(integer_remainder(quotient, operands[2].integer));
  }
  if (op == OP_IFELSE) {
    Number chosen = operands[number_real(operands[0]) != 0 ? 1 : 2];
    return operands[1].is_real || operands[2].is_real ? real_number(number_real(chosen)) : chosen;
  }
  Number a = operands[0], b = operands[operations[op].arity - 1];
  if (op_takes_keys(op)) return apply_to_keys(op, (uint64_t)number_integer(a), (uint64_t)number_integer(b));
  if (op == OP_FILLER) return integer_number(number_real(b) > 0 ? INT64_MAX : INT64_MIN);
  Gives gives = operations[op].gives;
  if (gives != GIVES_REAL && !a.is_real && !b.is_real)
    return integer_number(apply_to_integers(op, a.integer, b.integer));
  double result = apply_to_reals(op, number_real(a), number_real(b));
  return gives == GIVES_BOOL ? integer_number(result != 0) : real_number(result);
}
