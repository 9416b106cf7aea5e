// Complex values where only real ones can stand. A scan reads a state before it is clear what that holds, so
// the places of values are noted, and checked at the end.
#include "front/parser.h"
#include "ir/complex.h"

Node *note_place(Parser *parser, const Token *token, Node *value) {
  if (!parser->surveying && value->count) PUSH(parser->context, parser->places, (ValuePlace){token, value});
  return value;
}

void note_statement_places(Parser *parser, const Token *name, const Statement *statement) {
  Graph *graph = parser->graph;
  Node *zero = make_int(graph, 0);
  FOR_EACH (index, statement->indices) {
    if ((*index)->low->count || (*index)->high->count)
      note_place(parser, name, make_reducer(graph, OP_SUM, *index, zero, NULL));
  }
  if (!statement->accumulates) return;
  Node *target = note_place(parser, name, load_at(graph, statement->tensor, statement->subscripts));
  if (statement->condition) note_place(parser, name, make_ifelse(graph, statement->condition, zero, zero));
  if (keeps_extreme(statement))
    note_place(parser, name, make_binary(graph, joining_op(statement->accumulates), target, statement->value));
}

static _Noreturn void reject(Parser *parser, const Token *token, const Node *node, int argument) {
  Context *context = parser->context;
  Op op = node->op;
  if (node->tensor || (op_is_reducer(op) && argument != ARG_BODY))
    fail_at(context, token, "a subscript or a bound is complex here: take real(z) of it");
  if (op == OP_IFELSE || op == OP_AND || op == OP_OR || op == OP_NOT)
    fail_at(context, token, "a condition is complex here: write z != 0, or compare abs(z) or real(z)");
  if (operations[op].binding == BINDS_COMPARE || op == OP_MIN || op == OP_MAX || op == OP_RELU ||
      (op_is_reducer(op) && op != OP_LOGSUMEXP))
    fail_at(context, token, "complex numbers have no order: compare abs(z), real(z) or imag(z)");
  fail_at(context, token, "'%s' takes no complex number: give it abs(z), real(z) or imag(z)",
          token->kind == TOKEN_NAME && op_is_reducer(op) ? token->text : operations[op].spelling);
}

void check_complex_uses(Parser *parser, Names inputs) {
  ComplexTypes types = find_complex_types(parser->program, inputs);
  Map seen = {0};
  Nodes nodes = {0};
  for (int n = 0; n < parser->places.count && types.has_any; n++) {
    nodes.count = 0;
    collect_nodes(parser->context, parser->places.items[n].value, &seen, &nodes);
    FOR_EACH (node, nodes) {
      int argument = misused_argument(&types, *node);
      if (argument >= 0) reject(parser, parser->places.items[n].token, *node, argument);
    }
  }
}
