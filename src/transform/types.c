// Lowering: casts, and the operations that stand for simpler ones.
#include <math.h>

#include "ir/linear.h"
#include "transform/lower.h"

enum { MAX_MULTIPLIED_POWER = 8 };

Node *cast(Graph *graph, Node *node, Type type) {
  if (node->type == type) return node;
  if (node->op == OP_INT && node->args[0]->type == TYPE_BOOL) return cast(graph, node->args[0], type);
  if (type == TYPE_BOOL) return make_binary(graph, OP_NE, node, cast(graph, make_int(graph, 0), node->type));
  if (node->op == OP_CONSTANT && type == TYPE_REAL) return make_real(graph, number_real(node->value));
  return make_unary(graph, type == TYPE_REAL ? OP_REAL : OP_INT, node);
}

static Node *typed_bound(Rewriter *rewriter, Node *bound) {
  Node *typed = rewrite(rewriter, bound);
  if (typed && typed->type == TYPE_REAL) typed = make_unary(rewriter->graph, OP_CEIL, typed);
  return typed ? cast(rewriter->graph, typed, TYPE_INT) : NULL;
}

static Node *typed_subscript(Rewriter *rewriter, Node *subscript) {
  Graph *graph = rewriter->graph;
  Node *typed = rewrite(rewriter, subscript);
  if (typed->type != TYPE_REAL) return cast(graph, typed, TYPE_INT);
  // Whole parts are added as integers, since float32 does not hold every position.
  Linear sum = linear_of(graph, subscript);
  bool all_whole = true;
  FOR_EACH (term, sum.terms) {
    const Node *atom = term->atom;
    all_whole &= atom->type != TYPE_REAL || (atom->known && atom->value.real == floor(atom->value.real));
  }
  if (all_whole) {
    FOR_EACH (term, sum.terms) {
      term->atom = cast(graph, rewrite(rewriter, term->atom), TYPE_INT);
    }
    return linear_node(graph, &sum);
  }
  Node *whole = make_binary(graph, OP_EQ, typed, make_unary(graph, OP_FLOOR, typed));
  return make_ifelse(graph, whole, cast(graph, typed, TYPE_INT), make_int(graph, NOT_A_POSITION));
}

static Node *typed_reducer(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  Node *low = typed_bound(rewriter, node->args[ARG_LOW]), *high = typed_bound(rewriter, node->args[ARG_HIGH]);
  Node *index = make_index(graph, node->name, low, high);
  Node *body = rewrite(rewriter, reducer_body_at(graph, node, index));
  Node *result = simplest_reduction(graph, node->op == OP_MEAN ? OP_SUM : node->op, node->type, index,
                                    cast(graph, body, (Type)larger(body->type, node->type)),
                                    typed_bound(rewriter, reducer_rank(node)));
  if (node->op != OP_MEAN) return result;
  return make_binary(graph, OP_DIV, result, cast(graph, range_length(graph, low, high), TYPE_REAL));
}

static Node *power(Graph *graph, Node *base, double exponent) {
  if (exponent == 0) return make_real(graph, 1);
  if (exponent == 1) return base;
  if (fabs(exponent) == 0.5) return make_unary(graph, exponent > 0 ? OP_SQRT : OP_RSQRT, base);
  if (fabs(exponent) - floor(fabs(exponent)) == 0.5 && 2 * fabs(exponent) <= MAX_MULTIPLIED_POWER)
    return power(graph, power(graph, base, copysign(0.5, exponent)), 2 * fabs(exponent));
  if (exponent != floor(exponent) || fabs(exponent) > MAX_MULTIPLIED_POWER)
    return make_binary(graph, OP_POW, base, make_real(graph, exponent));
  if (exponent < 0) return power(graph, make_binary(graph, OP_DIV, make_real(graph, 1), base), -exponent);
  Node *half = power(graph, base, floor(exponent / 2)), *square = make_binary(graph, OP_MUL, half, half);
  return fmod(exponent, 2) ? make_binary(graph, OP_MUL, square, base) : square;
}

static Node *typed_operation(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  Op op = node->op;
  if (op == OP_FILLER) return make_number(graph, node->value);
  Node *args[3] = {0};
  Type type = node->type == TYPE_REAL ? TYPE_REAL : TYPE_INT;
  for (int i = op == OP_IFELSE; i < node->count; i++) type = (Type)larger(type, node->args[i]->type);
  if (op == OP_AND || op == OP_OR || op == OP_NOT) type = TYPE_BOOL;
  if (op_takes_keys(op)) type = TYPE_INT;
  for (int i = 0; i < node->count; i++)
    args[i] = cast(graph, rewrite(rewriter, node->args[i]), op == OP_IFELSE && i == 0 ? TYPE_BOOL : type);
  bool rounds = op == OP_FLOOR || op == OP_CEIL || op == OP_ROUND;
  if (op == OP_REAL || op == OP_DETACH || (rounds && type == TYPE_INT)) return args[0];
  if (op == OP_ISNAN) return make_binary(graph, OP_NE, args[0], args[0]);
  if (op == OP_POW && args[1] && args[1]->op == OP_CONSTANT) return power(graph, args[0], args[1]->value.real);
  return make_op(graph, op, args);
}

static Node *typed(Rewriter *rewriter, Node *node) {
  if (op_is_reducer(node->op)) return typed_reducer(rewriter, node);
  if (!node->tensor || !node->count) return node->count ? typed_operation(rewriter, node) : node;
  Node *subscripts[RICCI_MAX_RANK];
  for (int axis = 0; axis < node->count; axis++) subscripts[axis] = typed_subscript(rewriter, node->args[axis]);
  return remake(rewriter->graph, node, subscripts);
}

void make_types_explicit(Program *program) {
  Graph *graph = program->graph;
  Rewriter rewriter = {graph, typed, NULL, {0}};
  FOR_EACH (statement, program->statements) {
    Nodes indices = {0}, subscripts = {0};
    FOR_EACH (old, statement->indices) {
      Node *index = make_index(graph, (*old)->name, typed_bound(&rewriter, (*old)->low),
                               typed_bound(&rewriter, (*old)->high));
      map_put(graph->context, &rewriter.done, *old, index);
      PUSH(graph->context, indices, index);
    }
    FOR_EACH (subscript, statement->subscripts) {
      PUSH(graph->context, subscripts, typed_subscript(&rewriter, *subscript));
    }
    statement->indices = indices;
    statement->subscripts = subscripts;
    statement->value = cast(graph, rewrite(&rewriter, statement->value), statement->tensor->type);
    if (statement->condition)
      statement->condition = cast(graph, rewrite(&rewriter, statement->condition), TYPE_BOOL);
  }
}
