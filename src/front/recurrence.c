// `scan t { ... }`. Its statements read each other, so they are surveyed until all extents are known.
#include "front/parser.h"
#include "ir/linear.h"
#include "ir/scan.h"

enum { MAX_SCAN_STATEMENTS = 1000 };

typedef struct {
  Outline outline;
  Tensor *tensor;
  Declarations indices; // those of the left side, from its last survey
} Member;

typedef struct {
  Parser *parser;
  OpenScan open;
  bool is_reverse;
  LIST(Member) members;
} ScanBlock;

static Declaration *index_named(Declarations indices, const char *name) {
  FOR_EACH (index, indices) {
    if (same_string((*index)->text.name->text, name)) return *index;
  }
  return NULL;
}

static Declaration *time_of(const ScanBlock *block, const Member *member) {
  return index_named(member->indices, block->open.time.name->text);
}

static void parse_head(ScanBlock *block) {
  Parser *parser = block->parser;
  expect_token(parser, "scan");
  RangeText time = {.name = parser->token};
  bool is_bounded = token_is(time.name + 1, "<") || token_is(time.name + 1, "<=");
  if (is_bounded)
    time = scan_range(parser);
  else
    parser->token++;
  block->is_reverse = is_bounded ? token_is(parser->token - 1, "reverse") && parser->token - 1 > time.high
                                 : accept_token(parser, "reverse");
  if (time.low) fail_at(parser->context, time.low, "the index of a scan takes no lower bound");
  while (parser->token->kind == TOKEN_BREAK) parser->token++;
  expect_token(parser, "{");
  block->open = (OpenScan){.number = ++parser->program->scan_count, .time = time};
}

