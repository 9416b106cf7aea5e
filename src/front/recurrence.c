// `scan t { ... }` and `scan i, j { ... }`: the head, and the statements once their ranges are known.
#include "front/scan_block.h"
#include "ir/linear.h"

enum { MAX_SCAN_STATEMENTS = 1000 };

static void parse_head_index(ScanBlock *block) {
  Parser *parser = block->parser;
  RangeText time = {.name = expect_name(parser, "an index of the scan")};
  if (block->index_count == MAX_SCAN_INDICES)
    fail_at(parser->context, time.name, "a scan has one index or two, as in 'scan i, j'");
  if (block->index_count && same_string(time.name->text, block->head[0].name->text))
    fail_at(parser->context, time.name, "the indices of a scan need two names, as in 'scan i, j'");
  const Token *after = parser->token;
  if (token_is(after, "<") || token_is(after, "<=") || token_is(after, ">") || token_is(after, ">=")) {
    parser->token = time.name;
    time = scan_range(parser);
    if (time.low) fail_at(parser->context, time.low, "the index of a scan takes no lower bound");
    block->is_reverse = token_is(parser->token - 1, "reverse") && parser->token - 1 > time.high;
  } else {
    block->is_reverse = accept_token(parser, "reverse");
  }
  if (block->is_reverse && token_is(parser->token, ","))
    fail_at(parser->context, parser->token - 1, "'reverse' turns both indices: write 'scan i, j reverse'");
  block->head[block->index_count++] = time;
}

static void parse_head(ScanBlock *block) {
  Parser *parser = block->parser;
  expect_token(parser, "scan");
  do parse_head_index(block);
  while (accept_token(parser, ","));
  while (parser->token->kind == TOKEN_BREAK) parser->token++;
  expect_token(parser, "{");
  block->open = (OpenScan){.number = ++parser->program->scan_count, .block = block};
}

// Returns its position among the indices. A bound in the head of the scan holds for every statement.
static int find_time(const ScanBlock *block, Outline *outline, const RangeText *head) {
  FOR_EACH (range, outline->indices) {
    if (!same_string(range->name->text, head->name->text)) continue;
    if (head->high && !range->high) {
      range->high = head->high;
      range->includes_high = head->includes_high;
    }
    return (int)(range - outline->indices.items);
  }
  fail_at(block->parser->context, outline->name, "a statement in this scan needs the index '%s' on its left",
          head->name->text);
}

static void declare_target(const ScanBlock *block, Member *member) {
  Parser *parser = block->parser;
  const Token *name = member->outline.name;
  ScanPlace place = {block->open.number, block->is_reverse, find_time(block, &member->outline, block->head),
                     block->index_count > 1, 0};
  if (place.has_second) place.second_axis = find_time(block, &member->outline, &block->head[1]);
  if (member->outline.accumulates) {
    member->tensor = find_target(parser, &member->outline);
    return;
  }
  member->tensor = program_add_tensor(parser->program, name_to_define(parser, name), TYPE_INT,
                                      member->outline.indices.count);
  member->tensor->scan = place;
  bind_name(parser, parser->scope, name->text, member->tensor);
}

static void outline_member(ScanBlock *block) {
  Parser *parser = block->parser;
  Member member = {.is_before = parser->token[1].kind == TOKEN_NAME && accept_token(parser, "before")};
  if (!member.is_before && parser->token[1].kind == TOKEN_NAME && !token_is(parser->token + 2, "="))
    fail_at(parser->context, parser->token, "a scan holds only definitions, '+=' and 'before'");
  if (block->members.count + block->befores.count == MAX_SCAN_STATEMENTS)
    fail_at(parser->context, parser->token, "a scan has at most %d statements", MAX_SCAN_STATEMENTS);
  member.outline = scan_outline(parser);
  if (member.is_before) {
    PUSH(parser->context, block->befores, member);
  } else {
    declare_target(block, &member);
    PUSH(parser->context, block->members, member);
  }
  parser->token = member.outline.end;
  expect_statement_end(parser);
}

static void build_member(ScanBlock *block, Member *member) {
  Parser *parser = block->parser;
  Tensor *tensor = member->tensor;
  const Outline *outline = &member->outline;
  settle_ranges(block, member);
  Statement statement = build_statement(parser, outline, outline->accumulates ? tensor : NULL);
  statement.tensor = tensor;
  if (!outline->accumulates) statement.subscripts = statement.indices;
  for (int which = 0; which < block->index_count; which++) {
    const Declaration *time = time_of(block, member, which);
    int axis = scan_axis(tensor, which);
    Node *steps = tensor_extent_at(parser->graph, tensor, axis, statement.subscripts.items);
    if (statement.subscripts.items[axis] != time->node || !is_constant(time->node->low, 0) ||
        !same_integer(parser->graph, steps, time->node->high))
      fail_at(parser->context, outline->name, "a scan has one range, and stores at '%s' itself",
              time->text.name->text);
  }
  FOR_EACH (index, statement.indices) {
    Nodes bound = outline->accumulates ? (Nodes){0} : nodes_under(parser->context, (*index)->high);
    FOR_EACH (part, bound) {
      if (reads_state(*part, tensor))
        fail_at(parser->context, outline->name,
                "the shape of '%s' cannot depend on its own scan: state a bound, and mask the rest with ifelse",
                outline->name->text);
    }
  }
  for (int axis = 0; axis < tensor->rank && !outline->accumulates; axis++)
    tensor_set_extent(parser->graph, tensor, axis, statement.indices.items[axis]->high,
                      statement.indices.items);
  add_parsed_statement(parser, outline->name, statement);
  map_visit(parser->context, &block->open.defined, tensor);
}

void parse_scan(Parser *parser) {
  const Token *word = parser->token;
  ScanBlock block = {.parser = parser};
  parse_head(&block);
  parser->scan = &block.open;
  while (has_next_statement(parser)) outline_member(&block);
  if (!accept_token(parser, "}")) fail_at(parser->context, word, "this scan is never closed");
  if (!block.members.count) fail_at(parser->context, word, "this scan is empty");
  const Token *resume = parser->token;

  attach_befores(&block);
  infer_extents(&block);
  block.open.defined = (Map){0};
  FOR_EACH (before, block.befores) {
    build_before(&block, before);
  }
  FOR_EACH (member, block.members) {
    map_put(parser->context, &parser->read, member->tensor, NULL);
  }
  FOR_EACH (member, block.members) {
    build_member(&block, member);
  }
  parser->scan = NULL;
  parser->token = resume;
}
