// Constants, operators and functions.
#include <inttypes.h>
#include <math.h>

#include "backend/emit/bulk.h"
#include "ir/interval.h"
#include "ir/linear.h"

static const char *literal(Context *context, const Node *constant) {
  if (constant->type != TYPE_REAL) {
    int64_t value = constant->value.integer;
    if (value == INT64_MIN) return "(-LARGEST_WHOLE - 1)";
    return format_string(context,
                         value < 0                     ? "(%" PRId64 "LL)"
                         : constant->type == TYPE_BOOL ? "%" PRId64
                                                       : "%" PRId64 "LL",
                         value);
  }
  double value = constant->value.real;
  if (!isfinite(value)) return isnan(value) ? "NOT_A_NUMBER" : value > 0 ? "INFINITE" : "(-INFINITE)";
  return format_string(context, "(real)%s", format_real(context, value));
}

static const char *constant_code(Emitter *emitter, Node *constant) {
  if (constant->type != TYPE_REAL) return literal(emitter->context, constant);
  if (emitter->compiled_constants && !map_get(emitter->compiled_constants, constant))
    return argument_field(emitter, (Argument){.kind = ARGUMENT_KNOWN, .node = constant});
  map_visit(emitter->context, &emitter->constants, constant);
  return literal(emitter->context, constant);
}

// On a GPU, the operand of a pair kernel may come straight from a multiplication.
static bool is_product(const Emitter *emitter, const Node *node) {
  if (node->op == OP_NEG || node->op == OP_PINNED) return is_product(emitter, node->args[0]);
  return node->op == OP_MUL || (node->op == OP_VARIABLE && emitter->schedule->target.is_gpu);
}

static const char *call_code(Emitter *emitter, const Node *node, const char *const *operands, bool vector) {
  Type type = node->args[node->count - 1]->type;
  bool is_apart = is_called_apart(emitter, node, vector);
  Text call = {.context = emitter->context};
  text_add(&call, "%c_%s%s(", vector ? 'v' : 's', operations[node->op].name,
           type == TYPE_INT    ? "_int"
           : type == TYPE_BOOL ? "_bool"
           : is_apart          ? "_apart"
                               : "");
  for (int i = 0; i < node->count; i++) text_add(&call, "%s%s", i ? ", " : "", operands[i]);
  text_add(&call, ")");
  return text_string(&call);
}

static bool fits_32_bits(Graph *graph, Node *node) {
  Interval interval = node->type == TYPE_INT ? interval_of(graph, node) : (Interval){0, INFINITY, false};
  return fmax(-interval.least, interval.most) < 0x1p30 && !(interval.is_capacity && node->op == OP_MUL);
}

// A GPU takes two or more instructions for each on 64 bits. In a loop, those of an address cost nothing.
static bool works_in_32_bits(Emitter *emitter, Node *node) {
  Op op = node->op;
  bool compares = operations[op].binding == BINDS_COMPARE;
  return emitter->schedule->target.is_gpu && emitter->kernel->kind == KERNEL_MAP &&
         !emitter->scope->in_reducer &&
         (compares || op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_MIN || op == OP_MAX ||
          op == OP_CHECKED) &&
         fits_32_bits(emitter->graph, node->args[0]) && fits_32_bits(emitter->graph, node->args[1]) &&
         (compares || fits_32_bits(emitter->graph, node));
}

// A GPU takes dozens of instructions to divide numbers of 64 bits.
static bool divides_in_32_bits(Emitter *emitter, Node *node) {
  bool is_narrow = emitter->schedule->target.is_gpu && node->type == TYPE_INT &&
                   (node->op == OP_MOD || node->op == OP_FLOOR_DIV);
  for (int side = 0; is_narrow && side < 2; side++) {
    Interval interval = interval_of(emitter->graph, node->args[side]);
    is_narrow = interval.least >= side && interval.most <= INT32_MAX && !interval.is_capacity;
  }
  return is_narrow;
}

static const char *operand_code(Emitter *emitter, Node *node, int number, bool vector) {
  const char *code = emit_as(emitter, node->args[number], vector);
  return works_in_32_bits(emitter, node) ? format_string(emitter->context, "(int)%s", code) : code;
}

static const char *check_code(Emitter *emitter, Node *node, bool vector) {
  const char *subscript = operand_code(emitter, node, 0, vector),
             *extent = operand_code(emitter, node, 1, vector);
  char prefix = vector ? 'v' : 's';
  if (is_constant(node->args[2], 0))
    return format_string(emitter->context, "%c_in_bounds(%s, %s)", prefix, subscript, extent);
  const char *active = emit_as(emitter, node->args[2], vector);
  return format_string(emitter->context, "%c_checked(%s, %s, %s, %" PRId64 ", %s)", prefix, subscript, extent,
                       active, node->args[3]->value.integer,
                       argument_field(emitter, (Argument){.kind = ARGUMENT_FAULT}));
}

// Vectors of integers are slow, so a lane index is compared by the distance of its first lane. NULL for others.
static const char *lane_comparison(Emitter *emitter, Node *node) {
  Graph *graph = emitter->graph;
  if (operations[node->op].binding != BINDS_COMPARE || node->args[0]->type != TYPE_INT || node->has_load)
    return NULL;
  Node *lane = only_lane(emitter, node), *gap = int_subtract(graph, node->args[0], node->args[1]);
  Linear sum = linear_of(graph, gap);
  int64_t factor;
  if (!lane || !linear_factor(&sum, lane, &factor) || (factor != 1 && factor != -1)) return NULL;
  FOR_EACH (term, sum.terms) {
    // A huge number could make the distance wrap around.
    if (term->atom->op != OP_INDEX && !(term->atom->known && fabs(number_real(term->atom->value)) < 0x1p40))
      return NULL;
  }
  const Lanes *lanes = map_get(&emitter->lanes, lane);
  return format_string(emitter->context, "v_lane_gaps(%s, %d, %s) %s 0",
                       emit_value(emitter, substitute_one(graph, gap, lane, lanes->first)), (int)factor,
                       lanes->count, operations[node->op].spelling);
}

