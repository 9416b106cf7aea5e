// Declaring an index, with the bounds that the text states for it.
#include "front/parser.h"
#include "ir/linear.h"

static const char *const range_stops[] = {",", "if", "<", "<=", ">", ">=", NULL};

static bool is_less(const Token *token) { return token_is(token, "<") || token_is(token, "<="); }
static bool is_greater(const Token *token) { return token_is(token, ">") || token_is(token, ">="); }

RangeText scan_range(Parser *parser) {
  const Token *start = parser->token, *first = skip_to(start, range_stops);
  const Token *second = is_less(first) || is_greater(first) ? skip_to(first + 1, range_stops) : first;
  RangeText text = {.name = start, .end = second};
  if (is_less(first) && is_less(second)) {
    text = (RangeText){first + 1,
                       start,
                       second + 1,
                       skip_to(second + 1, range_stops),
                       token_is(first, "<"),
                       token_is(second, "<=")};
    first = second;
  } else if (is_less(first)) {
    text.high = first + 1;
    text.includes_high = token_is(first, "<=");
  } else if (is_greater(first)) {
    text.low = first + 1;
    text.excludes_low = token_is(first, ">");
  }
  if (text.name->kind != TOKEN_NAME || text.name + 1 != first)
    fail_at(parser->context, start, "expected an index, alone or with bounds as in 'j < n' or 'm <= j < n'");
  parser->token = text.end;
  return text;
}

static bool is_whole(Graph *graph, Node *value) {
  Linear sum = linear_of(graph, value);
  FOR_EACH (term, sum.terms) {
    if (term->atom->type > TYPE_INT && term->atom->op != OP_FLOOR) return false;
  }
  return true;
}

// The first position that is past the bound (`past`) or not before it.
static Node *parse_bound(Parser *parser, const Token *start, bool past) {
  if (!start) return NULL;
  const Token *resume = parser->token;
  parser->token = start;
  Node *value = parse_expression(parser, BINDS_ADD);
  if (parser->token != skip_to(start, range_stops))
    fail_at(parser->context, parser->token, "%s cannot stand in a bound",
            describe_token(parser->context, parser->token));
  parser->token = resume;
  if (past && !is_whole(parser->graph, value)) value = make_unary(parser->graph, OP_FLOOR, value);
  return int_offset(parser->graph, value, past - parser->program->base);
}

static Declaration *surveyed_declaration(const Parser *parser, const Token *name) {
  Declaration **declaration = parser->declared.items;
  while ((*declaration)->text.name != name) declaration++;
  return *declaration;
}

Declaration *declare_index(Parser *parser, RangeText text) {
  const char *name = text.name->text;
  if (is_reserved(name))
    fail_at(parser->context, text.name, "'%s' is a word of the notation: choose another name", name);
  if (find_index(parser, name))
    fail_at(parser->context, text.name, "the index '%s' is already in use here: choose another name", name);
  Node *low = parse_bound(parser, text.low, text.excludes_low),
       *high = parse_bound(parser, text.high, text.includes_high);
  Node *zero = make_int(parser->graph, 0);
  Declaration *declaration;
  if (parser->surveying) {
    declaration = NEW(parser->context, Declaration, 1);
    *declaration = (Declaration){.text = text, .low = low, .high = high};
    PUSH(parser->context, parser->declared, declaration);
    // Unknown values stand for the bounds, so that nothing takes them for constants.
    low = make_variable(parser->graph, name, TYPE_INT);
    high = make_variable(parser->graph, name, TYPE_INT);
  } else {
    declaration = surveyed_declaration(parser, text.name);
  }
  declaration->node = make_index(parser->graph, name, low ? low : zero, high ? high : declaration->inferred);
  PUSH(parser->context, parser->visible, declaration);
  return declaration;
}