// Returns its position among the indices. A bound in the head of the scan holds for every statement.
static int find_time(const ScanBlock *block, Outline *outline) {
  const RangeText *head = &block->open.time;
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

static Member outline_member(ScanBlock *block) {
  Parser *parser = block->parser;
  if (parser->token[1].kind == TOKEN_NAME)
    fail_at(parser->context, parser->token, "a scan holds only definitions and '+='");
  if (block->members.count == MAX_SCAN_STATEMENTS)
    fail_at(parser->context, parser->token, "a scan has at most %d statements", MAX_SCAN_STATEMENTS);
  Member member = {.outline = scan_outline(parser)};
  const Token *name = member.outline.name;
  int time_axis = find_time(block, &member.outline);
  if (member.outline.accumulates) {
    member.tensor = find_target(parser, name);
  } else {
    member.tensor = program_add_tensor(parser->program, name_to_define(parser, name), TYPE_INT,
                                       member.outline.indices.count);
    member.tensor->scan = (ScanPlace){block->open.number, block->is_reverse, time_axis, false, 0};
    bind_name(parser, parser->scope, name->text, member.tensor);
  }
  parser->token = member.outline.end;
  expect_statement_end(parser);
  return member;
}

Node *read_in_scan(Parser *parser, const Token *name, Tensor *tensor, Nodes subscripts) {
  Graph *graph = parser->graph;
  const ScanPlace *place = &tensor->scan;
  const char *time_name = parser->scan->time.name->text;
  const Declaration *time = find_index(parser, time_name);
  Node *shift = time ? int_subtract(graph, subscripts.items[place->time_axis], time->node) : NULL;
  bool is_previous = shift && is_constant(shift, place->is_reverse ? 1 : -1);
  if (!is_previous && !(shift && is_constant(shift, 0)))
    fail_at(parser->context, name, "inside its scan, '%s' can be read only at %s and at %s%s", name->text,
            time_name, time_name, place->is_reverse ? "+1" : "-1");
  if (!is_previous && !map_get(&parser->scan->defined, tensor))
    fail_at(parser->context, name, "'%s' is read at %s, but is not defined above", name->text, time_name);
  if (!parser->surveying &&
      !same_integer(graph, tensor_extent_at(graph, tensor, place->time_axis, subscripts.items),
                    time->node->high))
    fail_at(parser->context, name, "this scan is ragged, so it can read '%s' only in the row at hand",
            name->text);
  Node *read = load_at(graph, tensor, subscripts);
  if (!is_previous) return read;
  return make_ifelse(graph, has_previous_step(graph, time->node, place->is_reverse), read, make_int(graph, 0));
}

static Nodes stand_ins(const ScanBlock *block, const Member *member) {
  Nodes nodes = {0};
  FOR_EACH (index, member->indices) {
    PUSH(block->parser->context, nodes, (*index)->stand_in);
  }
  return nodes;
}

// Extents that are known hold for the left side, and the statement's own reads must agree with them.
static void survey_member(ScanBlock *block, Member *member) {
  Parser *parser = block->parser;
  Tensor *tensor = member->tensor;
  bool accumulates = member->outline.accumulates;
  survey_statement(parser, &member->outline, accumulates ? tensor : NULL);
  member->indices = (Declarations){0};
  for (int i = 0; i < member->outline.indices.count; i++)
    PUSH(parser->context, member->indices, parser->declared.items[i]);
  Nodes left = stand_ins(block, member);
  for (int axis = 0; axis < member->indices.count && !accumulates; axis++) {
    Declaration *index = member->indices.items[axis];
    if (!tensor->extents[axis] || index->high) continue;
    index->is_settled = true;
    index->inferred = tensor_extent_at(parser->graph, tensor, axis, left.items);
    PUSH(parser->context, index->agreement.axes, (Axis){tensor->name, axis, index->inferred});
  }
}

// Whether the bound depends on no more than the first `count` of the indices.
static bool depends_only_on(const Node *bound, Nodes indices, int count) {
  FOR_EACH (leaf, bound->free) {
    int position = nodes_find(&indices, *leaf);
    if (position < 0 || position >= count) return false;
  }
  return true;
}

static bool learn_from_definition(const ScanBlock *block, const Member *member) {
  Tensor *tensor = member->tensor;
  Nodes left = stand_ins(block, member);
  bool learned = false;
  for (int axis = 0; axis < member->indices.count && !member->outline.accumulates; axis++) {
    const Declaration *index = member->indices.items[axis];
    Node *bound = index->high ? index->high : index->inferred;
    if (tensor->extents[axis] || axis == tensor->scan.time_axis || !bound ||
        !depends_only_on(bound, left, axis))
      continue;
    tensor_set_extent(block->parser->graph, tensor, axis, bound, left.items);
    learned = true;
  }
  return learned;
}

// An index that has its range from elsewhere gives it to an axis that it stands alone in.
static bool learn_from_reads(const ScanBlock *block) {
  Parser *parser = block->parser;
  FOR_EACH (use, parser->uses) {
    FOR_EACH (item, parser->declared) {
      const Declaration *index = *item;
      if (use->extent || use->subscript != index->stand_in || !index->inferred || index->inferred->free.count)
        continue;
      use->tensor->extents[use->axis] = index->inferred;
      return true;
    }
  }
  return false;
}

static bool learn_extents(ScanBlock *block, bool from_reads) {
  bool learned = false;
  block->open.defined = (Map){0};
  FOR_EACH (member, block->members) {
    survey_member(block, member);
    infer_ranges(block->parser);
    map_visit(block->parser->context, &block->open.defined, member->tensor);
    learned |= from_reads ? !learned && learn_from_reads(block) : learn_from_definition(block, member);
  }
  return learned;
}

// Statements share an index by its name.
static Node *translate(const ScanBlock *block, Node *bound, const Member *from, const Member *to) {
  Parser *parser = block->parser;
  Nodes leaves = bound ? bound->free : (Nodes){0};
  FOR_EACH (leaf, leaves) {
    const Declaration *old = index_named(from->indices, (*leaf)->name),
                      *new = index_named(to->indices, (*leaf)->name);
    if (!old || old->stand_in != *leaf || !new || new->stand_in->id >= time_of(block, to)->stand_in->id)
      fail_at(parser->context, to->outline.name,
              "the range of '%s' depends on '%s', which must therefore come before it on the left",
              block->open.time.name->text, (*leaf)->name);
    bound = substitute_one(parser->graph, bound, *leaf, new->stand_in);
  }
  return bound;
}

// The one range of the block, from the reads of all its statements. A stated bound wins.
static Node *time_bound(const ScanBlock *block, const Member *member) {
  Graph *graph = block->parser->graph;
  Agreement all = {0};
  FOR_EACH (other, block->members) {
    const Declaration *time = time_of(block, other);
    if (time->high) return translate(block, time->high, other, member);
    Node *limit = translate(block, time->agreement.limit, other, member);
    if (limit) all.limit = all.limit ? int_extreme(graph, OP_MIN, all.limit, limit) : limit;
    FOR_EACH (axis, time->agreement.axes) {
      PUSH(graph->context, all.axes, (Axis){.extent = translate(block, axis->extent, other, member)});
    }
  }
  return agreed_bound(graph, &all);
}

static void settle_time(const ScanBlock *block) {
  Parser *parser = block->parser;
  const Token *name = block->open.time.name;
  FOR_EACH (member, block->members) {
    Node *bound = time_bound(block, member);
    if (!bound)
      fail_at(parser->context, name, "the scan has no range: use '%s' as a subscript, or write 'scan %s < n'",
              name->text, name->text);
    Tensor *tensor = member->tensor;
    if (!member->outline.accumulates)
      tensor_set_extent(parser->graph, tensor, tensor->scan.time_axis, bound, stand_ins(block, member).items);
  }
}

static bool has_stated_time(const ScanBlock *block) {
  FOR_EACH (member, block->members) {
    if (time_of(block, member)->high) return true;
  }
  return false;
}

static bool is_shortened(const ScanBlock *block) {
  FOR_EACH (member, block->members) {
    if (time_of(block, member)->agreement.limit) return true;
  }
  return false;
}

// `may_be_longer`: the range of the block is stated or shortened, so the axes that it runs over may exceed it.
static void build_member(ScanBlock *block, Member *member, bool may_be_longer) {
  Parser *parser = block->parser;
  Tensor *tensor = member->tensor;
  const Outline *outline = &member->outline;
  int time_axis = tensor->scan.time_axis;
  survey_member(block, member);
  Declaration *time = time_of(block, member);
  if (outline->accumulates && !time->high) {
    const Member *definition = block->members.items;
    while (definition->tensor != tensor) definition++;
    Node *extent = tensor_extent_at(parser->graph, tensor, time_axis, stand_ins(block, definition).items);
    time->is_settled = true;
    time->inferred = translate(block, extent, definition, member);
  }
  infer_ranges(parser);
  if (may_be_longer) time->agreement.limit = time->inferred;
  if (has_stated_time(block)) time->agreement = (Agreement){0};
  Statement statement = build_statement(parser, outline, outline->accumulates ? tensor : NULL);
  statement.tensor = tensor;
  if (!outline->accumulates) statement.subscripts = statement.indices;
  Node *steps = tensor_extent_at(parser->graph, tensor, time_axis, statement.subscripts.items);
  if (statement.subscripts.items[time_axis] != time->node || !is_constant(time->node->low, 0) ||
      !same_integer(parser->graph, steps, time->node->high))
    fail_at(parser->context, outline->name, "a scan has one range, and stores at '%s' itself",
            time->text.name->text);
  if (tensor->levels > time_axis)
    fail_at(parser->context, outline->name, "in a scan, no axis after that of '%s' can be ragged",
            time->text.name->text);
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
  while (has_next_statement(parser)) PUSH(parser->context, block.members, outline_member(&block));
  if (!accept_token(parser, "}")) fail_at(parser->context, word, "this scan is never closed");
  if (!block.members.count) fail_at(parser->context, word, "this scan is empty");
  const Token *resume = parser->token;

  block.open.is_tentative = true;
  while (learn_extents(&block, false) || learn_extents(&block, true)) continue;
  block.open.is_tentative = false;
  settle_time(&block);
  bool may_be_longer = is_shortened(&block);
  block.open.defined = (Map){0};
  FOR_EACH (member, block.members) {
    map_put(parser->context, &parser->read, member->tensor, NULL);
  }
  FOR_EACH (member, block.members) {
    build_member(&block, member, may_be_longer);
  }
  parser->scan = NULL;
  parser->token = resume;
}