// A power of two is left to the compiler, which multiplies.
static bool is_modest_divisor(const Node *node) {
  double size = node->known && !node->is_capacity ? fabs(number_real(node->value)) : 0;
  return size >= 1 && size <= 0x1p64 && (node->op != OP_CONSTANT || frexp(size, &(int){0}) != 0.5);
}

static const char *operation_code(Emitter *emitter, Node *node, bool vector) {
  Context *context = emitter->context;
  Op op = node->op;
  if (op == OP_CHECKED) return check_code(emitter, node, vector);
  if (op == OP_ROW_OF)
    return format_string(context, "%c_row_of(%s, %s, %s)", vector ? 'v' : 's',
                         emit_value(emitter, node->args[0]), tensor_field(emitter, node->args[1]->tensor),
                         emit_value(emitter, node->args[2]));
  int64_t divisor =
      (op == OP_FLOOR_DIV || op == OP_MOD) && node->type == TYPE_INT && node->args[1]->op == OP_CONSTANT
          ? node->args[1]->value.integer
          : 0;
  // Both round down, also for negative numbers.
  if (divisor > 0 && (divisor & (divisor - 1)) == 0)
    return format_string(context, op == OP_MOD ? "%s & %" PRId64 "LL" : "%s >> %" PRId64,
                         emit_value(emitter, node->args[0]),
                         op == OP_MOD ? divisor - 1 : (int64_t)__builtin_ctzll((uint64_t)divisor));
  if (divides_in_32_bits(emitter, node))
    return format_string(context, "(unsigned)%s %c (unsigned)%s", emit_value(emitter, node->args[0]),
                         op == OP_MOD ? '%' : '/', emit_value(emitter, node->args[1]));
  const char *by_distance = vector ? lane_comparison(emitter, node) : NULL;
  if (by_distance) return by_distance;
  const char *operands[3] = {"", "", ""}, *symbol = op == OP_AND  ? "&"
                                                    : op == OP_OR ? "|"
                                                                  : operations[op].spelling;
  for (int i = 0; i < node->count; i++) operands[i] = operand_code(emitter, node, i, vector);
  if (op == OP_DIV && emitter->schedule->target.is_gpu && is_modest_divisor(node->args[1]))
    return format_string(context, "s_divide_by(%s, %s)", operands[0], operands[1]);
  if (op == OP_NEG || op == OP_NOT)
    return format_string(context, "%s%s", op == OP_NOT && vector ? "~" : symbol, operands[0]);
  bool compares_vectors = vector && operations[op].binding == BINDS_COMPARE;
  // A fused multiply-subtract would make a*w - b*w differ from 0 where a equals b.
  bool must_not_fuse = op == OP_SUB && node->type == TYPE_REAL &&
                       (is_product(emitter, node->args[0]) || is_product(emitter, node->args[1]));
  if (operations[op].form != FORM_INFIX || op == OP_MOD || op == OP_POW || compares_vectors || must_not_fuse)
    return call_code(emitter, node, operands, vector);
  return format_string(context, "%s %s %s", operands[0], symbol, operands[1]);
}

static const char *argument_code(Emitter *emitter, Node *node) {
  if (node->known) {
    const char *field = argument_field(emitter, (Argument){.kind = ARGUMENT_KNOWN, .node = node});
    return node->type == TYPE_BOOL ? format_string(emitter->context, "(%s != 0)", field) : field;
  }
  if (node->op == OP_VARIABLE)
    return argument_field(emitter, (Argument){.kind = ARGUMENT_SLAB_START, .node = node});
  if (node->op == OP_LOAD && node->tensor->is_host_scalar)
    return argument_field(emitter, (Argument){ARGUMENT_HOST_SCALAR, node->tensor, node});
  return NULL;
}

const char *emit_value(Emitter *emitter, Node *node) {
  if (node->op == OP_CONSTANT) return constant_code(emitter, node);
  const char *name = find_name(emitter, node);
  if (!name) name = argument_code(emitter, node);
  if (name) return name;
  if (node->op == OP_INDEX)
    fail(emitter->context, RICCI_ERROR_FORMULA, "internal error: the index '%s' is not bound", node->name);
  Scope *current = emitter->scope;
  emitter->scope = home_scope(emitter, node);
  if (op_is_reducer(node->op)) {
    emit_reducer(emitter, node);
  } else {
    bool vector = is_vector(emitter, node);
    const char *code = node->op == OP_LOAD && vector ? computed_read(emitter, node) : NULL;
    if (!code) code = node->op == OP_LOAD ? read_code(emitter, node) : operation_code(emitter, node, vector);
    name = fresh_name(emitter, "v");
    emit_line(emitter, "const %s %s = %s;", type_name(node->type, vector), name, code);
    give_name(emitter, node, name);
  }
  emitter->scope = current;
  return find_name(emitter, node);
}

const char *emit_as(Emitter *emitter, Node *node, bool vector) {
  const char *name = emit_value(emitter, node);
  if (!vector || is_vector(emitter, node)) return name;
  return format_string(emitter->context, "v_splat%s(%s)",
                       node->type == TYPE_INT    ? "_int"
                       : node->type == TYPE_BOOL ? "_bool"
                                                 : "",
                       name);
}
