// The table of operations, and their meaning on single numbers.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Ordered so that the type of a sum is the largest of its operands'. OPEN is integer or real, as the inputs
// decide.
typedef enum { TYPE_BOOL, TYPE_INT, TYPE_OPEN, TYPE_REAL } Type;

typedef enum { FORM_LEAF, FORM_PREFIX, FORM_INFIX, FORM_FUNCTION, FORM_REDUCER, FORM_INTERNAL } Form;
// The type of the result: real; integer; bool; or that of the widest operand, and at least integer.
typedef enum { GIVES_REAL, GIVES_INT, GIVES_BOOL, GIVES_WIDEST } Gives;
enum {
  BINDS_OR = 1,
  BINDS_AND,
  BINDS_COMPARE,
  BINDS_ADD,
  BINDS_MULTIPLY,
  BINDS_PREFIX,
  BINDS_POWER,
  BINDS_ATOM
};

// The name is that of the function in generated code. The cost is in simple vector instructions.
// clang-format off
#define OPERATIONS(X) \
  /* op         name         spelling       form      arity gives  cost binding */ \
  X(CONSTANT,   "",          "",            LEAF,     0, WIDEST, 0, ATOM) \
  X(INDEX,      "",          "",            LEAF,     0, INT,    0, ATOM) \
  X(SIZE,       "",          "",            LEAF,     0, INT,    0, ATOM) \
  X(VARIABLE,   "",          "",            LEAF,     0, WIDEST, 0, ATOM) \
  X(LOAD,       "",          "",            LEAF,     0, WIDEST, 1, ATOM) \
  /* The extent of a ragged axis, in the row that the subscripts pick. */ \
  X(ROW_SIZE,   "",          "",            LEAF,     0, INT,    3, ATOM) \
  X(OR,         "or",        "||",          INFIX,    2, BOOL,   1, OR) \
  X(AND,        "and",       "&&",          INFIX,    2, BOOL,   1, AND) \
  X(LT,         "lt",        "<",           INFIX,    2, BOOL,   1, COMPARE) \
  X(LE,         "le",        "<=",          INFIX,    2, BOOL,   1, COMPARE) \
  X(GT,         "gt",        ">",           INFIX,    2, BOOL,   1, COMPARE) \
  X(GE,         "ge",        ">=",          INFIX,    2, BOOL,   1, COMPARE) \
  X(EQ,         "eq",        "==",          INFIX,    2, BOOL,   1, COMPARE) \
  X(NE,         "ne",        "!=",          INFIX,    2, BOOL,   1, COMPARE) \
  X(ADD,        "add",       "+",           INFIX,    2, WIDEST, 1, ADD) \
  X(SUB,        "sub",       "-",           INFIX,    2, WIDEST, 1, ADD) \
  X(MUL,        "mul",       "*",           INFIX,    2, WIDEST, 1, MULTIPLY) \
  X(DIV,        "div",       "/",           INFIX,    2, REAL,   6, MULTIPLY) \
  X(MOD,        "mod",       "%",           INFIX,    2, WIDEST, 60, MULTIPLY) \
  X(POW,        "pow",       "^",           INFIX,    2, REAL,   56, POWER) \
  X(NEG,        "neg",       "-",           PREFIX,   1, WIDEST, 1, PREFIX) \
  X(NOT,        "not",       "!",           PREFIX,   1, BOOL,   1, PREFIX) \
  X(ABS,        "abs",       "abs",         FUNCTION, 1, WIDEST, 1, ATOM) \
  X(SIGN,       "sign",      "sign",        FUNCTION, 1, WIDEST, 3, ATOM) \
  X(SQRT,       "sqrt",      "sqrt",        FUNCTION, 1, REAL,   8, ATOM) \
  X(RSQRT,      "rsqrt",     "rsqrt",       FUNCTION, 1, REAL,   12, ATOM) \
  X(CBRT,       "cbrt",      "cbrt",        FUNCTION, 1, REAL,   26, ATOM) \
  X(EXP,        "exp",       "exp",         FUNCTION, 1, REAL,   12, ATOM) \
  X(EXPM1,      "expm1",     "expm1",       FUNCTION, 1, REAL,   18, ATOM) \
  X(LOG,        "log",       "log",         FUNCTION, 1, REAL,   24, ATOM) \
  X(LOG1P,      "log1p",     "log1p",       FUNCTION, 1, REAL,   34, ATOM) \
  X(LOG2,       "log2",      "log2",        FUNCTION, 1, REAL,   24, ATOM) \
  X(LOG10,      "log10",     "log10",       FUNCTION, 1, REAL,   24, ATOM) \
  X(SIN,        "sin",       "sin",         FUNCTION, 1, REAL,   16, ATOM) \
  X(COS,        "cos",       "cos",         FUNCTION, 1, REAL,   16, ATOM) \
  X(TAN,        "tan",       "tan",         FUNCTION, 1, REAL,   20, ATOM) \
  X(ASIN,       "asin",      "asin",        FUNCTION, 1, REAL,   14, ATOM) \
  X(ACOS,       "acos",      "acos",        FUNCTION, 1, REAL,   14, ATOM) \
  X(ATAN,       "atan",      "atan",        FUNCTION, 1, REAL,   14, ATOM) \
  X(ATAN2,      "atan2",     "atan2",       FUNCTION, 2, REAL,   20, ATOM) \
  X(SINH,       "sinh",      "sinh",        FUNCTION, 1, REAL,   18, ATOM) \
  X(COSH,       "cosh",      "cosh",        FUNCTION, 1, REAL,   18, ATOM) \
  X(TANH,       "tanh",      "tanh",        FUNCTION, 1, REAL,   26, ATOM) \
  X(ASINH,      "asinh",     "asinh",       FUNCTION, 1, REAL,   34, ATOM) \
  X(ERF,        "erf",       "erf",         FUNCTION, 1, REAL,   18, ATOM) \
  X(ERFC,       "erfc",      "erfc",        FUNCTION, 1, REAL,   28, ATOM) \
  X(SIGMOID,    "sigmoid",   "sigmoid",     FUNCTION, 1, REAL,   20, ATOM) \
  X(SOFTPLUS,   "softplus",  "softplus",    FUNCTION, 1, REAL,   50, ATOM) \
  X(RELU,       "relu",      "relu",        FUNCTION, 1, WIDEST, 1, ATOM) \
  X(FLOOR,      "floor",     "floor",       FUNCTION, 1, WIDEST, 1, ATOM) \
  X(CEIL,       "ceil",      "ceil",        FUNCTION, 1, WIDEST, 1, ATOM) \
  X(ROUND,      "round",     "round",       FUNCTION, 1, WIDEST, 1, ATOM) \
  X(MIN,        "min",       "min",         FUNCTION, 2, WIDEST, 3, ATOM) \
  X(MAX,        "max",       "max",         FUNCTION, 2, WIDEST, 3, ATOM) \
  X(ISNAN,      "isnan",     "isnan",       FUNCTION, 1, BOOL,   1, ATOM) \
  X(IFELSE,     "select",    "ifelse",      FUNCTION, 3, WIDEST, 1, ATOM) \
  X(CHAIN,      "chain",     "chain",       FUNCTION, 2, REAL,   4, ATOM) \
  X(FLOOR_DIV,  "floor_div", "div",         FUNCTION, 2, WIDEST, 20, ATOM) \
  X(REAL,       "real",      "real",        FUNCTION, 1, REAL,   1, ATOM) \
  /* A `def` hides the functions from here on. */ \
  X(LOGADDEXP,  "logaddexp", "logaddexp",   FUNCTION, 2, REAL,   32, ATOM) \
  X(HYPOT,      "hypot",     "hypot",       FUNCTION, 2, REAL,   24, ATOM) \
  X(ATANH,      "atanh",     "atanh",       FUNCTION, 1, REAL,   44, ATOM) \
  X(ACOSH,      "acosh",     "acosh",       FUNCTION, 1, REAL,   48, ATOM) \
  X(SINC,       "sinc",      "sinc",        FUNCTION, 1, REAL,   24, ATOM) \
  X(GELU,       "gelu",      "gelu",        FUNCTION, 1, REAL,   44, ATOM) \
  X(ERFCX,      "erfcx",     "erfcx",       FUNCTION, 1, REAL,   36, ATOM) \
  X(ERFINV,     "erfinv",    "erfinv",      FUNCTION, 1, REAL,   48, ATOM) \
  X(LGAMMA,     "lgamma",    "lgamma",      FUNCTION, 1, REAL,   80, ATOM) \
  X(DIGAMMA,    "digamma",   "digamma",     FUNCTION, 1, REAL,   90, ATOM) \
  X(BESSELJ0,   "besselj0",  "besselj0",    FUNCTION, 1, REAL,   70, ATOM) \
  X(BESSELJ1,   "besselj1",  "besselj1",    FUNCTION, 1, REAL,   70, ATOM) \
  /* These take an order first. Their slopes are of the next order, so no derivative cancels. */ \
  X(POLYGAMMA,  "polygamma", "polygamma",   FUNCTION, 2, REAL,   80, ATOM) \
  X(BESSELJ,    "besselj",   "besselj",     FUNCTION, 2, REAL,   180, ATOM) \
  X(SINC_DERIVATIVE,  "sinc_derivative",  "sinc_derivative",  FUNCTION, 2, REAL, 70, ATOM) \
  X(ERFCX_DERIVATIVE, "erfcx_derivative", "erfcx_derivative", FUNCTION, 2, REAL, 140, ATOM) \
  X(DETACH,     "",          "detach",      FUNCTION, 1, WIDEST, 0, ATOM) \
  /* uniform(seed, i, j) is uniform(hash(hash(seed, i), j)). */ \
  X(HASH,       "hash",      "hash",        FUNCTION, 2, INT,    20, ATOM) \
  X(UNIFORM,    "uniform",   "uniform",     FUNCTION, 1, REAL,   24, ATOM) \
  X(NORMAL,     "normal",    "normal",      FUNCTION, 1, REAL,   96, ATOM) \
  /* ifelse(c, e, filler(x, sign)) gives x if e is real, and else the last integer towards that sign. */ \
  X(FILLER,     "",          "filler",      FUNCTION, 2, INT,    0, ATOM) \
  /* Only a formula as it was written has these: see transform/complex_pairs.c. */ \
  X(COMPLEX,    "",          "complex",     FUNCTION, 2, REAL,   0, ATOM) \
  X(CIS,        "",          "cis",         FUNCTION, 1, REAL,   0, ATOM) \
  X(CONJ,       "",          "conj",        FUNCTION, 1, REAL,   0, ATOM) \
  X(IMAG,       "",          "imag",        FUNCTION, 1, REAL,   0, ATOM) \
  X(ANGLE,      "",          "angle",       FUNCTION, 1, REAL,   0, ATOM) \
  X(SUM,        "",          "sum",         REDUCER,  3, WIDEST, 1, ATOM) \
  X(PROD,       "",          "prod",        REDUCER,  3, WIDEST, 1, ATOM) \
  X(MEAN,       "",          "mean",        REDUCER,  3, REAL,   1, ATOM) \
  X(MINIMUM,    "",          "min",         REDUCER,  3, WIDEST, 3, ATOM) \
  X(MAXIMUM,    "",          "max",         REDUCER,  3, WIDEST, 3, ATOM) \
  X(LOGSUMEXP,  "",          "logsumexp",   REDUCER,  3, REAL,   18, ATOM) \
  X(ARGMIN,     "",          "argmin",      REDUCER,  3, INT,    6, ATOM) \
  X(ARGMAX,     "",          "argmax",      REDUCER,  3, INT,    6, ATOM) \
  X(SMALLEST,   "",          "smallest",    REDUCER,  4, WIDEST, 12, ATOM) \
  X(LARGEST,    "",          "largest",     REDUCER,  4, WIDEST, 12, ATOM) \
  X(ARGSMALLEST,"",          "argsmallest", REDUCER,  4, INT,    12, ATOM) \
  X(ARGLARGEST, "",          "arglargest",  REDUCER,  4, INT,    12, ATOM) \
  /* Conversion to an integer; a real is cut towards zero, and NaN gives a value outside every axis. */ \
  X(INT,        "int",       "int",         INTERNAL, 1, INT,    1, ATOM) \
  /* checked(subscript, extent, active, site): the subscript if it is in bounds; else 0, and a fault if active. */ \
  X(CHECKED,    "checked",   "checked",     INTERNAL, 4, INT,    2, ATOM) \
  /* row_of(p, offsets[0], rows): the row that holds position p of a packed axis. */ \
  X(ROW_OF,     "row_of",    "row_of",      INTERNAL, 3, INT,    40, ATOM) \
  /* digit(f, weight, extent): f / weight % extent, for one member of a group of indices. */ \
  X(DIGIT,      "digit",     "digit",       INTERNAL, 3, INT,    20, ATOM) \
  /* ticket(counter): the value of that element, which it then raises by one atomically. */ \
  X(TICKET,     "ticket",    "ticket",      INTERNAL, 1, INT,    20, ATOM) \
  /* Its argument, which all kernels have to compute alike: see transform/laws/pins.c. */ \
  X(PINNED,     "pinned",    "pinned",      INTERNAL, 1, REAL,   0, ATOM) \
  /* A product that is 0 if either side is -0: see transform/laws/masked_products.c. */ \
  X(MARKED_MUL, "marked_mul","marked_mul",  INTERNAL, 2, REAL,   4, ATOM) \
  /* Cheaper forms for the terms of sums: see schedule/analysis/quick_term.h. The quick sign is twice the sign. */ \
  X(RECIPROCAL, "reciprocal","reciprocal",  INTERNAL, 1, REAL,   4, ATOM) \
  X(QUICK_SIGN, "quick_sign","quick_sign",  INTERNAL, 1, REAL,   2, ATOM) \
  /* On a GPU, a quotient within 2 units in the last place, which takes no branch. */ \
  X(ROUGH_DIV,  "rough_div", "rough_div",   INTERNAL, 2, REAL,   4, ATOM) \
  X(EXP2,       "exp2",      "exp2",        INTERNAL, 1, REAL,   9, ATOM) \
  /* In a quick term, sin(x) is quick_sin(rest_of_angle(x, q), q) with q = quarter_turns(x). */ \
  X(QUARTER_TURNS, "quarter_turns", "quarter_turns", INTERNAL, 1, REAL, 1, ATOM) \
  X(REST_OF_ANGLE, "rest_of_angle", "rest_of_angle", INTERNAL, 2, REAL, 6, ATOM) \
  X(QUICK_SIN,  "quick_sin", "quick_sin",   INTERNAL, 2, REAL,   9, ATOM) \
  X(QUICK_COS,  "quick_cos", "quick_cos",   INTERNAL, 2, REAL,   9, ATOM)

#define AS_ENUM(op, name, spelling, form, arity, gives, cost, binding) OP_##op,
typedef enum { OPERATIONS(AS_ENUM) OP_COUNT } Op;
#undef AS_ENUM
// clang-format on

typedef struct {
  const char *name, *spelling;
  Form form;
  int arity;
  Gives gives;
  int cost, binding;
} Operation;

extern const Operation operations[OP_COUNT];

// OP_COUNT if there is none.
Op op_spelled(const char *spelling, Form form);
static inline bool op_is_reducer(Op op) { return operations[op].form == FORM_REDUCER; }
static inline bool op_is_for_complex(Op op) { return op >= OP_COMPLEX && op <= OP_ANGLE; }
static inline bool op_has_order(Op op) { return op >= OP_POLYGAMMA && op <= OP_ERFCX_DERIVATIVE; }
// Generated code has the same limit.
enum { MAX_ORDER = 100 };
static inline bool is_order(double order) { return order >= 0 && order <= MAX_ORDER && order == (int)order; }
// Whether its arguments are whole numbers, to which reals are cut.
static inline bool op_takes_keys(Op op) { return op >= OP_HASH && op <= OP_NORMAL; }
static inline bool op_is_ranked(Op op) { return op >= OP_SMALLEST && op <= OP_ARGLARGEST; }
// Whether one such reducer directly inside another is one over all their terms.
static inline bool merges_with_itself(Op op) { return op >= OP_SUM && op <= OP_LOGSUMEXP && op != OP_MEAN; }
static inline bool has_running_form(Op op) {
  return merges_with_itself(op) || op == OP_ARGMIN || op == OP_ARGMAX;
}
static inline bool op_multiplies(Op op) { return op == OP_MUL || op == OP_CHAIN || op == OP_MARKED_MUL; }
static inline bool op_gives_position(Op op) { return op_is_reducer(op) && operations[op].gives == GIVES_INT; }

typedef struct {
  bool is_real;
  union {
    int64_t integer;
    double real;
  };
} Number;

static inline Number integer_number(int64_t value) { return (Number){.integer = value}; }
static inline Number real_number(double value) { return (Number){.is_real = true, .real = value}; }
static inline double number_real(Number number) {
  return number.is_real ? number.real : (double)number.integer;
}
int64_t number_integer(Number number);

// The value of an operator or function. Integers wrap around, and give 0 for a zero divisor.
Number op_apply(Op op, const Number *operands);
